//! Requests to one registry: its scheme and certificates, logging in, and trying again.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::Keychain;
use super::auth::{self, Challenge};
use super::http::{self, Backoff};
use super::reference::HUB;
use super::tls::{Trust, for_http};
use crate::environment::Environment;
use crate::error::Problem;
use crate::network::{self, ErrorClass, root_cause};

const SERVICE: &str = "registry";
/// For a request or an answer that is small.
pub const DEADLINE: Duration = Duration::from_secs(60);
const PING_DEADLINE: Duration = Duration::from_secs(20);
const SMALL_ANSWER: usize = 1 << 20;

pub struct Connection {
    pub http: reqwest::Client,
    pub base: Url,
    registry: String,
    keychain: Keychain,
    access: Mutex<Access>,
}

/// How the registry wants a login, and what has been got for each set of scopes.
#[derive(Default)]
struct Access {
    challenge: Option<Challenge>,
    authorizations: HashMap<String, HeaderValue>,
}

impl Connection {
    /// As for Docker, an `insecure` registry, or one on loopback, may have any certificate or none.
    pub async fn open(
        registry: &str,
        insecure: bool,
        keychain: Keychain,
        environment: &Environment,
    ) -> Result<Self> {
        let host = if registry == HUB { "registry-1.docker.io" } else { registry };
        let mut base = Url::parse(&format!("https://{host}/v2/"))?;
        let insecure = insecure || is_loopback(&base);
        let http = http_client(registry, insecure, environment)?;

        let ping = |url: &Url| network::send(SERVICE, http.get(url.clone()).timeout(PING_DEADLINE));
        let mut answer = ping(&base).await;
        if insecure && answer.is_err() {
            base = Url::parse(&format!("http://{host}/v2/"))?;
            answer = ping(&base).await;
        }
        let answer = answer.map_err(|error| unreachable(registry, &error))?;
        let challenge = Challenge::of(&answer).filter(|_| answer.url().origin() == base.origin());
        let access = Mutex::new(Access { challenge, ..Access::default() });
        Ok(Self { http, base, registry: registry.to_owned(), keychain, access })
    }

