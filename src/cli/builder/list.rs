//! `ls`: the saved builders, and that of each Docker context.

use anyhow::Result;
use futures::future::join_all;
use serde_json::{Value, json};

use super::state::BuilderState;
use super::{Builders, Timeout, format};
use crate::cli::flags::as_in_buildx;
use crate::engine::builder::Builder;
use crate::engine::endpoint::Endpoint;
use crate::error::Problem;
use crate::registry::Platform;
use crate::ui;

const BUILDX_TABLE: &str =
    "table {{.Name}}\t{{.DriverEndpoint}}\t{{.Status}}\t{{.Buildkit}}\t{{.Platforms}}";

/// How builders are listed when no format is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// `vbake builder ls`: a row for each node.
    Flat,
    /// `vbake ls`: a row for each builder, with its nodes below it.
    Buildx,
}

#[derive(clap::Args)]
#[command(mut_args(as_in_buildx))]
#[command(after_help = "A `*` marks the one in use.

Examples:
  vbake builder ls
  vbake ls --format json")]
pub struct Args {
    /// `table`, `json`, or a Go template over .Name, .DriverEndpoint, .Status, .Buildkit and .Platforms
    #[arg(long)]
    format: Option<String>,
    /// Nothing is ever truncated
    #[arg(long, hide = true)]
    no_trunc: bool,
    #[command(flatten)]
    timeout: Timeout,
}

impl Args {
    pub(super) async fn run(&self, layout: Layout, builders: &Builders<'_>) -> Result<()> {
        let in_use = builders.builder(None).map(|builder| builder.name).ok();
        let names = [builders.saved.names(), Endpoint::contexts(builders.environment)].concat();
        let format = match self.format.as_deref() {
            None if layout == Layout::Flat => return self.flat(&names, in_use, builders).await,
            None | Some("" | "table") => BUILDX_TABLE,
            Some(format) => format,
        };
        let states = names.iter().map(async |name| {
            let mut state = match builders.builder(Some(name)) {
                Ok(builder) => BuilderState::of(&builder, builders, self.timeout.timeout).await,
                Err(error) => BuilderState::unusable(name, &error, builders),
            };
            state.current = in_use.as_ref() == Some(name);
            state
        });
        let states = join_all(states).await;
        if format::is_json(format) {
            return ui::print(format::json_lines(&states)?);
        }
        let headings = json!({
            "Name": "NAME/NODE",
            "DriverEndpoint": "DRIVER/ENDPOINT",
            "Status": "STATUS",
            "Buildkit": "BUILDKIT",
            "Platforms": "PLATFORMS",
        });
        let rows = states.iter().flat_map(|state| rows(state, format.starts_with("table")));
        ui::print(format::render(format, &headings, &Vec::from_iter(rows))?)?;
        for state in &states {
            for error in state.nodes.iter().map(|node| &node.error).chain([&state.error]).flatten()
            {
                ui::warning(&Problem::failed(format!("`{}`: {error}", state.name)));
            }
        }
        Ok(())
    }

    async fn flat(
        &self,
        names: &[String],
        in_use: Option<String>,
        builders: &Builders<'_>,
    ) -> Result<()> {
        let mut found: Vec<Builder> = Vec::new();
        for name in names {
            match builders.builder(Some(name)) {
                Ok(builder) => found.push(builder),
                Err(error) => ui::warning(&Problem::failed(format!("`{name}`: {error:#}"))),
            }
        }
        let nodes =
            found.iter().flat_map(|builder| builder.nodes.iter().map(move |n| (builder, n)));
        let rows = nodes.map(async |(builder, node)| {
            let mark = if in_use.as_ref() == Some(&builder.name) { "*" } else { "" };
            let status = tokio::time::timeout(self.timeout.timeout, node.status()).await;
            let platforms: Vec<_> = node.platforms.iter().map(Platform::to_string).collect();
            vec![
                format!("{}{mark}", builder.name),
                builder.driver.clone(),
                node.name.clone(),
                node.address.clone(),
                status.ok().and_then(Result::ok).unwrap_or("unreachable").to_owned(),
                platforms.join(","),
            ]
        });
        let headings = ["NAME", "DRIVER", "NODE", "ENDPOINT", "STATUS", "PLATFORMS"];
        ui::print(ui::table(&headings, join_all(rows).await))
    }
}

/// The builder's own row, and then those of its nodes.
fn rows(builder: &BuilderState, is_table: bool) -> Vec<Value> {
    let (mark, indent) = if is_table { ("*", " \\_ ") } else { ("", "") };
    let own = json!({
        "Name": format!("{}{}", builder.name, if builder.current { mark } else { "" }),
        "DriverEndpoint": builder.driver,
        "Status": if builder.error.is_some() { "error" } else { "" },
        "Buildkit": "",
        "Platforms": "",
        "Builder": builder,
    });
    let nodes = builder.nodes.iter().map(|node| {
        json!({
            "Name": format!("{indent}{}", node.name),
            "DriverEndpoint": format!("{indent}{}", node.endpoint),
            "Status": node.status,
            "Buildkit": node.version.as_deref().unwrap_or_default(),
            "Platforms": node.marked_platforms(),
            "Builder": builder,
        })
    });
    [own].into_iter().chain(nodes).collect()
}
