//! HTTP to a Docker engine: pooled connections, the API version, and upgrades.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bollard::errors::Error as DockerError;
use bollard::{BollardRequest, Docker};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::de::DeserializeOwned;

use super::{Endpoint, Protocol, Stream, Transport};
use crate::error::Problem;
use crate::network::{ErrorClass, RequestLog};

/// The newest API whose answers bollard can read.
const NEWEST_KNOWN: ApiVersion = ApiVersion(1, 53);
const LARGEST_ANSWER: usize = 16 << 20;
const PING_DEADLINE: Duration = Duration::from_secs(40);
/// bollard's one deadline would also cover uploads and `stop`, so callers set their own.
const NO_DEADLINE_SECONDS: u64 = 365 * 24 * 3600;

type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
pub(super) type Pool = Client<Connector, Body>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiVersion(pub u16, pub u16);

impl ApiVersion {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim_start_matches('v').split_once('.')?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl Endpoint {
    /// A client for the REST API, with no deadline. Pass its errors through [`Self::explain`].
    pub fn docker(&self) -> Docker {
        let endpoint = self.clone();
        let transport = move |request: BollardRequest| {
            let endpoint = endpoint.clone();
            let request = request.map(|body| body.map_err(Into::into).boxed_unsync());
            async move { Ok(endpoint.send(request).await.map_err(io::Error::other)?) }
        };
        let (address, version) = (Some("http://docker"), bollard::API_DEFAULT_VERSION);
        Docker::connect_with_custom_transport(transport, address, NO_DEADLINE_SECONDS, version)
            .expect("a custom transport is not checked")
    }

    /// Tells a lost connection from a refusal, and gives the latter in the engine's own words.
    pub fn explain(&self, error: DockerError) -> Problem {
        match error {
            DockerError::IOError { err } => {
                err.downcast::<Problem>().unwrap_or_else(|err| self.unreachable(&err))
            }
            _ if ErrorClass::of_docker(&error) == ErrorClass::Unreachable => {
                self.unreachable(&error)
            }
            DockerError::DockerResponseServerError { message, .. }
            | DockerError::DockerStreamError { error: message } => Problem::failed(message.trim()),
            other => Problem::failed(other.to_string()),
        }
    }

    /// The newest API that the engine speaks. It is asked once.
    pub async fn api_version(&self) -> Result<ApiVersion, Problem> {
        self.0.engine_version.get_or_try_init(|| self.ping()).await.copied()
    }

    /// Asks the engine whether it is there, and for its API version.
    pub async fn ping(&self) -> Result<ApiVersion, Problem> {
        let mut request = Request::default();
        *request.uri_mut() = Uri::from_static("http://docker/_ping");
        let answer = tokio::time::timeout(PING_DEADLINE, self.exchange(request)).await;
        let response =
            answer.map_err(|_| self.unreachable(&io::Error::other("it does not answer")))??;
        let header = response.headers().get("api-version");
        let version = header.and_then(|value| ApiVersion::parse(value.to_str().ok()?));
        // Reading the body also returns the connection to the pool.
        let answer = describe(response).await;
        version.ok_or_else(|| self.unreachable(&io::Error::other(answer)))
    }

    /// Gets `path`, for a request that bollard cannot make. Gives nothing for a 404.
    pub async fn find_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Problem> {
        let request = Request::get(path).body(Body::default());
        let response = self.send(request.map_err(|error| self.unreachable(&error))?).await?;
        let refusal = |why| Problem::failed(format!("the engine at {self} refused {path}: {why}"));
        match response.status() {
            StatusCode::NOT_FOUND => return Ok(None),
            StatusCode::OK => {}
            _ => return Err(refusal(describe(response).await)),
        }
        let body = Limited::new(response.into_body(), LARGEST_ANSWER).collect().await;
        let body = body.map_err(|error| self.unreachable(&*error))?.to_bytes();
        serde_json::from_slice(&body).map_err(|error| refusal(error.to_string()))
    }

    /// Posts to `path`, such as `/grpc`, and takes the connection over for HTTP/2.
    pub async fn upgrade(&self, path: &str, headers: HeaderMap) -> Result<Stream, Problem> {
        let request = Request::post(path).header(CONNECTION, "Upgrade").header(UPGRADE, "h2c");
        let mut request =
            request.body(Body::default()).map_err(|error| self.unreachable(&error))?;
        request.headers_mut().extend(headers);
        let response = self.send(request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let answer = describe(response).await;
            return Err(Problem::failed(format!("the engine at {self} refused {path}: {answer}")));
        }
        let upgraded = hyper::upgrade::on(response).await;
        Ok(Box::new(TokioIo::new(upgraded.map_err(|error| self.unreachable(&error))?)))
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Problem> {
        let version = match self.0.pinned_version {
            Some(version) => version,
            None => self.api_version().await?.min(NEWEST_KNOWN),
        };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = format!("http://docker/v{version}{path}").parse::<Uri>();
        *request.uri_mut() = uri.map_err(|error| Problem::failed(error.to_string()))?;
        self.exchange(request).await
    }

    async fn exchange(&self, request: Request<Body>) -> Result<Response<Incoming>, Problem> {
        let (method, path) = (request.method().as_str(), request.uri().path());
        let log = RequestLog::start("docker", method, &format_args!("{self}{path}"));
        let answer = self.0.pool.request(request).await;
        log.end_http(answer.as_ref().map(Response::status));
        answer.map_err(|error| self.unreachable(&error))
    }
}

async fn describe(response: Response<Incoming>) -> String {
    let status = response.status();
    let body = Limited::new(response.into_body(), 512).collect().await.unwrap_or_default();
    format!("it answered {status} {}", String::from_utf8_lossy(&body.to_bytes()).trim())
}

pub(super) fn pool(transport: &Arc<Transport>) -> Pool {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(8)
        .build(Connector(transport.clone()))
}

#[derive(Clone)]
pub(super) struct Connector(Arc<Transport>);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let transport = self.0.clone();
        Box::pin(async move { Ok(TokioIo::new(transport.dial(Protocol::Http1).await?)) })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
