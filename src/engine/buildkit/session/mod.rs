//! What a daemon may ask of this machine during a build: folders, secrets, credentials, agents,
//! and places to put exports. In a session the roles are reversed, and we are the gRPC server.

mod auth;
mod content;
mod receive;
mod received;
mod rpc;
mod send;
mod transport;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use bollard_buildkit_proto::health::HealthCheckResponse;
use bollard_buildkit_proto::health::health_check_response::ServingStatus;
use bytes::Bytes;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use self::receive::Writer;
pub use self::received::{ReceivedEntry, ReceivedFiles, ReceivedKind};
use self::rpc::{Answers, Call, Reply};
pub(super) use self::transport::Transport;
use super::Layout;
use super::connection::{CONNECTION_WINDOW, LARGEST_MESSAGE, STREAM_WINDOW};
use super::wire::Data;
use crate::digest::Digest;
use crate::files::{Filter, Folder, SentLog};
use crate::registry::Keychain;

/// The daemon calls only the methods that a session announces.
const ANNOUNCED: [&str; 9] = [
    "/moby.filesync.v1.FileSync/DiffCopy",
    "/moby.filesync.v1.FileSend/DiffCopy",
    "/moby.filesync.v1.Auth/Credentials",
    "/moby.filesync.v1.Auth/GetTokenAuthority",
    "/moby.filesync.v1.Auth/VerifyTokenAuthority",
    "/moby.filesync.v1.Auth/FetchToken",
    "/moby.buildkit.secrets.v1.Secrets/GetSecret",
    "/moby.sshforward.v1.SSH/CheckAgent",
    "/moby.sshforward.v1.SSH/ForwardAgent",
];

/// What a session serves, each thing by the name under which the daemon asks for it.
#[derive(Clone, Default)]
pub struct Attachables {
    pub folders: BTreeMap<String, Folder>,
    /// By a folder's identity.
    pub sent: BTreeMap<Digest, Arc<dyn SentLog>>,
    /// Absolute paths that are left out of every folder.
    pub withheld: Vec<PathBuf>,
    pub secrets: BTreeMap<String, Bytes>,
    /// The sockets of SSH agents.
    pub agents: BTreeMap<String, PathBuf>,
    pub layouts: BTreeMap<String, Layout>,
    pub keychain: Option<Keychain>,
}

/// Where one exporter's output goes.
pub enum Sink {
    Files(Arc<ReceivedFiles>),
    Bytes(Writer),
}

