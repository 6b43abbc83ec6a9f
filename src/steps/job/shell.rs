//! `vbake shell`: the job's container, as its script would find it, in the user's hands.

use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;

use super::inputs::Inputs;
use super::request;
use crate::bakefile::Job;
use crate::engine::host::{Command, Process};
use crate::steps::container::ContainerRequest;
use crate::steps::step::{OrSkipped, Step, or_skip};

/// Prefers bash, which has history and completion.
const INTERACTIVE: &str = "if command -v bash >/dev/null; then exec bash; fi; exec /bin/sh";

/// The user's end of the shell.
#[derive(Clone)]
pub struct Terminal {
    /// What to run instead of a shell.
    pub command: Vec<String>,
    /// Rows and columns, if it is a real terminal.
    pub size: Option<(u16, u16)>,
    /// Connects the process to the user until it ends.
    pub attach: Arc<dyn Fn(Process) -> BoxFuture<'static, Result<()>> + Send + Sync>,
}

pub(super) async fn open(
    step: &Step,
    job: &Job,
    request: &ContainerRequest,
    inputs: &Inputs,
    terminal: &Terminal,
) -> Result<OrSkipped<()>> {
    or_skip!(step.start_work("a shell was asked for"));
    let mut command = match terminal.command.is_empty() {
        true => Command::script(INTERACTIVE, [""; 0]),
        false => Command::new(&terminal.command),
    };
    (command.stdin, command.terminal) = (true, terminal.size);
    command.env.push(("VBAKE_RUN".into(), job.run.clone()));
    command.env.extend(step.environment().get("TERM").map(|term| ("TERM".into(), term.into())));

    let mut request = request::with_secrets(step, job, request)?;
    request.spec.timeout = None;
    let session = request.with_container(step, async |running| {
        let _workdir_lock = inputs.copy_in(step, job, &*running.container).await?;
        (terminal.attach)(running.container.spawn(command.clone()).await?).await
    });
    session.await.map(OrSkipped::Done)
}
