//! A running pod as a [`Container`].

use std::io;

use anyhow::Result;
use async_trait::async_trait;
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use super::description::Description;
use super::exec::PodHandle;
use super::job::SubmittedJob;
use super::{Cluster, transfer};
use crate::engine::capture::collect;
use crate::engine::host::{ByteStream, Command, Container, Process, Secret};
use crate::engine::prelude::{PRELUDE, StartupReport};
use crate::error::Problem;

/// A command travels in a URL, and proxies refuse long ones.
const LONGEST_INLINE: usize = 2500;

/// Tells process 1 that the client is there, for as long as it writes.
const IDLE_SHELL: &str = "while read -r _; do kill -s USR1 1; done; kill -s TERM 1";

pub struct RunningPod {
    handle: PodHandle,
    workdir: String,
    startup: StartupReport,
    _idle_shell: AbortOnDropHandle<io::Result<()>>,
    _job: SubmittedJob,
}

impl RunningPod {
    pub async fn start(cluster: &Cluster, description: &Description<'_>) -> Result<Self> {
        let mut job = SubmittedJob::new(cluster, description)?;
        let name = job.running(description.spec).await?;
        let handle = PodHandle { cluster: cluster.clone(), name, state: job.state.clone() };
        let with_stdin = Command { stdin: true, ..Command::default() };
        let (mut idle_shell, startup) =
            tokio::try_join!(handle.spawn(IDLE_SHELL, &with_stdin), startup_report(&handle))?;
        let pause = description.lease / 4;
        let _idle_shell = AbortOnDropHandle::new(tokio::spawn(async move {
            let _connection = idle_shell.exit;
            loop {
                idle_shell.input.write_all(b"\n").await?;
                tokio::time::sleep(pause).await;
            }
        }));
        for Secret { id, value } in &description.spec.secrets {
            let (path, doing) = (format!("/run/secrets/{id}"), format!("place the secret `{id}`"));
            transfer::write(&handle, &path, value.clone()).await?.success(&doing)?;
        }
        let workdir = description.spec.workdir_or_default().into();
        Ok(Self { handle, workdir, startup, _idle_shell, _job: job })
    }
}

#[async_trait]
impl Container for RunningPod {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn owner(&self) -> (u32, u32) {
        self.startup.owner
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
            let written = transfer::write(&self.handle, &path, content).await?;
            written.success("pass a command to the pod")?;
            script = format!(". {path}");
        }
        self.handle.spawn(&script, &command).await
    }

    async fn upload(&self, folder: &str, tar: ByteStream) -> Result<()> {
        transfer::unpack(&self.handle, folder, tar).await
    }

    async fn download(&self, path: &str) -> Result<ByteStream> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        // GNU tar reads backslashes in a name as escapes unless it is told not to.
        let script = r#"cd "$1/" && TAR_OPTIONS=--no-unquote exec tar -cf - -- "${2:-.}""#;
        Ok(transfer::archive_of(self.spawn(Command::script(script, [folder, name])).await?))
    }

    async fn ran_out_of_memory(&self) -> bool {
        self.handle.is_out_of_memory()
            || startup_report(&self.handle)
                .await
                .is_ok_and(|now| now.oom_kills > self.startup.oom_kills)
    }
}

async fn startup_report(handle: &PodHandle) -> Result<StartupReport> {
    let process = handle.spawn(&format!("{PRELUDE}report_ready"), &Command::default()).await?;
    let printed = collect(process).await?.success("run a shell in the pod")?;
    let startup = StartupReport::find(&String::from_utf8_lossy(&printed));
    Ok(startup.ok_or(Problem::failed("the pod's shell did not answer"))?)
}
