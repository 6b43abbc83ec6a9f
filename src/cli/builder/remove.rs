//! `rm`: forgetting builders, and removing their containers.

use anyhow::Result;
use futures::future::try_join_all;

use super::state::BuilderState;
use super::{Builders, Flag, Timeout};
use crate::cli::flags::as_in_buildx;
use crate::engine::builder::{Builder, SavedBuilder, driver};
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::ui;

#[derive(clap::Args)]
#[command(mut_args(as_in_buildx), after_help = "Example:\n  vbake builder rm --keep-state ci")]
pub struct Args {
    /// The builders, in place of `--builder`
    #[arg(value_name = "NAME")]
    pub(super) names: Vec<String>,
    #[command(flatten)]
    pub(super) flag: Flag,
    /// Remove all that have no running node
    #[arg(long, conflicts_with = "names")]
    all_inactive: bool,
    /// Keep the volume that holds the build cache
    #[arg(long)]
    keep_state: bool,
    /// Leave the containers running
    #[arg(long)]
    keep_daemon: bool,
    /// Ask nothing, and forget a builder even if its containers cannot be removed
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    timeout: Timeout,
}

impl Args {
    pub(super) async fn run(&self, builders: &Builders<'_>) -> Result<()> {
        let Builders { saved, environment, .. } = builders;
        let names = match &self.names[..] {
            [] if self.all_inactive => self.inactive(builders).await?,
            [] => vec![builders.builder(self.flag.builder.as_deref())?.name],
            named => named.to_vec(),
        };
        for name in names {
            if Endpoint::contexts(environment).contains(&name) {
                let message =
                    format!("`{name}` is a Docker engine's own builder, and stays with it");
                return Err(Problem::invalid(message).into());
            }
            let builder = saved.find(&name)?.ok_or_else(|| saved.missing(&name))?;
            match self.remove_daemons(&builder, environment).await {
                Err(error) if self.force => ui::warning(&Problem::failed(format!("{error:#}"))),
                outcome => outcome?,
            }
            let _lock = saved.lock()?;
            saved.remove(&name)?;
            ui::note(&format!("{name} removed"));
        }
        Ok(())
    }

    async fn inactive(&self, builders: &Builders<'_>) -> Result<Vec<String>> {
        let mut inactive = Vec::new();
        if self.force || ui::confirm("Remove all builders that are not running?")? {
            for name in builders.saved.names() {
                let Ok(builder) = builders.builder(Some(&name)) else { continue };
                let state = BuilderState::of(&builder, builders, self.timeout.timeout).await;
                if state.nodes.iter().all(|node| matches!(node.status, "inactive" | "stopped")) {
                    inactive.push(name);
                }
            }
        }
        Ok(inactive)
    }

    async fn remove_daemons(&self, saved: &SavedBuilder, environment: &Environment) -> Result<()> {
        if !self.keep_daemon && saved.driver != driver::REMOTE {
            let builder = Builder::of_saved(saved, environment)?;
            try_join_all(builder.nodes.iter().map(|node| node.remove(self.keep_state))).await?;
        }
        Ok(())
    }
}
