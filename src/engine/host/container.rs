//! A running container, and the commands that run in it.

use std::io;
use std::pin::Pin;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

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

impl Process {
    /// The exit code of one that SIGKILL ended, alone or with its whole container.
    pub const KILLED: i64 = 137;
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}
