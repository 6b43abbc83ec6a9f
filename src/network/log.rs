//! The log of requests, for `-vv`. It has methods, addresses, statuses and times. Headers, bodies,
//! queries and logins are never given to it, as secrets travel in all of them.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::time::Instant;

use http::StatusCode;
use tracing::Level;

use super::root_cause;

const TARGET: &str = "vbake::request";

/// Logs one request as it starts, and again as its answer starts.
#[must_use]
pub struct RequestLog(Option<(String, Instant)>);

impl RequestLog {
    /// `service` is the kind of server, such as `docker`. `address` is [`redacted`] here.
    pub fn start(service: &str, method: &str, address: &dyn Display) -> Self {
        Self(tracing::enabled!(target: TARGET, Level::TRACE).then(|| {
            let request = format!("{service} {method} {}", redacted(&address.to_string()));
            tracing::trace!(target: TARGET, "{request}");
            (request, Instant::now())
        }))
    }

    /// Takes the answer's status, or why none came.
    pub fn end_http(self, outcome: Result<StatusCode, &(impl Error + 'static)>) {
        match outcome {
            Ok(status) => self.end(&status),
            // An error's own words may repeat the whole address.
            Err(error) => match root_cause(error).downcast_ref::<io::Error>() {
                Some(error) => self.end(&format_args!("no answer ({})", error.kind())),
                None => self.end(&"no answer"),
            },
        }
    }

    pub fn end(self, outcome: &dyn Display) {
        if let Some((request, began)) = self.0 {
            tracing::trace!(target: TARGET, "{request}: {outcome} in {:.1?}", began.elapsed());
        }
    }
}

/// Sends `request` to a server of the kind `service`, and logs it.
pub async fn send(
    service: &str,
    request: reqwest::RequestBuilder,
) -> reqwest::Result<reqwest::Response> {
    let (client, request) = request.build_split();
    let request = request?;
    let log = RequestLog::start(service, request.method().as_str(), request.url());
    let answer = client.execute(request).await;
    log.end_http(answer.as_ref().map(reqwest::Response::status));
    answer
}

/// A well-formed address, or a path, without its login, query and fragment.
pub fn redacted(address: &str) -> String {
    let address = address.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_login_and_query() {
        for (address, shown) in [
            ("https://me:p@ss@host:1/a@b?signature=s#f", "https://host:1/a@b"),
            ("https://token@host", "https://host"),
            (
                "unix:///run/docker.sock/v1.41/build?buildargs=s",
                "unix:///run/docker.sock/v1.41/build",
            ),
            ("/pods/a/exec?command=https://me:s@host", "/pods/a/exec"),
        ] {
            assert_eq!(redacted(address), shown);
        }
    }
}
