//! Starts a process in a running container.

use std::time::Duration;

use anyhow::Result;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};

use super::DockerHost;
use crate::engine::host::{Command, Host, Output, Process};
use crate::error::Problem;

/// As whom, where and with which variables. What is unset is the container's own.
#[derive(Clone, Default)]
pub(super) struct ExecSettings {
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub env: Vec<(String, String)>,
}

impl ExecSettings {
    pub(super) fn root() -> Self {
        Self { user: Some("0:0".into()), workdir: Some("/".into()), env: Vec::new() }
    }
}

pub(super) async fn spawn(
    host: &DockerHost,
    container: &str,
    settings: &ExecSettings,
    command: Command,
) -> Result<Process> {
    let tty = command.terminal.is_some();
    let config = ExecConfig {
        cmd: Some(command.argv),
        env: Some(assignments(settings.env.iter().chain(&command.env))),
        user: settings.user.clone(),
        working_dir: settings.workdir.clone(),
        attach_stdin: Some(command.stdin),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        tty: Some(tty),
        ..Default::default()
    };
    let id = host.call(host.docker.create_exec(container, config)).await?.id;
    let options = StartExecOptions { detach: false, tty, output_capacity: Some(1 << 16) };
    let started = host.call(host.docker.start_exec(&id, Some(options))).await?;
    let StartExecResults::Attached { output, input } = started else {
        anyhow::bail!("the engine did not attach to the command");
    };
    if let Some((rows, columns)) = command.terminal {
        let size = ResizeExecOptions { h: rows.into(), w: columns.into() };
        // A command that has already ended cannot be resized.
        let _ = host.docker.resize_exec(&id, size).await;
    }
    Ok(Process { input, output: chunks(host, output), exit: exit_code(host.clone(), id).boxed() })
}

pub(super) fn assignments<'a>(env: impl Iterator<Item = &'a (String, String)>) -> Vec<String> {
    env.map(|(name, value)| format!("{name}={value}")).collect()
}

pub(super) fn chunks(
    host: &DockerHost,
    frames: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send + 'static,
) -> BoxStream<'static, Result<Output>> {
    let endpoint = host.endpoint.clone();
    let chunk = move |frame| match frame {
        Ok(LogOutput::StdErr { message }) => Ok(Output::Stderr(message)),
        Ok(other) => Ok(Output::Stdout(LogOutput::into_bytes(other))),
        Err(error) => Err(endpoint.explain(error).into()),
    };
    frames.map(chunk).boxed()
}

async fn exit_code(host: DockerHost, id: String) -> Result<i64> {
    let mut pause = Duration::from_millis(2);
    loop {
        let state =
            host.find(host.docker.inspect_exec(&id)).await?.ok_or_else(|| container_gone(&host))?;
        if let (Some(false), Some(code)) = (state.running, state.exit_code) {
            return Ok(code);
        }
        // The output can end a moment before the engine has noted the exit.
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    }
}

pub(super) fn container_gone(host: &DockerHost) -> Problem {
    Problem::unreachable(format!("the container on {} was stopped from outside", host.name()))
        .hint("the engine may have restarted; finished steps are kept, so run again")
}
