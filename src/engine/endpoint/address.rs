//! Reads `unix://`, `tcp://` and `ssh://` addresses.

use anyhow::Result;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Tls, Transport};
use crate::error::Problem;

/// The way to the engine at `address`. `tls` is asked only if that is over TCP.
pub fn parse(address: &str, tls: impl FnOnce() -> Result<Option<Tls>>) -> Result<Transport> {
    let address = address.trim();
    match address.split_once("://").unwrap_or(("tcp", address)) {
        ("unix", "") => Ok(Transport::Unix("/var/run/docker.sock".into())),
        ("unix", path) => Ok(Transport::Unix(path.into())),
        ("tcp", rest) => {
            let tls = tls()?;
            let default_port = if tls.is_some() { 2376 } else { 2375 };
            Ok(Transport::tcp(rest, default_port, tls)?)
        }
        ("ssh", _) => Ok(Transport::ssh(address, "docker", "--host", &["system", "dial-stdio"])?),
        (scheme, _) => Err(malformed(address, &format!("`{scheme}://` is not supported")).into()),
    }
}

impl Transport {
    /// Connects to `HOST[:PORT]`.
    pub fn tcp(authority: &str, default_port: u16, tls: Option<Tls>) -> Result<Self, Problem> {
        let omitted_host = if authority.starts_with(':') { "localhost" } else { "" };
        let address = format!("tcp://{omitted_host}{authority}");
        let (url, host) = split(&address)?;
        if !matches!(url.path(), "" | "/") {
            return Err(malformed(&address, "it has a path"));
        }
        Ok(Self::Tcp { host, port: url.port().unwrap_or(default_port), tls })
    }

    /// Runs `program` on the machine at `address`, whose path, if it has one, is the socket to
    /// name with `socket_flag`. The `ssh` program is used so that the user's own settings hold.
    pub fn ssh(
        address: &str,
        program: &str,
        socket_flag: &str,
        arguments: &[&str],
    ) -> Result<Self, Problem> {
        let (url, host) = split(address)?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let socket = format!("{socket_flag}=unix://{}", decoded(url.path()));
        let socket = (!url.path().trim_matches('/').is_empty()).then_some(socket.as_str());
        let remote = [program].into_iter().chain(socket).chain(arguments.iter().copied());
        let remote = shlex::try_join(remote).map_err(|_| malformed(address, "it holds a NUL"))?;

        // Without the probes, a cut link would leave its connections waiting for hours.
        let options = ["ConnectTimeout=30", "ServerAliveInterval=5", "ServerAliveCountMax=6"];
        let mut words = vec!["-T".to_owned()];
        words.extend(options.map(|option| format!("-o{option}")));
        if !url.username().is_empty() {
            words.extend(["-l".to_owned(), decoded(url.username())]);
        }
        if let Some(port) = url.port() {
            words.extend(["-p".to_owned(), port.to_string()]);
        }
        words.extend(["--".to_owned(), host, remote]);
        Ok(Self::command("ssh", words))
    }
}

fn split(address: &str) -> Result<(Url, String), Problem> {
    let url = Url::parse(address).map_err(|error| malformed(address, &error.to_string()))?;
    if url.password().is_some() {
        return Err(malformed(address, "it holds a password"));
    }
    let host = match url.host() {
        Some(Host::Ipv6(ip)) => ip.to_string(),
        Some(host) => host.to_string(),
        None => return Err(malformed(address, "it names no host")),
    };
    Ok((url, host))
}

fn malformed(address: &str, cause: &str) -> Problem {
    let address = without_password(address);
    Problem::invalid(format!("`{address}` is not the address of an engine: {cause}"))
        .hint("write `unix:///PATH`, `tcp://HOST:PORT` or `ssh://USER@HOST`")
}

/// It works on the text, as a password with a `/` or `#` in it is one reason that parsing fails.
fn without_password(address: &str) -> String {
    let Some((login, host)) = address.rsplit_once('@') else { return address.to_owned() };
    let (scheme, login) = login.split_at(login.find("://").map_or(0, |end| end + "://".len()));
    let user = login.split_once(':').map_or(login, |(user, _)| user);
    format!("{scheme}{user}@{host}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(address: &str) -> String {
        match parse(address, || Ok(None)) {
            Ok(Transport::Unix(path)) => path.display().to_string(),
            Ok(Transport::Tcp { host, port, .. }) => format!("{host} {port}"),
            Ok(Transport::Command(command)) => command.arguments[4..].join("|"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn reads_what_docker_reads() {
        assert_eq!(route("unix:///a b/d.sock"), "/a b/d.sock");
        assert_eq!(route("build-1"), "build-1 2375");
        assert_eq!(route("tcp://:4243"), "localhost 4243");
        assert_eq!(route("tcp://[::1]:9/"), "::1 9");
        assert_eq!(route("ssh://me@b:22"), "-l|me|-p|22|--|b|docker system dial-stdio");
        assert_eq!(route("ssh://b/x%20;y"), "--|b|docker '--host=unix:///x ;y' system dial-stdio");
    }

    #[test]
    fn refuses_the_rest_without_showing_a_password() {
        assert!(route("npipe:////./pipe/docker").ends_with("`npipe://` is not supported"));
        assert!(route("tcp://a:port").ends_with("invalid port number"));
        assert_eq!(
            route("ssh://me:hunter2@b"),
            "`ssh://me@b` is not the address of an engine: it holds a password"
        );
        for address in ["https://me:hunter2@b", "ssh://me:hunter2@b:port", "me:a/hunter2@b"] {
            let said = route(address);
            assert!(said.contains("me@b") && !said.contains("hunter2"), "{said}");
        }
    }
}
