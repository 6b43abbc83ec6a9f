//! Short commands whose output vbake reads itself.

use anyhow::{Result, bail};
use futures::TryStreamExt;

use super::host::{Command, Container, Output, Process};
use crate::error::Problem;
use crate::units;

/// Containers are untrusted, so what one can make us hold is bounded.
const OUTPUT_LIMIT: usize = 64 << 20;

pub struct Captured {
    pub code: i64,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Captured {
    /// The standard output of a command that succeeded. `doing` completes "cannot ...".
    pub fn success(self, doing: &str) -> Result<Vec<u8>, Problem> {
        if self.code == 0 {
            return Ok(self.stdout);
        }
        // Docker reports a missing program on standard output.
        let said = if self.stderr.is_empty() { &self.stdout } else { &self.stderr };
        let said = String::from_utf8_lossy(&said[said.len().saturating_sub(2000)..]);
        Err(Problem::failed(format!("cannot {doing} (exit code {}): {}", self.code, said.trim())))
    }
}

/// Runs `command` to its end.
pub async fn capture(container: &dyn Container, command: Command) -> Result<Captured> {
    collect(container.spawn(command).await?).await
}

pub(super) async fn collect(mut process: Process) -> Result<Captured> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    while let Some(chunk) = process.output.try_next().await? {
        match chunk {
            Output::Stdout(bytes) => stdout.extend_from_slice(&bytes),
            Output::Stderr(bytes) => stderr.extend_from_slice(&bytes),
        }
        if stdout.len() + stderr.len() > OUTPUT_LIMIT {
            bail!("a command in the container printed over {}", units::size(OUTPUT_LIMIT as u64));
        }
    }
    Ok(Captured { code: process.exit.await?, stdout, stderr })
}