    /// Sends what `request` makes, again after a transient failure, and returns the last answer.
    pub async fn send(
        &self,
        scopes: &str,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Response> {
        let mut backoff = Backoff::default();
        loop {
            let outcome = self.send_once(scopes, &request).await?;
            if !backoff.will_retry(&outcome).await {
                return Ok(outcome?);
            }
        }
    }

    /// Sends what `request` makes, logging in if need be. The inner error is a transient one.
    pub async fn send_once(
        &self,
        scopes: &str,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Result<Response, Problem>> {
        let mut challenged = false;
        loop {
            let mut request = request().build()?;
            // An upload may be sent on to a storage service, which is not to see the login.
            if self.is_own(request.url())
                && let Some(authorization) = self.authorization(scopes).await?
            {
                request.headers_mut().insert(AUTHORIZATION, authorization);
            }
            let request = RequestBuilder::from_parts(self.http.clone(), request);
            let response = match network::send(SERVICE, request).await {
                Ok(response) => response,
                Err(error) => return Ok(Err(self.unreachable(&error))),
            };
            // A challenge says where to send the login, so only the registry's own is heeded.
            let is_challenge =
                response.status() == StatusCode::UNAUTHORIZED && self.is_own(response.url());
            if !is_challenge || challenged {
                return Ok(Ok(response));
            }
            // The token has expired, or this repository asks for more than the registry did.
            challenged = true;
            let mut access = self.access.lock().await;
            access.authorizations.remove(scopes);
            access.challenge = Challenge::of(&response).or(access.challenge.take());
        }
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    async fn authorization(&self, scopes: &str) -> Result<Option<HeaderValue>> {
        let mut access = self.access.lock().await;
        if let Some(known) = access.authorizations.get(scopes) {
            return Ok(Some(known.clone()));
        }
        let Some(challenge) = &access.challenge else { return Ok(None) };
        let login = self.keychain.get(&self.registry).await?;
        let authorization = match (challenge, login.as_ref()) {
            (_, Some(login)) if !login.registry_token.is_empty() => {
                auth::bearer(&login.registry_token)
            }
            (Challenge::Basic, login) => login.and_then(auth::basic),
            (Challenge::Bearer { realm, service }, login) => {
                if self.base.scheme() == "https" && !realm.starts_with("https://") {
                    let cause = format!("it wants the login sent unencrypted, to {realm}");
                    return Err(self.login_failed(&cause).into());
                }
                let request = || auth::token_request(&self.http, realm, service, scopes, login);
                Some(self.token(request).await?)
            }
        };
        access.authorizations.extend(authorization.clone().map(|value| (scopes.into(), value)));
        Ok(authorization)
    }

    async fn token(&self, request: impl Fn() -> RequestBuilder) -> Result<HeaderValue, Problem> {
        let mut backoff = Backoff::default();
        let response = loop {
            let outcome = network::send(SERVICE, request().timeout(DEADLINE)).await;
            if !backoff.will_retry(&outcome).await {
                break outcome.map_err(|error| self.unreachable(&error))?;
            }
        };
        let answer = self.read(self.accepted(response, "log in").await?, SMALL_ANSWER).await?;
        auth::granted(&answer).ok_or_else(|| self.login_failed("its token service sent no token"))
    }

    /// Passes `response` on if it is a success, and else explains the failure to `act`.
    pub async fn accepted(&self, response: Response, act: &str) -> Result<Response, Problem> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.read(response, SMALL_ANSWER).await.unwrap_or_default();
        let (registry, detail) = (&self.registry, error_detail(&body).unwrap_or_default());
        let message = format!("cannot {act}: {registry} answered {status}{detail}");
        Err(match ErrorClass::of_status(status) {
            class if class.is_denied() => Problem::unreachable(message)
                .hint(format!("check the name, and that your login for {registry} allows this")),
            ErrorClass::Transient => {
                Problem::unreachable(message).hint("it was asked several times; try again later")
            }
            _ => Problem::failed(message),
        })
    }

    /// The body of `response`, which is refused if it is over `limit`.
    pub async fn read(&self, response: Response, limit: usize) -> Result<Bytes, Problem> {
        let body = Limited::new(reqwest::Body::from(response), limit).collect().await;
        Ok(body.map_err(|error| self.unreachable(&*error))?.to_bytes())
    }

    pub fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Problem {
        unreachable(&self.registry, cause)
    }

    fn login_failed(&self, cause: &str) -> Problem {
        Problem::unreachable(format!("cannot log in to {}: {cause}", self.registry))
    }
}

fn unreachable(registry: &str, cause: &(dyn std::error::Error + 'static)) -> Problem {
    let root = root_cause(cause).to_string();
    let hint = if root.contains("certificate") {
        format!("put its authority's certificate in /etc/docker/certs.d/{registry}/ca.crt")
    } else {
        "check its name, the network, and HTTPS_PROXY".to_owned()
    };
    Problem::unreachable(format!("cannot reach the registry {registry}: {root}")).hint(hint)
}

fn error_detail(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct ErrorBody {
        errors: Vec<ErrorEntry>,
    }
    #[derive(Deserialize)]
    struct ErrorEntry {
        message: String,
    }
    let body: ErrorBody = serde_json::from_slice(body).ok()?;
    let message = body.errors.first()?.message.chars().filter(|c| !c.is_control());
    Some(format!(" ({})", message.take(300).collect::<String>()))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Uses what Docker's `certs.d` folders hold: `*.crt` to trust, and a `*.cert` with its `*.key`.
fn http_client(
    registry: &str,
    insecure: bool,
    environment: &Environment,
) -> Result<reqwest::Client> {
    let (mut trusted, mut identity) = (Vec::new(), None);
    let folders = [Some(PathBuf::from("/etc/docker")), environment.docker_config_dir()];
    let folders = folders.into_iter().flatten().map(|top| top.join("certs.d").join(registry));
    for entry in folders.flat_map(fs_err::read_dir).flatten() {
        let path = entry?.path();
        let unusable = |_| Problem::invalid(format!("`{}` is not a PEM file", path.display()));
        let certificates = || -> Result<Vec<_>> {
            let text = fs_err::read(&path)?;
            Ok(CertificateDer::pem_slice_iter(&text).collect::<Result<_, _>>().map_err(unusable)?)
        };
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("crt") => trusted.extend(certificates()?),
            Some("cert") => {
                let key = PrivateKeyDer::from_pem_slice(&fs_err::read(path.with_extension("key"))?);
                identity = Some((certificates()?, key.map_err(unusable)?));
            }
            _ => {}
        }
    }
    let tls = if insecure { Trust::AnyServer } else { Trust::system_and(trusted) }.client();
    let tls = match identity {
        Some((chain, key)) => tls.with_client_auth_cert(chain, key)?,
        None => tls.with_no_client_auth(),
    };
    Ok(http::builder(environment)?.tls_backend_preconfigured(for_http(tls)).build()?)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::Arc;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// A registry on loopback is never verified, so this makes the client as if it were elsewhere.
    #[tokio::test]
    async fn a_self_signed_certificate_in_certs_d_is_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let script = "mkdir -p certs.d/known; openssl req -x509 -newkey ed25519 -nodes -subj /CN=r \
                      -addext subjectAltName=IP:127.0.0.1 -keyout key -out certs.d/known/ca.crt";
        Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
        let shown = CertificateDer::from_pem_file(folder.path().join("certs.d/known/ca.crt"));
        let key = PrivateKeyDer::from_pem_file(folder.path().join("key")).unwrap();
        let server = rustls::ServerConfig::builder_with_provider(http::tls_provider());
        let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let server = Arc::new(server.with_single_cert(vec![shown.unwrap()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/v2/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let accepted = tokio_rustls::TlsAcceptor::from(server.clone()).accept(client).await;
                let Ok(mut client) = accepted else { continue };
                assert!(client.read(&mut [0; 4096]).await.unwrap() > 0);
                client.write_all(b"HTTP/1.1 204 -\r\n\r\n").await.unwrap();
                client.shutdown().await.unwrap();
            }
        });
        let config = ("DOCKER_CONFIG".to_owned(), folder.path().display().to_string());
        let environment = Environment::new("/", [config]);
        for (registry, is_trusted) in [("known", true), ("unknown", false)] {
            let answer = http_client(registry, false, &environment).unwrap().get(&url).send().await;
            assert_eq!(answer.is_ok(), is_trusted, "{answer:?}");
        }
    }
}
