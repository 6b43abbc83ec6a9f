//! Connects a process in a container to the user's own terminal.

use std::io::{IsTerminal, stdin, stdout};

use anyhow::Result;
use futures::TryStreamExt;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::engine::host::{Output, Process};

/// The rows and columns, if both input and output are a terminal.
pub fn terminal_size() -> Option<(u16, u16)> {
    (stdin().is_terminal() && stdout().is_terminal()).then(|| console::Term::stdout().size())
}

/// Passes bytes both ways until the process ends, and gives its exit code.
pub async fn attach(process: Process) -> Result<i64> {
    let Process { mut input, mut output, exit } = process;
    let _raw = terminal_size().map(|_| RawMode::enter()).transpose()?;
    let typing = async {
        // The process may stop reading whenever it likes.
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
        let _ = input.shutdown().await;
        std::future::pending().await
    };
    let showing = async {
        while let Some(chunk) = output.try_next().await? {
            match chunk {
                Output::Stdout(bytes) => show(tokio::io::stdout(), &bytes).await?,
                Output::Stderr(bytes) => show(tokio::io::stderr(), &bytes).await?,
            }
        }
        exit.await
    };
    tokio::select! {
        never = typing => never,
        code = showing => code,
    }
}

async fn show(mut stream: impl AsyncWrite + Unpin, bytes: &[u8]) -> std::io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// Leaves echo, line editing and Ctrl-C to the container's terminal, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
