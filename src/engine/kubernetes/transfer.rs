//! Bytes into and out of a pod, through its own `dd` and `tar`: whole, or with an error.

use std::io;

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use super::exec::PodHandle;
use crate::engine::capture::{Captured, collect};
use crate::engine::host::{ByteStream, Command, Output, Process};
use crate::error::Problem;

/// Passes on frames, each a line with its size and then its bytes, up to an empty one. Ending an
/// exec's input would be simpler, but the end can overtake the last bytes, and they are lost.
const UNFRAME: &str = r#"while read -r size; do
  [ "$size" != 0 ] || { echo vbake-received >&2; break; }
  dd bs="$size" count=1 iflag=fullblock 2>/dev/null || break
done"#;
const RECEIVED: &str = "vbake-received";
const FRAME: u64 = 2 << 20;

/// More than the blocks of zeros with which any tar ends an archive.
const HELD_BACK: usize = 32 << 10;
const END_OF_ARCHIVE: [u8; 1024] = [0; 1024];
const STDERR_LIMIT: usize = 4096;

/// Makes a file that only the pod's user can read.
pub async fn write(pod: &PodHandle, path: &str, content: Bytes) -> Result<Captured> {
    let script = format!("umask 377; dd bs=65536 of={}", shlex::try_quote(path)?);
    run_with_input(pod, &script, stream::iter([Ok(content)]).boxed()).await
}

pub async fn unpack(pod: &PodHandle, folder: &str, tar: ByteStream) -> Result<()> {
    // `cat` takes what follows the end of the archive, at which some tars stop reading.
    let script = format!("cd {} && tar -xpf - && cat >/dev/null", shlex::try_quote(folder)?);
    run_with_input(pod, &script, tar)
        .await?
        .success("copy files into the pod")
        .map_err(needs_tar)?;
    Ok(())
}

/// Runs `script` with `content` as its input.
async fn run_with_input(pod: &PodHandle, script: &str, content: ByteStream) -> Result<Captured> {
    let with_stdin = Command { stdin: true, ..Command::default() };
    let mut process = pod.spawn(&format!("{UNFRAME} | {{ {script}; }}"), &with_stdin).await?;
    let mut input = std::mem::replace(&mut process.input, Box::pin(tokio::io::sink()));
    let writing = async {
        let (mut content, mut frame) = (StreamReader::new(content), Vec::new());
        loop {
            frame.clear();
            let size = (&mut content).take(FRAME).read_to_end(&mut frame).await?;
            input.write_all(format!("{size}\n").as_bytes()).await?;
            input.write_all(&frame).await?;
            if size == 0 {
                return std::future::pending::<Result<Captured>>().await;
            }
        }
    };
    // Once the command has ended, nothing reads its input, and a write would wait for ever.
    let ended = tokio::select! {
        captured = collect(process) => captured?,
        failure = writing => failure?,
    };
    if ended.code == 0 && !String::from_utf8_lossy(&ended.stderr).contains(RECEIVED) {
        let problem = Problem::failed("the pod did not take all that was sent to it");
        return Err(problem.hint("its image needs a `dd` that knows `iflag=fullblock`").into());
    }
    Ok(ended)
}

/// What `tar` writes.
pub fn archive_of(tar: Process) -> ByteStream {
    let download = Download { process: tar, held: BytesMut::new(), stderr: Vec::new() };
    let chunks = stream::try_unfold(Some(download), Download::next);
    chunks.map_err(|error| io::Error::other(Problem::flatten(&error))).boxed()
}

/// An archive on its way out. A reader stops at its end and would miss a failure that comes after,
/// so the end is held back until `tar` has succeeded.
struct Download {
    process: Process,
    held: BytesMut,
    stderr: Vec<u8>,
}

impl Download {
    async fn next(download: Option<Self>) -> Result<Option<(Bytes, Option<Self>)>> {
        let Some(mut download) = download else { return Ok(None) };
        while let Some(chunk) = download.process.output.try_next().await? {
            match chunk {
                Output::Stdout(bytes) => download.held.extend_from_slice(&bytes),
                Output::Stderr(_) if download.stderr.len() > STDERR_LIMIT => {}
                Output::Stderr(bytes) => download.stderr.extend_from_slice(&bytes),
            }
            if let Some(spare @ 1..) = download.held.len().checked_sub(HELD_BACK) {
                return Ok(Some((download.held.split_to(spare).freeze(), Some(download))));
            }
        }
        let Self { process, held, stderr } = download;
        let ended = Captured { code: process.exit.await?, stdout: Vec::new(), stderr };
        ended.success("pack files in the pod").map_err(needs_tar)?;
        if !held.ends_with(&END_OF_ARCHIVE) {
            return Err(Problem::unreachable("the archive from its pod was cut short").into());
        }
        Ok(Some((held.freeze(), None)))
    }
}

fn needs_tar(problem: Problem) -> Problem {
    problem.hint("on Kubernetes this is done by the image's `tar` and `dd`, as the job's user")
}
