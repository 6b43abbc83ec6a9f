//! Short commands whose output vbake reads itself.

use anyhow::{Result, bail};
use futures::TryStreamExt;

use super::host::{Command, Container, Output, Process};
use crate::error::Problem;
use crate::units;

/// Containers are untrusted, so what one can make us hold is bounded.
const OUTPUT_LIMIT: usize = 64 << 20;

/// Runs a command, and then prints its first argument on both streams. A link that is cut between
/// two frames looks just like the end of the output, and the exit code comes by another request.
const THEN_MARK: &str = r#"mark=$1; shift; ("$@"); code=$?
printf %s "$mark"; printf %s "$mark" >&2; exit $code"#;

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
        // Docker reports a missing shell on standard output.
        let said = if self.stderr.is_empty() { &self.stdout } else { &self.stderr };
        let said = String::from_utf8_lossy(&said[said.len().saturating_sub(2000)..]);
        Err(Problem::failed(format!("cannot {doing} (exit code {}): {}", self.code, said.trim())))
    }

    fn without_mark(mut self, mark: &str) -> Result<Self, Problem> {
        let mut marks = 0;
        for stream in [&mut self.stdout, &mut self.stderr] {
            // A process that the command left behind may print after it.
            if let Some(at) = stream.windows(mark.len()).rposition(|it| it == mark.as_bytes()) {
                stream.truncate(at);
                marks += 1;
            }
        }
        // From 126 on, the shell itself may have been killed, or never have started.
        if marks < 2 && self.code < 126 {
            return Err(Problem::unreachable(
                "the output of a command in the container was cut short",
            ));
        }
        Ok(self)
    }
}

/// Runs `command` to its end. Output that stops short of that is an error.
pub async fn capture(container: &dyn Container, mut command: Command) -> Result<Captured> {
    let mark = format!("vbake-end-{:016x}", fastrand::u64(..));
    command.argv = Command::script(THEN_MARK, [&mark].into_iter().chain(&command.argv)).argv;
    Ok(collect(container.spawn(command).await?).await?.without_mark(&mark)?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_whole_only_with_the_mark_on_both_streams() {
        let read = |code, stdout: &str, stderr: &str| {
            let captured = Captured { code, stdout: stdout.into(), stderr: stderr.into() };
            captured.without_mark("END").ok().map(|whole| whole.stdout)
        };
        assert_eq!(read(0, "aEND", "END"), Some("a".into()));
        assert_eq!(read(0, "aEN", "END"), None);
        assert_eq!(read(1, "aEND", ""), None);
        assert_eq!(read(Process::KILLED, "a", ""), Some("a".into()));
    }
}
