//! `inspect`, in buildx's layout, which the GitHub actions parse.

use anyhow::Result;

use super::state::{BuilderState, NodeState};
use super::{Builders, Named, Timeout};
use crate::cli::flags::as_in_buildx;
use crate::ui;

#[derive(clap::Args)]
#[command(mut_args(as_in_buildx), after_help = "Example:\n  vbake inspect --bootstrap ci")]
pub struct Args {
    #[command(flatten)]
    pub(super) named: Named,
    /// Start it first
    #[arg(long)]
    bootstrap: bool,
    #[command(flatten)]
    timeout: Timeout,
}

impl Args {
    pub(super) async fn run(&self, builders: &Builders<'_>) -> Result<()> {
        let builder = builders.builder(self.named.get())?;
        if self.bootstrap {
            self.timeout.bootstrap(&builder).await?;
        }
        let state = BuilderState::of(&builder, builders, self.timeout.timeout).await;
        let head = fields("", &[("Name", &state.name), ("Driver", &state.driver)]);
        let nodes = Vec::from_iter(state.nodes.iter().map(describe));
        ui::print(format!("{head}\nNodes:\n{}", nodes.join("\n")))
    }
}

fn describe(node: &NodeState) -> String {
    let options = node.driver_opts.iter().map(|(key, value)| format!("{key}={value:?}"));
    let mut text = fields(
        "",
        &[
            ("Name", &node.name),
            ("Endpoint", &node.endpoint),
            ("Driver Options", &Vec::from_iter(options).join(" ")),
            match &node.error {
                Some(error) => ("Error", error),
                None => ("Status", node.status),
            },
            ("BuildKit daemon flags", &node.flags.join(" ")),
            ("BuildKit version", node.version.as_deref().unwrap_or_default()),
            ("Platforms", &node.marked_platforms()),
        ],
    );
    if !node.labels.is_empty() {
        let labels = Vec::from_iter(node.labels.iter().map(|(key, value)| (&**key, &**value)));
        text += &format!("Labels:\n{}", fields(" ", &labels));
    }
    text
}

/// A `KEY: VALUE` line for each value that is not empty, with the values lined up.
pub fn fields(indent: &str, fields: &[(&str, &str)]) -> String {
    let present = || fields.iter().filter(|(_, value)| !value.is_empty());
    let width = present().map(|(key, _)| key.len() + 1).max().unwrap_or_default();
    present()
        .map(|(key, value)| format!("{indent}{:width$} {value}\n", format!("{key}:")))
        .collect()
}
