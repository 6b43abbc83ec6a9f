//! What a place that runs containers must offer. Docker engines and Kubernetes both do.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;

use super::docker::DockerHost;
use crate::digest::Digest;
use crate::error::Problem;

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

#[async_trait]
pub trait Host: Send + Sync {
    /// The address, as the user would give it to `--host`.
    fn name(&self) -> &str;

    async fn capacity(&self) -> Result<Capacity>;

    /// The most cores for a job that declares none, if its share of the host says nothing.
    fn usual_cores(&self) -> Option<usize> {
        None
    }

    /// The attribute to blame and why, if `spec` asks for what this kind of host cannot give.
    fn lacks(&self, _spec: &ContainerSpec) -> Option<(&'static str, Problem)> {
        None
    }

    /// Returns if the host is there at all. [`silence`] gives this a deadline.
    async fn ping(&self) -> Result<()>;

    /// The image, if it can be had without fetching layers.
    async fn find_image(&self, reference: &str, platform: Option<&str>) -> Result<Option<Image>>;

    async fn pull_image(&self, reference: &str, platform: Option<&str>) -> Result<Image>;

    /// The name under which it finds an image that it has received. It is an error if it can
    /// receive none.
    fn copy_name(&self, content: &ImageContent) -> Result<String, Problem>;

    /// Takes `image` from an engine that holds it.
    async fn receive_image(&self, image: &Image, from: &DockerHost) -> Result<()>;

    /// Starts an idle container from `image`, which this host found or pulled.
    async fn start(&self, image: &Image, spec: &ContainerSpec) -> Result<Box<dyn Container>>;

    /// Removes the containers that runs on `store` left behind, and says how many there were.
    async fn sweep(
        &self,
        store: &str,
        is_live: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<usize>;

    /// Waits until every dropped container is gone.
    async fn settle(&self);

    /// The engine itself, for what only Docker can do.
    fn docker(&self) -> Option<&DockerHost> {
        None
    }
}

/// A running container. Dropping it stops its processes and removes it, in the background.
#[async_trait]
pub trait Container: Send + Sync {
    /// An existing folder that the container's user owns. Commands start there.
    fn workdir(&self) -> &str;

    /// The user and group that uploaded files should belong to.
    fn owner(&self) -> (u32, u32);

    /// Container paths behind which lie the user's own folders.
    fn host_folders(&self) -> &[String] {
        &[]
    }

    /// Starts `command` as the container's user, with the variables of its spec.
    async fn spawn(&self, command: Command) -> Result<Process>;

    /// Unpacks `tar` into `folder`, which exists.
    async fn upload(&self, folder: &str, tar: ByteStream) -> Result<()>;

    /// A tar of the absolute `path`, with entries named from its last part. Links stay links.
    async fn download(&self, path: &str) -> Result<ByteStream>;

    /// The memory that its processes hold now, if the host can tell.
    async fn memory_in_use(&self) -> Option<u64> {
        None
    }

    /// After a command has failed: whether the kernel killed a process for want of memory.
    async fn ran_out_of_memory(&self) -> bool;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Capacity {
    pub cpus: f64,
    pub memory: u64,
    /// Such as `linux/amd64`.
    pub platforms: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The name by which it was asked for.
    pub name: String,
    /// A name that cannot move to other content, on the host that found it.
    pub pinned: String,
    pub content: ImageContent,
}

/// All of an image that a job can observe. Labels, history and attestations are not part of it,
/// and it reads the same from either image store and from a registry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageContent {
    /// The system and architecture, without a variant.
    pub platform: String,
    /// The digests of the uncompressed layers.
    pub layers: Vec<String>,
    pub env: Vec<String>,
    pub user: String,
}

impl ImageContent {
    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }
}

/// Whose a container is, so that a later run can tell when it has been abandoned.
#[derive(Clone, Debug, Default)]
pub struct Tenant {
    pub store: String,
    pub run: String,
    pub step: String,
}

