//! A running pod as a [`Container`]. Files go in and out as `tar` reads and writes them there.

use std::io;

use anyhow::Result;
use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use super::description::Description;
use super::exec::Door;
use super::job::Submitted;
use super::state::State;
use crate::engine::capture::{Captured, collect};
use crate::engine::docker::{Greeting, PRELUDE};
use crate::engine::host::{ByteStream, Command, Container, Output, Process, Secret};
use crate::error::Problem;

/// A command travels in a URL, and proxies refuse long ones.
const LONGEST_INLINE: usize = 2500;
/// More than the blocks of zeros with which any tar ends an archive.
const HELD_BACK: usize = 32 << 10;
const END_OF_ARCHIVE: [u8; 1024] = [0; 1024];
const COMPLAINT_LIMIT: usize = 4096;

/// Tells process 1 that the client is there, for as long as it writes.
const KEEPER: &str = "while read -r _; do kill -s USR1 1; done; kill -s TERM 1";

/// Passes on frames, each a line with its size and then its bytes, up to an empty one. Ending an
/// exec's input would be simpler, but the end can overtake the last bytes, and they are lost.
const UNFRAME: &str = r#"while read -r size; do
  [ "$size" != 0 ] || { echo vbake-received >&2; break; }
  dd bs="$size" count=1 iflag=fullblock 2>/dev/null || break
done"#;
const RECEIVED: &str = "vbake-received";
const FRAME: u64 = 2 << 20;

pub struct RunningPod {
    door: Door,
    workdir: String,
    greeting: Greeting,
    _keeper: AbortOnDropHandle<io::Result<()>>,
    _job: Submitted,
}

impl RunningPod {
    pub async fn start(cluster: &Cluster, description: &Description<'_>) -> Result<Self> {
        let mut job = Submitted::new(cluster, description)?;
        let name = job.running(description.spec).await?;
        let door = Door { cluster: cluster.clone(), pod: name, state: job.state.clone() };
        let fed = Command { stdin: true, ..Command::default() };
        let (mut keeper, greeting) = tokio::try_join!(door.spawn(KEEPER, &fed), greet(&door))?;
        let pause = description.lease / 4;
        let _keeper = AbortOnDropHandle::new(tokio::spawn(async move {
            let _connection = keeper.exit;
            loop {
                keeper.input.write_all(b"\n").await?;
                tokio::time::sleep(pause).await;
            }
        }));
        let pod =
            Self { door, workdir: description.workdir().into(), greeting, _keeper, _job: job };
        for Secret { id, value } in &description.spec.secrets {
            let path = format!("/run/secrets/{id}");
            pod.write(&path, value.clone()).await?.success(&format!("place the secret `{id}`"))?;
        }
        Ok(pod)
    }

    async fn write(&self, path: &str, content: Bytes) -> Result<Captured> {
        let script = format!("umask 377; dd bs=65536 of={}", shlex::try_quote(path)?);
        self.feed(&script, stream::iter([Ok(content)]).boxed()).await
    }

    /// Runs `script` with `content` as its input.
    async fn feed(&self, script: &str, content: ByteStream) -> Result<Captured> {
        let fed = Command { stdin: true, ..Command::default() };
        let mut process = self.door.spawn(&format!("{UNFRAME} | {{ {script}; }}"), &fed).await?;
        let mut input = std::mem::replace(&mut process.input, Box::pin(tokio::io::sink()));
        let feeding = async {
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
            failure = feeding => failure?,
        };
        if ended.code == 0 && !String::from_utf8_lossy(&ended.stderr).contains(RECEIVED) {
            let problem = Problem::failed("the pod did not take all that was sent to it");
            return Err(problem.hint("its image needs a `dd` that knows `iflag=fullblock`").into());
        }
        Ok(ended)
    }
}

#[async_trait]
impl Container for RunningPod {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn owner(&self) -> (u32, u32) {
        self.greeting.owner
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let mut script = String::new();
        for (name, value) in &command.env {
            script += &format!("export {}\n", shlex::try_quote(&format!("{name}={value}"))?);
        }
        script += &format!("exec {}", shlex::try_join(command.argv.iter().map(String::as_str))?);
        if script.len() > LONGEST_INLINE {
            let path = format!("/dev/shm/.vbake-{:016x}", fastrand::u64(..));
            let content = format!("rm -f {path}\n{script}").into();
            self.write(&path, content).await?.success("pass a command to the pod")?;
            script = format!(". {path}");
        }
        self.door.spawn(&script, &command).await
    }

    async fn upload(&self, folder: &str, tar: ByteStream) -> Result<()> {
        // `cat` takes what follows the end of the archive, at which some tars stop reading.
        let script = format!("cd {} && tar -xpf - && cat >/dev/null", shlex::try_quote(folder)?);
        self.feed(&script, tar).await?.success("copy files into the pod").map_err(needs_tar)?;
        Ok(())
    }

    async fn download(&self, path: &str) -> Result<ByteStream> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        // GNU tar reads backslashes in a name as escapes unless it is told not to.
        let script = r#"cd "$1/" && TAR_OPTIONS=--no-unquote exec tar -cf - -- "${2:-.}""#;
        let process = self.spawn(Command::script(script, [folder, name])).await?;
        let download = Download { process, held: BytesMut::new(), complaint: Vec::new() };
        let chunks = stream::try_unfold(Some(download), Download::next);
        Ok(chunks.map_err(|error| io::Error::other(Problem::flatten(&error))).boxed())
    }

    async fn ran_out_of_memory(&self) -> bool {
        if matches!(*self.door.state.borrow(), State::OutOfMemory) {
            return true;
        }
        greet(&self.door).await.is_ok_and(|now| now.oom_kills > self.greeting.oom_kills)
    }
}

async fn greet(door: &Door) -> Result<Greeting> {
    let process = door.spawn(&format!("{PRELUDE}greet"), &Command::default()).await?;
    let said = collect(process).await?.success("run a shell in the pod")?;
    let greeting = Greeting::find(&String::from_utf8_lossy(&said));
    Ok(greeting.ok_or(Problem::failed("the pod's shell did not answer"))?)
}

/// An archive on its way out. A reader stops at its end and would miss a failure that comes after,
/// so the end is held back until `tar` has succeeded.
struct Download {
    process: Process,
    held: BytesMut,
    complaint: Vec<u8>,
}

impl Download {
    async fn next(download: Option<Self>) -> Result<Option<(Bytes, Option<Self>)>> {
        let Some(mut download) = download else { return Ok(None) };
        while let Some(chunk) = download.process.output.try_next().await? {
            match chunk {
                Output::Stdout(bytes) => download.held.extend_from_slice(&bytes),
                Output::Stderr(_) if download.complaint.len() > COMPLAINT_LIMIT => {}
                Output::Stderr(bytes) => download.complaint.extend_from_slice(&bytes),
            }
            if let Some(spare @ 1..) = download.held.len().checked_sub(HELD_BACK) {
                return Ok(Some((download.held.split_to(spare).freeze(), Some(download))));
            }
        }
        let Self { process, held, complaint } = download;
        let ended = Captured { code: process.exit.await?, stdout: Vec::new(), stderr: complaint };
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
