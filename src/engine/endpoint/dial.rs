//! Opens a stream of bytes to a daemon: over a socket, TCP, TLS or another program.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::Tls;
use super::command::Command;
use crate::error::Problem;
use crate::network::root_cause;

const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBES: u32 = 5;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// What will be spoken on a stream. A TLS server must be told beforehand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub enum Transport {
    Unix(PathBuf),
    Tcp { host: String, port: u16, tls: Option<Tls> },
    Command(Command),
}

impl Transport {
    /// Speaks through the standard input and output of `program`.
    pub fn command(program: &str, arguments: Vec<String>) -> Self {
        Self::Command(Command::new(program, arguments))
    }

    pub async fn dial(&self, protocol: Protocol) -> io::Result<Stream> {
        match self {
            Self::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Self::Command(command) => Ok(Box::new(command.spawn().await?)),
            Self::Tcp { host, port, tls } => {
                let connecting = connect(host, *port, tls.as_ref(), protocol);
                tokio::time::timeout(CONNECT_DEADLINE, connecting).await?
            }
        }
    }

    /// The problem to report when `cause` keeps `daemon` from answering.
    pub fn unreachable(&self, daemon: &str, cause: &(dyn Error + 'static)) -> Problem {
        let root = root_cause(cause);
        let denied = root
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        let hint = match self {
            Self::Unix(_) if denied => "join the group that owns the socket, usually `docker`",
            Self::Unix(_) => "start it, or name another with `--host` or DOCKER_HOST",
            Self::Tcp { tls: None, .. } => {
                "check that it listens there; if it uses TLS, set DOCKER_TLS_VERIFY and DOCKER_CERT_PATH"
            }
            Self::Tcp { .. } => "check that it listens there, and the certificates on both sides",
            Self::Command(_) => "check that you can log in without a prompt, and use it there",
        };
        Problem::unreachable(format!("cannot reach {daemon}: {root}")).hint(hint)
    }
}

async fn connect(
    host: &str,
    port: u16,
    tls: Option<&Tls>,
    protocol: Protocol,
) -> io::Result<Stream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    // A job may be silent for hours, so only probes can tell that its link was cut.
    let probes = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL);
    SockRef::from(&stream).set_tcp_keepalive(&probes.with_retries(PROBES))?;
    match tls {
        Some(tls) => tls.handshake(host, stream, protocol).await,
        None => Ok(Box::new(stream)),
    }
}
