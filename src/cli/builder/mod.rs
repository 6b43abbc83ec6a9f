//! `vbake builder`: making, listing and removing builders, which buildx can use too.

mod create;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use futures::future::{join_all, try_join_all};

use self::create::Create;
use crate::engine::builder::{Builder, SavedBuilder, SavedBuilders, driver};
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::Platform;
use crate::ui;

const STATUS_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Subcommand)]
#[command(after_help = "Examples:
  vbake builder create --name ci --use
  vbake builder ls
  vbake builder rm ci")]
pub enum Command {
    /// Save a builder, or add a node to one, and print its name
    Create(Create),
    /// List the builders and their nodes
    #[command(after_help = "A `*` marks the one in use.\n\nExample:\n  vbake builder ls")]
    Ls,
    /// Remove builders, with the containers that were made for them
    Rm(Remove),
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  vbake builder rm --keep-state ci")]
pub struct Remove {
    /// The builders [default: the one in use]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Keep the volume that holds the build cache
    #[arg(long)]
    keep_state: bool,
    /// Leave the containers running
    #[arg(long)]
    keep_daemon: bool,
    /// Forget a builder even if its containers cannot be removed
    #[arg(short, long)]
    force: bool,
}

pub fn run(command: Command, environment: &Environment) -> Result<ExitCode> {
    super::block_on(async {
        let engine = Endpoint::resolve(None, environment)?;
        match command {
            Command::Create(create) => create.run(&engine, environment).await?,
            Command::Ls => list(&engine, environment).await?,
            Command::Rm(remove) => remove.run(&engine, environment).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn list(engine: &Endpoint, environment: &Environment) -> Result<()> {
    let in_use = Builder::resolve(None, engine, environment).map(|builder| builder.name).ok();
    let mut builders = Vec::new();
    let saved = SavedBuilders::new(environment).names();
    for name in saved.into_iter().chain(Endpoint::contexts(environment)) {
        match Builder::resolve(Some(&name), engine, environment) {
            Ok(builder) => builders.push(builder),
            Err(error) => ui::warning(&Problem::failed(format!("`{name}`: {error:#}"))),
        }
    }
    let nodes = builders.iter().flat_map(|builder| builder.nodes.iter().map(move |n| (builder, n)));
    let rows = nodes.map(async |(builder, node)| {
        let mark = if in_use.as_ref() == Some(&builder.name) { "*" } else { "" };
        let status = tokio::time::timeout(STATUS_DEADLINE, node.status()).await;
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

impl Remove {
    async fn run(self, engine: &Endpoint, environment: &Environment) -> Result<()> {
        let saved = SavedBuilders::new(environment);
        let names = match &self.names[..] {
            [] => vec![Builder::resolve(None, engine, environment)?.name],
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
        }
        Ok(())
    }

    async fn remove_daemons(&self, saved: &SavedBuilder, environment: &Environment) -> Result<()> {
        if !self.keep_daemon && saved.driver != driver::REMOTE {
            let builder = Builder::of_saved(saved, environment)?;
            try_join_all(builder.nodes.iter().map(|node| node.remove(self.keep_state))).await?;
        }
        Ok(())
    }
}
