//! A shell in a container that sets something up, waits on its input, and then undoes it.
//!
//! The input also closes when vbake is killed or its link is cut, so the undoing needs no client.

use std::pin::Pin;

use anyhow::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::engine::host::Output;
use crate::engine::prelude::StartupReport;
use crate::error::Problem;

const REPORT_LIMIT: usize = 4096;

pub(super) struct IdleShell {
    input: tokio::sync::Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
    ended: CancellationToken,
}

impl IdleShell {
    /// Waits for the startup report. `doing` completes "cannot ..." if none comes.
    pub(super) async fn wait_until_ready(
        input: Pin<Box<dyn AsyncWrite + Send>>,
        mut output: BoxStream<'static, Result<Output>>,
        doing: &str,
    ) -> Result<(Self, StartupReport)> {
        let mut printed = String::new();
        while let Some(Output::Stdout(bytes) | Output::Stderr(bytes)) = output.try_next().await? {
            printed += &String::from_utf8_lossy(&bytes);
            if let Some(startup) = StartupReport::find(&printed) {
                let ended = CancellationToken::new();
                let guard = ended.clone().drop_guard();
                tokio::spawn(async move {
                    while let Some(Ok(_)) = output.next().await {}
                    drop(guard);
                });
                return Ok((Self { input: input.into(), ended }, startup));
            }
            if printed.len() > REPORT_LIMIT {
                break;
            }
        }
        if printed.is_empty() {
            return Err(Problem::unreachable(format!("cannot {doing}: no answer came")).into());
        }
        Err(Problem::failed(format!("cannot {doing}: {}", printed.trim())).into())
    }

    /// Fires when the shell is gone, as it is when the container stops.
    pub(super) fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    /// Has it undo its work, and waits until it has.
    pub(super) async fn stop(self) {
        let mut input = self.input.into_inner();
        if input.write_all(b"\n").await.is_ok() && input.flush().await.is_ok() {
            self.ended.cancelled().await;
        }
    }
}
