//! `vbake shell`: the job's container, as its script would find it, in the user's hands.

use std::sync::Arc;

use anyhow::Result;
use futures::future::BoxFuture;

use super::script::Script;
use crate::engine::host::{Command, Process};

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

pub(super) async fn open(script: &Script<'_>, terminal: &Terminal) -> Result<()> {
    let Script { step, job, .. } = *script;
    step.permit("a shell was asked for")?;
    let mut command = match terminal.command.is_empty() {
        true => Command::script(INTERACTIVE, [""; 0]),
        false => Command::new(&terminal.command),
    };
    (command.stdin, command.terminal) = (true, terminal.size);
    command.env.push(("VBAKE_RUN".into(), job.run.clone()));
    command.env.extend(step.run.environment.get("TERM").map(|term| ("TERM".into(), term.into())));

    let mut workplace = script.workplace_with_secrets()?;
    workplace.spec.timeout = None;
    let session = workplace.enter(step, async |visit| {
        let _alone = script.copy_in(&*visit.container).await?;
        (terminal.attach)(visit.container.spawn(command.clone()).await?).await
    });
    session.await
}
