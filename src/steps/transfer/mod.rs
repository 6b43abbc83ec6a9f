//! Moves files and output between containers and this machine, streaming all of them.

mod download;
mod upload;

use anyhow::Result;
use futures::TryStreamExt;

pub use self::download::{Wanted, download};
pub use self::upload::{Parcel, upload};
use super::step::Step;
use crate::engine::host::{Command, Container, Output};
use crate::event::LineBuffer;

/// Runs `command` with its output in the step's log, and gives its exit code.
pub async fn run_logged(
    step: &Step,
    container: &dyn Container,
    command: Command,
    lines: &LineBuffer,
) -> Result<i64> {
    let mut process = container.spawn(command).await?;
    let (mut stdout, mut stderr) = (lines.clone(), lines.clone());
    while let Some(chunk) = process.output.try_next().await? {
        let whole = match chunk {
            Output::Stdout(bytes) => stdout.push(&bytes),
            Output::Stderr(bytes) => stderr.push(&bytes),
        };
        step.reporter.lines(&whole).await?;
    }
    step.reporter.lines(&[stdout.finish(), stderr.finish()].concat()).await?;
    process.exit.await
}
