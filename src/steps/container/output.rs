//! Streams a command's output into a step's log.

use anyhow::Result;
use futures::TryStreamExt;

use crate::engine::host::{Command, Container, Output};
use crate::event::LineBuffer;
use crate::steps::step::Step;

/// Runs `command` with its output in the step's log, each line after `prefix`, and gives its exit
/// code.
pub async fn run_logged(
    step: &Step,
    container: &dyn Container,
    command: Command,
    lines: &LineBuffer,
    prefix: &str,
) -> Result<i64> {
    let mut process = container.spawn(command).await?;
    let (mut stdout, mut stderr) = (lines.clone(), lines.clone());
    while let Some(chunk) = process.output.try_next().await? {
        let whole = match chunk {
            Output::Stdout(bytes) => stdout.push(&bytes),
            Output::Stderr(bytes) => stderr.push(&bytes),
        };
        step.reporter.lines(&prefixed(whole, prefix)).await?;
    }
    step.reporter.lines(&prefixed([stdout.finish(), stderr.finish()].concat(), prefix)).await?;
    process.exit.await
}

fn prefixed(lines: Vec<u8>, prefix: &str) -> Vec<u8> {
    if prefix.is_empty() {
        return lines;
    }
    let lines = lines.split_inclusive(|&byte| byte == b'\n');
    lines.flat_map(|line| [prefix.as_bytes(), line]).collect::<Vec<_>>().concat()
}
