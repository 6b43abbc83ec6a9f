//! Answering one gRPC call. On the wire every call is a stream in both directions.

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use hyper::body::Incoming;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use crate::engine::buildkit::connection::LARGEST_MESSAGE;
use crate::engine::buildkit::wire::Data;

pub type Call = http::Request<Incoming>;
pub type Reply = BoxFuture<'static, http::Response<Body>>;

/// How many batches of answers may wait for the daemon to take them.
const BACKLOG: usize = 16;

pub struct Answers<A>(mpsc::Sender<Vec<Result<A, Status>>>);

impl<A> Clone for Answers<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A> Answers<A> {
    pub async fn send(&self, answer: A) -> Result<(), Status> {
        self.0.send(vec![Ok(answer)]).await.map_err(|_| hung_up())
    }

    pub fn blocking_send(&self, answer: A) -> Result<(), Status> {
        self.blocking_send_all([answer])
    }

    /// They leave in one write, where each alone would cost both sides a wake-up.
    pub fn blocking_send_all(&self, answers: impl IntoIterator<Item = A>) -> Result<(), Status> {
        self.0.blocking_send(answers.into_iter().map(Ok).collect()).map_err(|_| hung_up())
    }
}

pub fn hung_up() -> Status {
    Status::cancelled("the builder ended the call early")
}

/// The daemon shows this message to the user, as the cause of the build's failure.
fn status_of(error: anyhow::Error) -> Status {
    error.downcast().unwrap_or_else(|error| Status::unknown(format!("{error:#}")))
}

pub fn stream<Q, A, F>(
    call: Call,
    handle: impl FnOnce(Streaming<Q>, Answers<A>) -> F + Send + 'static,
) -> Reply
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let mut handle = Some(handle);
    let service = tower::service_fn(move |request: tonic::Request<Streaming<Q>>| {
        let (sender, answers) = mpsc::channel(BACKLOG);
        if let Some(handle) = handle.take() {
            let handling = handle(request.into_inner(), Answers(sender.clone()));
            tokio::spawn(async move {
                if let Err(error) = handling.await {
                    let _ = sender.send(vec![Err(status_of(error))]).await;
                }
            });
        }
        let answers = ReceiverStream::new(answers).flat_map(futures::stream::iter);
        std::future::ready(Ok(tonic::Response::new(answers.boxed())))
    });
    let grpc = tonic::server::Grpc::new(ProstCodec::<A, Q>::default());
    let mut grpc = grpc.max_decoding_message_size(LARGEST_MESSAGE);
    async move { grpc.streaming(service, call).await }.boxed()
}

pub fn unary<Q, A, F>(call: Call, handle: impl FnOnce(Q) -> F + Send + 'static) -> Reply
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = anyhow::Result<A>> + Send + 'static,
{
    stream(call, |mut questions, answers| async move {
        let question = questions.message().await?.ok_or_else(hung_up)?;
        Ok(answers.send(handle(question).await?).await?)
    })
}

pub fn refuse(status: Status) -> Reply {
    std::future::ready(status.into_http()).boxed()
}

impl Data {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.data).into_owned()
    }
}

/// The values of a header. If any was not ASCII, all were escaped as in a URL's query.
pub fn headers(call: &Call, name: &str) -> Vec<String> {
    let escaped = call.headers().contains_key(format!("{name}-encoded"));
    let decode = |value: &http::HeaderValue| {
        let text = String::from_utf8_lossy(value.as_bytes());
        if !escaped {
            return text.into_owned();
        }
        percent_encoding::percent_decode_str(&text.replace('+', " "))
            .decode_utf8_lossy()
            .into_owned()
    };
    call.headers().get_all(name).iter().map(decode).collect()
}

pub fn header(call: &Call, name: &str) -> String {
    headers(call, name).into_iter().next().unwrap_or_default()
}