/// Dropping a session ends it.
pub struct Session {
    id: String,
    state: Arc<Mutex<State>>,
    turn: tokio::sync::Mutex<()>,
    serving: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    attachables: Attachables,
    /// By the position of the exporter.
    sinks: HashMap<usize, Sink>,
    /// The stamp of each listing sent, or none if two of the same differed.
    listings: HashMap<(String, Filter), Option<Digest>>,
    send_failure: Option<String>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    /// The daemon keeps the folders of sessions with the same `key`, and asks only for changes.
    pub(super) fn open(transport: Transport, key: &Digest, attachables: Attachables) -> Self {
        let id = super::fresh_id();
        let state = Arc::new(Mutex::new(State { attachables, ..State::default() }));
        let serving = serve(transport, id.clone(), key.to_string(), state.clone());
        // When a session breaks, the builds that use it fail and say why.
        let serving = AbortOnDropHandle::new(tokio::spawn(serving.map(drop)));
        Self { id, state, turn: tokio::sync::Mutex::default(), serving }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is_closed(&self) -> bool {
        self.serving.is_finished()
    }

    pub fn amend(&self, change: impl FnOnce(&mut Attachables)) {
        change(&mut lock(&self.state).attachables);
    }

    pub fn folder(&self, name: &str) -> Option<Folder> {
        lock(&self.state).attachables.folders.get(name).cloned()
    }

    /// The [`WalkStamp`](crate::files::WalkStamp) of the files that were listed for this request.
    pub fn listing(&self, name: &str, filter: &Filter) -> Option<Digest> {
        *lock(&self.state).listings.get(&(name.to_owned(), filter.clone()))?
    }

    /// Why a folder could not be sent, when that last happened.
    pub(super) fn send_failure(&self) -> Option<String> {
        lock(&self.state).send_failure.clone()
    }

    /// Runs `export` with `sinks` in place. An export does not say which build it belongs to, so
    /// builds that share a session take turns.
    pub async fn receiving<T>(
        &self,
        sinks: HashMap<usize, Sink>,
        export: impl Future<Output = T>,
    ) -> T {
        let _turn = self.turn.lock().await;
        lock(&self.state).sinks = sinks;
        let outcome = export.await;
        lock(&self.state).sinks.clear();
        outcome
    }
}

async fn serve(
    transport: Transport,
    id: String,
    key: String,
    state: Arc<Mutex<State>>,
) -> Result<()> {
    let mut headers = http::HeaderMap::new();
    headers.insert("x-docker-expose-session-uuid", id.parse()?);
    headers.insert("x-docker-expose-session-name", "vbake".parse()?);
    headers.insert("x-docker-expose-session-sharedkey", key.parse()?);
    for method in ANNOUNCED {
        headers.append("x-docker-expose-session-grpc-method", method.parse()?);
    }
    let stream = transport.open(headers).await?;
    let service =
        hyper::service::service_fn(move |call| route(&state, call).map(Ok::<_, Infallible>));
    hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(usize::MAX)
        // Every line of an ignore file arrives as a header.
        .max_header_list_size(LARGEST_MESSAGE as u32)
        .serve_connection(TokioIo::new(stream), service)
        .await?;
    Ok(())
}

fn route(shared: &Arc<Mutex<State>>, call: Call) -> Reply {
    let path = call.uri().path().to_owned();
    tracing::trace!(target: "vbake::request", "buildkit calls back {path}");
    let (service, method) = path.rsplit_once('/').unwrap_or_default();
    let state = shared.clone();
    match (service.rsplit('.').next().unwrap_or_default(), method) {
        ("Health", "Check") => rpc::unary(call, |()| async {
            Ok(HealthCheckResponse { status: ServingStatus::Serving.into() })
        }),
        ("FileSync", "DiffCopy") => send_folder(state, call),
        ("FileSend", "DiffCopy") => receive_export(&state, call),
        ("Auth", method) => auth::route(lock(shared).attachables.keychain.clone(), method, call),
        ("Secrets", "GetSecret") => rpc::unary(call, |id: Data| async move {
            let data = lock(&state).attachables.secrets.get(&id.text()).cloned();
            Ok(Data { data: data.ok_or_else(|| missing("secret", &id.text()))? })
        }),
        ("SSH", "CheckAgent") => {
            rpc::unary(call, |id: Data| async move { agent(&state, &id.text()).map(drop) })
        }
        ("SSH", "ForwardAgent") => {
            let socket = agent(&state, &rpc::header(&call, "buildkit.ssh.id"));
            rpc::stream(call, |parts, answers| async { forward(socket?, parts, answers).await })
        }
        ("Content", method) => {
            let name = rpc::header(&call, "buildkit-attachable-store-id");
            match lock(shared).attachables.layouts.get(&name) {
                Some(layout) => content::route(layout.clone(), method, call),
                None => rpc::refuse(missing("store", &name)),
            }
        }
        _ => rpc::refuse(Status::unimplemented(path)),
    }
}

fn missing(kind: &str, name: &str) -> Status {
    Status::not_found(format!("the target has no {kind} `{name}`"))
}

fn send_folder(state: Arc<Mutex<State>>, call: Call) -> Reply {
    let name = rpc::header(&call, "dir-name");
    let Some(folder) = lock(&state).attachables.folders.get(&name).cloned() else {
        return rpc::refuse(missing("folder", &name));
    };
    let mut filter = Filter {
        include: rpc::headers(&call, "include-patterns"),
        exclude: rpc::headers(&call, "exclude-patterns"),
        follow: rpc::headers(&call, "followpaths"),
        omit: Vec::new(),
    };
    let key = (name, filter.clone());
    let log = {
        let attachables = &lock(&state).attachables;
        filter.omit = folder.relative(&attachables.withheld);
        attachables.sent.get(&folder.identity()).cloned()
    };
    let failing = state.clone();
    let failed = move |error: &anyhow::Error| {
        if !error.is::<Status>() {
            lock(&failing).send_failure = Some(format!("{error:#}"));
        }
    };
    let described = move |walk_stamp| {
        let mut state = lock(&state);
        let known = state.listings.entry(key).or_insert(Some(walk_stamp));
        *known = known.filter(|known| *known == walk_stamp);
    };
    rpc::stream(call, |packets, answers| {
        send::send(folder, filter, log, packets, answers, described).inspect_err(failed)
    })
}

fn receive_export(state: &Mutex<State>, call: Call) -> Reply {
    // BuildKit 0.8 has only one exporter, and does not number it.
    let position = rpc::header(&call, "buildkit-attachable-exporter-id").parse().unwrap_or(0);
    let sinks = &mut lock(state).sinks;
    match sinks.remove(&position) {
        Some(Sink::Files(received)) => {
            // Each platform sends its files in a call of its own.
            sinks.insert(position, Sink::Files(received.clone()));
            rpc::stream(call, |packets, answers| receive::receive_files(received, packets, answers))
        }
        Some(Sink::Bytes(writer)) => {
            rpc::stream(call, |parts, answers: Answers<Data>| async move {
                let _open_until_written = answers;
                receive::receive_bytes(writer, parts).await
            })
        }
        None => rpc::refuse(missing("output", &position.to_string())),
    }
}

fn agent(state: &Mutex<State>, id: &str) -> Result<PathBuf> {
    let id = if id.is_empty() { "default" } else { id };
    Ok(lock(state).attachables.agents.get(id).cloned().ok_or_else(|| missing("ssh entry", id))?)
}

async fn forward(
    socket: PathBuf,
    mut parts: Streaming<Data>,
    answers: Answers<Data>,
) -> Result<()> {
    let agent = tokio::net::UnixStream::connect(&socket).await;
    let agent = agent.with_context(|| format!("no SSH agent is at `{}`", socket.display()))?;
    let (reader, mut writer) = agent.into_split();
    let asking = async move {
        while let Some(part) = parts.message().await? {
            writer.write_all(&part.data).await?;
        }
        anyhow::Ok(())
    };
    let answering = async {
        let mut replies = ReaderStream::new(reader);
        while let Some(data) = replies.try_next().await? {
            answers.send(Data { data }).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(asking, answering).map(drop)
}