#[derive(Clone, Default)]
pub struct ContainerSpec {
    pub tenant: Tenant,
    /// By default `/src`, or a fresh folder in a container that is only borrowed.
    pub workdir: Option<String>,
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    pub network: Option<String>,
    /// What was reserved for it. Only `memory` is also a limit.
    pub cpus: f64,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// How long its work may take, for a host that can end it without us.
    pub timeout: Option<Duration>,
    pub caches: Vec<CacheVolume>,
    pub mounts: Vec<HostFolder>,
    pub devices: Vec<Device>,
    pub secrets: Vec<Secret>,
    /// Is told what the container is waiting for, if it cannot start at once.
    pub on_wait: Option<Arc<dyn Fn(String) + Send + Sync>>,
}

impl ContainerSpec {
    pub const DEFAULT_WORKDIR: &str = "/src";

    pub fn report_wait(&self, why: &str) {
        self.on_wait.iter().for_each(|report| report(format!("waiting: {why}")));
    }
}

/// A folder that outlives the container. `name` is a valid DNS label.
#[derive(Clone, Debug)]
pub struct CacheVolume {
    pub name: String,
    pub path: String,
}

#[derive(Clone, Debug)]
pub struct HostFolder {
    pub from: String,
    pub to: String,
    pub writable: bool,
}

#[derive(Clone, Debug)]
pub enum Device {
    Node {
        host: String,
        container: String,
        permissions: String,
    },
    /// A Container Device Interface name, such as `amd.com/gpu=all`.
    Cdi(String),
}

/// A file for `/run/secrets/ID`. It has no `Debug`, so that it cannot reach a message.
#[derive(Clone)]
pub struct Secret {
    pub id: String,
    pub value: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// Added to the container's variables.
    pub env: Vec<(String, String)>,
    /// Whether [`Process::input`] is connected.
    pub stdin: bool,
    /// Run on a terminal of this many rows and columns.
    pub terminal: Option<(u16, u16)>,
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A fixed `script` for `/bin/sh`. Users' text goes in `arguments`, where it stays text.
    pub fn script(script: &str, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut command = Self::new(["/bin/sh", "-c", script, "sh"]);
        command.argv.extend(arguments.into_iter().map(Into::into));
        command
    }
}

pub struct Process {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// Chunks, not lines.
    pub output: BoxStream<'static, Result<Output>>,
    /// The exit code, to be awaited once `output` has ended.
    pub exit: BoxFuture<'static, Result<i64>>,
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// Ends only when `host` refuses a ping, or leaves one unanswered for `deadline`.
pub async fn silence(host: &dyn Host, deadline: Duration) -> anyhow::Error {
    loop {
        tokio::time::sleep(deadline / 6).await;
        if let Err(error) = within(deadline, host.name(), host.ping()).await {
            return error;
        }
    }
}

/// Gives a request that a healthy host answers at once a `deadline`.
pub async fn within<T>(
    deadline: Duration,
    host: &str,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(deadline, request).await.unwrap_or_else(|_| {
        let waited = crate::units::duration(deadline);
        Err(Problem::unreachable(format!("the engine at {host} has not answered for {waited}"))
            .hint("restart it if it is frozen, or raise VBAKE_ENGINE_TIMEOUT if it is only slow")
            .into())
    })
}

/// Whether `name` is an id, or under `localhost/`, so that no registry is to be asked for it.
pub fn is_local_name(name: &str) -> bool {
    name.starts_with("sha256:") || name.starts_with("localhost/")
}

/// Whether two platforms have the same system and architecture, however they are spelt.
pub fn same_platform(one: &str, other: &str) -> bool {
    fn essence(platform: &str) -> (&str, &str) {
        let (system, rest) = platform.split_once('/').unwrap_or(("linux", platform));
        match rest.split('/').next().unwrap_or_default() {
            "x86_64" | "x86-64" => (system, "amd64"),
            "aarch64" => (system, "arm64"),
            architecture => (system, architecture),
        }
    }
    essence(one) == essence(other)
}
