//! A stream made of another program's standard input and output, as `ssh` provides.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::{Semaphore, oneshot};

/// By default sshd starts to drop connections when ten are waiting to log in.
const LOGINS_AT_ONCE: usize = 6;
/// How long a connection that has received nothing is taken to be logging in.
const LOGIN_TIME: Duration = Duration::from_secs(3);
const STDERR_LIMIT: u64 = 4096;

pub struct Command {
    program: String,
    pub(super) arguments: Vec<String>,
    logins: Arc<Semaphore>,
}

/// A running [`Command`], which is killed when this is dropped.
pub struct Pipes {
    input: Option<ChildStdin>,
    output: ChildStdout,
    /// Resolves when the program has ended: to its error message, if it failed.
    failure: MaybeDone<BoxFuture<'static, Option<String>>>,
    logging_in: Option<oneshot::Sender<()>>,
}

impl Command {
    pub fn new(program: &str, arguments: Vec<String>) -> Self {
        let logins = Arc::new(Semaphore::new(LOGINS_AT_ONCE));
        Self { program: program.to_owned(), arguments, logins }
    }

    pub async fn spawn(&self) -> io::Result<Pipes> {
        let permit = self.logins.clone().acquire_owned().await;
        let (logging_in, logged_in) = oneshot::channel();
        tokio::spawn(tokio::time::timeout(LOGIN_TIME, logged_in).map(|_| drop(permit)));

        let mut child = tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C must leave the connection up, as containers are still to be removed.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run `{}`: {error}", self.program)))?;
        Ok(Pipes {
            input: child.stdin.take(),
            output: child.stdout.take().expect("standard output is piped"),
            failure: maybe_done(failure(self.program.clone(), child).boxed()),
            logging_in: Some(logging_in),
        })
    }
}

async fn failure(program: String, mut child: Child) -> Option<String> {
    let mut stderr = Vec::new();
    let _ = child.stderr.take()?.take(STDERR_LIMIT).read_to_end(&mut stderr).await;
    let status = child.wait().await.ok().filter(|status| !status.success())?;
    Some(match String::from_utf8_lossy(&stderr).trim() {
        "" => format!("`{program}` ended with {status}"),
        message => message.replace('\r', ""),
    })
}

impl Pipes {
    /// Waits for the program to end, and fails with its error message if it failed.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.failure.poll_unpin(cx));
        let failure = Pin::new(&mut self.failure).output_mut().and_then(|message| message.clone());
        Poll::Ready(failure.map_or(Ok(()), |message| Err(io::Error::other(message))))
    }
}

impl AsyncRead for Pipes {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.output).poll_read(cx, buffer))?;
        self.logging_in = None;
        if room > 0 && buffer.remaining() == room { self.poll_end(cx) } else { Poll::Ready(Ok(())) }
    }
}

impl AsyncWrite for Pipes {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let input = self.input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let written = ready!(Pin::new(input).poll_write(cx, bytes));
        if written.is_err() {
            ready!(self.poll_end(cx))?;
        }
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Only closing a pipe tells its reader that the input has ended.
        self.input = None;
        Poll::Ready(Ok(()))
    }
}
