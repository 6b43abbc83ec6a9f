//! The `remote` driver: a buildkitd that someone else runs.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::{Daemon, Route, SavedNode};
use crate::engine::endpoint::{Endpoint, Stream, Tls, Transport};
use crate::environment::Environment;
use crate::error::Problem;

const OPTIONS: [&str; 5] = ["cacert", "cert", "default-load", "key", "servername"];
const DEFAULT_PORT: u16 = 1234;

pub fn route(node: &SavedNode, environment: &Environment) -> Result<Route> {
    if let Some(key) = node.options.keys().find(|key| !OPTIONS.contains(&key.as_str())) {
        let problem = Problem::invalid(format!("the remote driver has no option `{key}`"));
        return Err(problem.hint(format!("it has {}", OPTIONS.join(", "))).into());
    }
    let address = node.endpoint.as_str();
    let malformed = || {
        Problem::invalid(format!("`{address}` is not the address of a buildkitd"))
            .hint("use `unix://`, `tcp://`, `ssh://`, `docker-container://` or `kube-pod://`")
    };
    let (scheme, rest) = address.split_once("://").ok_or_else(malformed)?;
    let name = rest.split(['?', '/']).next().unwrap_or_default();
    let parameter = |wanted: &str| {
        let url = Url::parse(address).ok()?;
        url.query_pairs().find(|(key, _)| key == wanted).map(|(_, value)| value.into_owned())
    };
    let transport = match scheme {
        "unix" => Transport::Unix(rest.into()),
        "tcp" => Transport::tcp(rest, DEFAULT_PORT, tls(node)?)?,
        "ssh" => Transport::ssh(address, "buildctl", "--addr", &["dial-stdio"])?,
        "docker-container" => {
            let engine = Endpoint::resolve(parameter("context").as_deref(), environment)?;
            return Ok(Route::Container(Arc::new(Daemon::existing(engine, name))));
        }
        "kube-pod" => {
            let flag = |key| Some(format!("--{key}={}", parameter(key)?));
            let mut words = vec!["exec".to_owned(), "-i".to_owned(), format!("pod/{name}")];
            words.extend(["context", "namespace", "container"].into_iter().filter_map(flag));
            words.extend(["--", "buildctl", "dial-stdio"].map(String::from));
            Transport::command("kubectl", words)
        }
        _ => return Err(malformed().into()),
    };
    Ok(Route::Direct(Arc::new(transport)))
}

fn tls(node: &SavedNode) -> Result<Option<Tls>> {
    let [authority, certificate, key] =
        ["cacert", "cert", "key"].map(|name| node.options.get(name).map(Path::new));
    let server = node.options.get("servername").cloned();
    if authority.or(certificate).or(key).is_none() && server.is_none() {
        return Ok(None);
    }
    let all_absolute = [authority, certificate, key].into_iter().flatten().all(Path::is_absolute);
    if authority.is_none() || certificate.is_some() != key.is_some() || !all_absolute {
        let problem = Problem::invalid(format!("the TLS options of `{}` are wrong", node.name));
        let hint = "give `cacert`, and both or neither of `cert` and `key`, as absolute paths";
        return Err(problem.hint(hint).into());
    }
    Ok(Some(Tls::new(authority, certificate.zip(key), true)?.for_server(server)))
}

/// Checks that an HTTP/2 server is at the other end: it must open with its settings.
pub async fn check_http2(mut stream: Stream) -> Result<()> {
    const SETTINGS: u8 = 4;
    stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await?;
    stream.flush().await?;
    let mut frame_header = [0; 9];
    stream.read_exact(&mut frame_header).await?;
    ensure!(frame_header[3] == SETTINGS, Problem::unreachable("it does not speak gRPC"));
    Ok(())
}
