//! gRPC calls on one HTTP/2 connection to a daemon.

use anyhow::Result;
use futures::Stream;
use http::uri::PathAndQuery;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tonic::body::Body;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::engine::endpoint;
use crate::network::RequestLog;

/// The daemon's own limit on a message. Errors carry whole Dockerfiles in their headers.
pub const LARGEST_MESSAGE: usize = 16 << 20;
pub const STREAM_WINDOW: u32 = 2 << 20;
/// Large enough that a stalled stream never holds up the others.
pub const CONNECTION_WINDOW: u32 = 1 << 30;

pub struct Connection(SendRequest<Body>);

impl Connection {
    pub async fn over(stream: endpoint::Stream) -> hyper::Result<Self> {
        let (sender, driver) = Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(LARGEST_MESSAGE as u32)
            .max_send_buf_size(256 << 10)
            .handshake(TokioIo::new(stream))
            .await?;
        tokio::spawn(driver);
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn call<Q, A>(&self, method: &'static str, request: Request<Q>) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut answers = self.subscribe(method, request).await?;
        let answer = answers.message().await?;
        // Reading to the end spares the daemon a reset, of which it tolerates only so many.
        answers.trailers().await?;
        answer.ok_or_else(|| Status::unavailable("the answer was cut short"))
    }

    pub async fn subscribe<Q, A>(
        &self,
        method: &'static str,
        request: Request<Q>,
    ) -> Result<Streaming<A>, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        self.converse(method, request.map(tokio_stream::once)).await
    }

    pub async fn converse<Q, A>(
        &self,
        method: &'static str,
        requests: Request<impl Stream<Item = Q> + Send + 'static>,
    ) -> Result<Streaming<A>, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut sender = self.0.clone();
        let service = tower::service_fn(move |request| sender.send_request(request));
        let origin = http::Uri::from_static("http://localhost");
        let log = RequestLog::start("buildkit", "call", &method);
        let answers = tonic::client::Grpc::with_origin(service, origin)
            .max_decoding_message_size(LARGEST_MESSAGE)
            .streaming(requests, PathAndQuery::from_static(method), ProstCodec::default())
            .await;
        log.end(&format_args!("{:?}", answers.as_ref().map_or_else(Status::code, |_| Code::Ok)));
        Ok(answers?.into_inner())
    }
}
