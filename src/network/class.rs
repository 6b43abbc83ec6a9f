//! Sorts the errors of engines and servers: by type and status where there is one, and by their
//! words only where a daemon passes on nothing else.

use std::error::Error;
use std::sync::LazyLock;

use bollard::errors::Error as DockerError;
use regex::Regex;
use tonic::Code;

/// What a caller can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// No connection could be made, or it broke.
    Unreachable,
    /// The server is busy or out of order, and may answer better in a moment.
    Transient,
    /// The login is missing or wrong.
    Unauthorized,
    /// The login does not allow this.
    Forbidden,
    NotFound,
    /// What was asked for exists, or has happened, already.
    AlreadyDone,
    /// The server is too old to know the request.
    Unsupported,
    /// Asking again would bring the same answer.
    Other,
}

impl ErrorClass {
    pub fn is_worth_retrying(self) -> bool {
        matches!(self, Self::Unreachable | Self::Transient)
    }

    pub fn is_denied(self) -> bool {
        matches!(self, Self::Unauthorized | Self::Forbidden)
    }

    /// For the answer of a registry or a web server. A success is [`Self::Other`].
    pub fn of_status(status: impl Into<u16>) -> Self {
        match status.into() {
            401 => Self::Unauthorized,
            403 => Self::Forbidden,
            404 => Self::NotFound,
            408 | 429 | 500 | 502..=504 | 520..=524 => Self::Transient,
            _ => Self::Other,
        }
    }

    /// For a request that got no whole answer.
    pub fn of_http(error: &reqwest::Error) -> Self {
        match (error.is_connect(), error.is_redirect()) {
            (true, _) => Self::Unreachable,
            (_, true) => Self::Other,
            _ => Self::Transient,
        }
    }

    pub fn of_docker(error: &DockerError) -> Self {
        match error {
            DockerError::IOError { .. }
            | DockerError::HyperResponseError { .. }
            | DockerError::RequestTimeoutError => Self::Unreachable,
            DockerError::DockerResponseServerError { status_code, .. } => match status_code {
                404 => Self::NotFound,
                304 | 409 => Self::AlreadyDone,
                // Docker answers 500 for most refusals, so that is no reason to ask again.
                _ => Self::Other,
            },
            _ => Self::Other,
        }
    }

    pub fn of_buildkit(status: &tonic::Status) -> Self {
        match status.code() {
            // Only an error made on this side of the connection has a source.
            _ if status.source().is_some() => Self::Unreachable,
            // With details, it is the error of something that the daemon called.
            Code::Unavailable if status.details().is_empty() => Self::Unreachable,
            Code::Unimplemented => Self::Unsupported,
            // The daemon waits only seconds for a build to be registered, which a busy one may overrun.
            _ if status.message().contains("no such job") => Self::Transient,
            _ if status.message().contains("no such file") => Self::NotFound,
            _ => Self::Other,
        }
    }

    pub fn of_kubernetes(error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code >= 500 => Self::Transient,
            kube::Error::Api(status) => Self::of_status(status.code),
            _ => Self::Unreachable,
        }
    }

    /// For a cluster's warning that it has made no pod. A quota may free up, but a policy or a
    /// missing account will refuse again.
    pub fn of_kubernetes_warning(warning: &str) -> Self {
        if warning.contains("is invalid") {
            Self::Other
        } else if warning.contains("forbidden") && !warning.contains("exceeded quota") {
            Self::Forbidden
        } else {
            Self::Transient
        }
    }

    /// For what Docker, BuildKit or the kubelet says of its own request to a registry.
    ///
    /// Such a message holds the user's names too. So what is quoted is no reason to try again, and
    /// each phrase that is has a space, which no image's name has.
    pub fn of_message(message: &str) -> Self {
        const FAILED_COMMAND: &[&str] = &["did not complete", "executor failed"];
        const UNREACHABLE: &[&str] = &[
            "dial tcp",
            "i/o timeout",
            "connection reset",
            "connection refused",
            "TLS handshake timeout",
            "Client.Timeout exceeded",
            "timeout awaiting response",
            "context deadline exceeded",
        ];
        const UNAUTHORIZED: &[&str] =
            &["401 Unauthorized", "unauthorized", "no basic auth", "authorization failed"];
        const FORBIDDEN: &[&str] = &["403 Forbidden", "denied"];
        static TRANSIENT: LazyLock<Regex> = LazyLock::new(|| {
            let status = r"(?:: |HTTP |code )(?:429|500|50[2-9]|5[12][0-9])(?: |$)";
            let words = "(?:^|: )toomanyrequests(?:: |$)|QPS exceeded|unexpected EOF|: EOF$";
            Regex::new(&format!("{status}|{words}")).expect("it is valid")
        });

        let has = |text: &str, phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let unquoted = || message.split('"').step_by(2);
        if has(message, FAILED_COMMAND) {
            Self::Other
        } else if unquoted().any(|text| has(text, UNREACHABLE)) {
            Self::Unreachable
        } else if unquoted().any(|text| TRANSIENT.is_match(text)) {
            Self::Transient
        } else if has(message, UNAUTHORIZED) {
            Self::Unauthorized
        } else if has(message, FORBIDDEN) {
            Self::Forbidden
        } else {
            Self::Other
        }
    }
}

/// The innermost cause of `error`, which among a network library's layers says what happened.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    anyhow::Chain::new(error).last().unwrap_or(error)
}

#[cfg(test)]
mod tests {
    use super::ErrorClass::*;
    use super::*;

    #[test]
    fn a_name_never_makes_an_error_worth_retrying() {
        for message in [
            r#"Get "https://r/v2/": dial tcp 127.0.0.1:5000: connect: connection refused"#,
            "net/http: request canceled (Client.Timeout exceeded while awaiting headers)",
        ] {
            assert_eq!(ErrorClass::of_message(message), Unreachable, "{message}");
        }
        for message in [
            "received unexpected HTTP status: 503 Service Unavailable",
            "unexpected status from PUT request to http://r/v2/a/manifests/1: 429 Too Many Requests",
            "error parsing HTTP 429 response body",
            "toomanyrequests: slow down",
            "pull QPS exceeded",
        ] {
            assert_eq!(ErrorClass::of_message(message), Transient, "{message}");
        }
        for (message, class) in [
            ("manifest for r/timeout:Gateway not found", Other),
            ("r/toomanyrequests: not found", Other),
            ("failed to push: 503-app:1: denied", Forbidden),
            ("failed to push r:500/a:503: unexpected status: 403 Forbidden", Forbidden),
            ("no basic auth credentials", Unauthorized),
            (r#"failed to compute cache key: "/i/o timeout": not found"#, Other),
            ("executor failed running [/bin/sh -c echo connection refused; false]", Other),
        ] {
            assert_eq!(ErrorClass::of_message(message), class, "{message}");
        }
    }

    #[test]
    fn a_500_is_worth_retrying_unless_it_is_dockers() {
        let docker =
            DockerError::DockerResponseServerError { status_code: 500, message: "".into() };
        assert_eq!(ErrorClass::of_docker(&docker), Other);
        assert_eq!(ErrorClass::of_status(500u16), Transient);
    }

    #[test]
    fn a_missing_socket_is_not_a_missing_file_of_the_build() {
        let words = "no such file or directory";
        let ours = tonic::Status::from_error(std::io::Error::other(words).into());
        assert_eq!(ErrorClass::of_buildkit(&ours), Unreachable);
        assert_eq!(ErrorClass::of_buildkit(&tonic::Status::unknown(words)), NotFound);
    }
}
