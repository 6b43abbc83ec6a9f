//! A running container, whether it was made for the job or is the user's.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bollard::query_parameters::{
    DownloadFromContainerOptions, StatsOptions, UploadToContainerOptions,
};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::exec::{self, ExecSettings};
use super::idle_shell::IdleShell;
use super::{DockerHost, owned};
use crate::engine::capture::capture;
use crate::engine::host::{ByteStream, Command, Container, Process, Secret};
use crate::engine::prelude::{PRELUDE, StartupReport};

/// How long after a command is killed its container may yet turn out to have stopped with it.
const STOP_LAG: Duration = Duration::from_millis(500);

/// Takes the secret's id, its size and its owner.
const HOLD_SECRET: &str = r#"
file=/run/secrets/$1
mkdir -p /run/secrets || exit
(set -C; umask 377; head -c "$2" >"$file") || exit
chown "$3" "$file" && report_ready && wait_for_input
rm -f "$file"
"#;

pub(super) struct DockerContainer {
    pub host: DockerHost,
    pub id: String,
    /// Whether it is ours to remove.
    pub is_owned: bool,
    pub settings: ExecSettings,
    pub workdir: String,
    pub host_folders: Vec<String>,
    pub startup: StartupReport,
    /// The first lives as long as the job's session in the container does.
    pub idle_shells: Vec<IdleShell>,
}

impl DockerContainer {
    /// Starts an idle shell that runs `script`, with `input` waiting for it. `doing` completes
    /// "cannot ..." if it fails.
    pub(super) async fn start_idle_shell(
        &mut self,
        settings: &ExecSettings,
        script: &str,
        arguments: &[&str],
        input: &[u8],
        doing: &str,
    ) -> Result<StartupReport> {
        let command = Command::script(&format!("{PRELUDE}{script}"), arguments.iter().copied());
        let command = Command { stdin: true, ..command };
        let mut process = exec::spawn(&self.host, &self.id, settings, command).await?;
        process.input.write_all(input).await?;
        process.input.flush().await?;
        let (idle_shell, startup) =
            IdleShell::wait_until_ready(process.input, process.output, doing).await?;
        self.idle_shells.push(idle_shell);
        Ok(startup)
    }

    /// Passes each secret through a pipe, so that it is in no command line or configuration.
    pub(super) async fn add_secrets(&mut self, secrets: &[Secret]) -> Result<()> {
        let (user, group) = self.startup.owner;
        let owner = format!("{user}:{group}");
        for Secret { id, value } in secrets {
            let (size, doing) = (value.len().to_string(), format!("place the secret `{id}`"));
            self.start_idle_shell(
                &ExecSettings::root(),
                HOLD_SECRET,
                &[id, &size, &owner],
                value,
                &doing,
            )
            .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Container for DockerContainer {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn owner(&self) -> (u32, u32) {
        self.startup.owner
    }

    fn host_folders(&self) -> &[String] {
        &self.host_folders
    }

    async fn spawn(&self, command: Command) -> Result<Process> {
        let stopped = self.idle_shells[0].ended().clone();
        let container_gone = exec::container_gone(&self.host);
        let process = match exec::spawn(&self.host, &self.id, &self.settings, command).await {
            Err(_) if stopped.is_cancelled() => return Err(container_gone.into()),
            spawned => spawned?,
        };
        let exit = async move {
            let code = process.exit.await?;
            if code == Process::KILLED && timeout(STOP_LAG, stopped.cancelled()).await.is_ok() {
                return Err(container_gone.into());
            }
            Ok(code)
        };
        Ok(Process { exit: exit.boxed(), input: process.input, output: process.output })
    }

    async fn upload(&self, folder: &str, tar: ByteStream) -> Result<()> {
        let options = UploadToContainerOptions { path: folder.into(), ..Default::default() };
        let body = bollard::body_try_stream(tar);
        self.host.call(self.host.docker.upload_to_container(&self.id, Some(options), body)).await
    }

    async fn download(&self, path: &str) -> Result<ByteStream> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let endpoint = self.host.endpoint.clone();
        let tar = self.host.docker.download_from_container(&self.id, Some(options));
        Ok(tar.map_err(move |error| std::io::Error::other(endpoint.explain(error))).boxed())
    }

    async fn memory_in_use(&self) -> Option<u64> {
        // An existing container's figure would include other people's work.
        if !self.is_owned {
            return None;
        }
        let options = StatsOptions { stream: false, one_shot: true };
        let sample = self.host.docker.stats(&self.id, Some(options)).boxed().next().await?.ok()?;
        let counters = sample.memory_stats?.stats?;
        // Under cgroup v2 and v1. The total would count the page cache too.
        counters.get("anon").or(counters.get("total_rss")).copied()
    }

    async fn ran_out_of_memory(&self) -> bool {
        let command = Command::script(&format!("{PRELUDE}report_ready"), [""; 0]);
        let Ok(answer) = capture(self, command).await else { return false };
        let now = StartupReport::find(&String::from_utf8_lossy(&answer.stdout));
        now.is_some_and(|now| now.oom_kills > self.startup.oom_kills)
    }
}

impl Drop for DockerContainer {
    fn drop(&mut self) {
        let (host, id) = (self.host.clone(), self.id.clone());
        let (idle_shells, is_owned) = (std::mem::take(&mut self.idle_shells), self.is_owned);
        self.host.cleanups.spawn(async move {
            if is_owned {
                return owned::remove(host, id).await;
            }
            futures::future::join_all(idle_shells.into_iter().map(IdleShell::stop)).await;
        });
    }
}
