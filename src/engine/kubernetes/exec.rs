//! Commands in a running pod, and telling their own failures from the pod's.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{Api, AttachParams, AttachedProcess, TerminalSize};
use tokio::io::AsyncWrite;
use tokio::sync::watch;
use tokio_util::io::ReaderStream;

use super::Cluster;
use super::description::CONTAINER;
use super::state::PodState;
use crate::engine::host::{Command, Output, Process};
use crate::error::Problem;

const BUFFER: usize = 1 << 18;
/// How long the kubelet may take to say why a container is gone.
const STATUS_DEADLINE: Duration = Duration::from_secs(20);

/// The way into a pod. It does not keep the pod alive.
#[derive(Clone)]
pub struct PodHandle {
    pub cluster: Cluster,
    pub name: String,
    pub state: watch::Receiver<PodState>,
}

impl PodHandle {
    /// Runs `script` with `/bin/sh`, connected as `command` asks.
    pub async fn spawn(&self, script: &str, command: &Command) -> Result<Process> {
        let parameters = AttachParams::default()
            .stdin(command.stdin)
            .tty(command.terminal.is_some())
            .stderr(command.terminal.is_none())
            .max_stdin_buf_size(BUFFER)
            .max_stdout_buf_size(BUFFER);
        let mut attached = match self.attach(script, parameters).await {
            Ok(attached) => attached,
            Err(refusal) if self.is_running().await => return Err(refusal.into()),
            Err(refusal) => return Err(self.why_ended(refusal).await.into()),
        };
        if let Some(((height, width), mut sizes)) = command.terminal.zip(attached.terminal_size()) {
            let _ = sizes.try_send(TerminalSize { height, width });
        }
        let input: Pin<Box<dyn AsyncWrite + Send>> = match attached.stdin() {
            Some(input) => Box::pin(input),
            None => Box::pin(tokio::io::sink()),
        };
        let chunks =
            |pipe| stream::iter(pipe).flat_map(|pipe| ReaderStream::with_capacity(pipe, BUFFER));
        let (stdout, stderr) = (chunks(attached.stdout()), chunks(attached.stderr()));
        let output = stream::select(stdout.map_ok(Output::Stdout), stderr.map_ok(Output::Stderr));
        let status = attached.take_status().expect("it is taken once");

        // Dropping `attached` hangs up, so the output and the exit each keep it.
        let (attached, pod) = (Arc::new(attached), self.clone());
        let held = attached.clone();
        let output = output
            .err_into()
            .inspect(move |_| drop(Arc::clone(&held)))
            .take_until(self.clone().ended());
        let exit = async move {
            let _held = attached;
            let status = tokio::select! {
                biased;
                _ = pod.clone().ended() => None,
                status = status => status,
            };
            pod.exit_code_of(status).await
        };
        Ok(Process { input, output: output.boxed(), exit: exit.boxed() })
    }

    /// Waits until the pod has ended.
    async fn ended(mut self) -> PodState {
        let ended = self.state.wait_for(PodState::is_final).await.map(|state| state.clone());
        ended.unwrap_or(PodState::lost("its pod was deleted"))
    }

    pub fn is_out_of_memory(&self) -> bool {
        matches!(*self.state.borrow(), PodState::OutOfMemory)
    }

    async fn attach(
        &self,
        script: &str,
        parameters: AttachParams,
    ) -> Result<AttachedProcess, Problem> {
        let (server, parameters) = (&self.cluster.server, parameters.container(CONTAINER));
        let pods = Api::<Pod>::default_namespaced(server.client().await?.clone());
        let attached = pods.exec(&self.name, ["/bin/sh", "-c", script], &parameters).await;
        attached.map_err(|error| server.explain(error))
    }

    /// A command's exit code, unless it was the pod or the connection that ended.
    async fn exit_code_of(&self, status: Option<Status>) -> Result<i64> {
        let code = status.as_ref().and_then(exit_code);
        if let Some(code) = code.filter(|&code| code != Process::KILLED) {
            return Ok(code);
        }
        let detail = status.and_then(|status| status.message).unwrap_or("no exit code came".into());
        let broken = Problem::unreachable(format!("the connection to its pod broke: {detail}"));
        if self.is_running().await {
            return Ok(code.ok_or(broken)?);
        }
        // Under cgroup v2 the kernel kills the whole container, and not only the greedy process.
        let problem = self.why_ended(broken).await;
        if self.is_out_of_memory() { Ok(Process::KILLED) } else { Err(problem.into()) }
    }

    /// Whether the container still runs commands.
    async fn is_running(&self) -> bool {
        let trial = async {
            let mut attached = self.attach(":", AttachParams::default()).await.ok()?;
            exit_code(&attached.take_status()?.await?)
        };
        let has_ended = self.state.borrow().is_final();
        !has_ended && tokio::time::timeout(STATUS_DEADLINE, trial).await == Ok(Some(0))
    }

    /// Why the pod has ended, if the cluster soon says, and else `otherwise`.
    async fn why_ended(&self, otherwise: Problem) -> Problem {
        let timeout = if self.cluster.answers().await { STATUS_DEADLINE } else { Duration::ZERO };
        match tokio::time::timeout(timeout, self.clone().ended()).await {
            Ok(PodState::Ended(problem)) => problem,
            Ok(_) => Problem::failed("its pod ran out of memory").hint("raise `memory`"),
            Err(_) => otherwise,
        }
    }
}

fn exit_code(status: &Status) -> Option<i64> {
    if status.status.as_deref() == Some("Success") {
        return Some(0);
    }
    let mut causes = status.details.as_ref()?.causes.iter().flatten();
    causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"))?.message.as_ref()?.parse().ok()
}
