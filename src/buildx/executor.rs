//! Runs the builds of one step: on which builder, and where their status goes.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;

use super::log::{self, StatusSender};
use super::{Builders, ResolvedTarget, Workspace};
use crate::environment::Environment;
use crate::event::{LineBuffer, Reporter};

#[derive(Clone)]
pub struct Executor {
    pub(super) workspace: Arc<Workspace>,
    pub(super) builders: Arc<Builders>,
    pub(super) reporter: Reporter,
    pub(super) status: StatusSender,
    on_stage: Arc<dyn Fn(&'static str) + Send + Sync>,
}

impl Executor {
    /// Does `work` for `resolved`, with BuildKit's status in the log of `reporter`. `on_stage` is
    /// told when it goes on to `build`, `push` or `output`.
    pub async fn run<T>(
        resolved: &ResolvedTarget,
        reporter: &Reporter,
        on_stage: impl Fn(&'static str) + Send + Sync + 'static,
        work: impl AsyncFnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        let (sender, updates) = mpsc::channel(64);
        let executor = Self {
            workspace: resolved.workspace.clone(),
            builders: resolved.builders.clone(),
            reporter: reporter.clone(),
            status: StatusSender(sender),
            on_stage: Arc::new(on_stage),
        };
        let Workspace { shown, settings, .. } = &*resolved.workspace;
        let secrets = resolved.credentials.secrets.values().map(|secret| &secret[..]);
        let lines = LineBuffer::masking(secrets)?;
        let relaying = log::relay(updates, reporter, lines, shown, settings);
        let working = resolved.builders.watched(Box::pin(work(executor)));
        let (outcome, relayed) = tokio::join!(working, relaying);
        relayed.and(outcome)
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.workspace.environment
    }

    pub(super) fn enter_stage(&self, stage: &'static str) {
        (self.on_stage)(stage);
    }
}
