//! `vbake cache`: looking into the store, and shrinking it.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::block_on;
use super::session::{Hosts, open_store, store_limit};
use crate::engine::connect;
use crate::engine::host::Host;
use crate::environment::Environment;
use crate::store::{Retention, Store};
use crate::{ui, units};

#[derive(clap::Subcommand)]
#[command(after_help = "The store is in VBAKE_CACHE_DIR, by default ~/.cache/vbake.

Examples:
  vbake cache ls
  vbake cache prune --max-size 10g")]
pub enum Command {
    /// List the stored results, most recently used first
    #[command(after_help = "Example:\n  vbake cache ls | head")]
    Ls,
    /// Remove the least recently used results. What a running build uses is always kept
    Prune(Prune),
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vbake cache prune --max-size 10g
  vbake cache prune --older-than 168h
  vbake cache prune --all --volumes")]
pub struct Prune {
    /// Shrink the store to this size [default: VBAKE_CACHE_MAX_SIZE, or 50g]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    max_size: Option<u64>,

    /// Also remove what has not been used for this long
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    older_than: Option<Duration>,

    /// Remove every result and log
    #[arg(short, long, conflicts_with = "max_size")]
    all: bool,

    /// Also remove the volumes behind all jobs' `caches` from the engines, unless they are in use
    #[arg(long)]
    volumes: bool,

    #[command(flatten)]
    hosts: Hosts,
}

pub fn run(command: Command, environment: &Environment) -> Result<ExitCode> {
    let store = open_store(environment)?;
    let limit = store_limit(environment)?;
    match command {
        Command::Ls => list(&store)?,
        Command::Prune(args) => prune(&store, &args, limit, environment)?,
    }
    let (size, limit) = (units::size(store.size()?), units::size(limit));
    ui::print(format!("{} holds {size}, of at most {limit}\n", store.root().display()))?;
    Ok(ExitCode::SUCCESS)
}

fn list(store: &Store) -> Result<()> {
    let rows = store.results()?.into_iter().map(|result| {
        let idle = units::duration(result.used.elapsed().unwrap_or_default());
        vec![result.key.short(), result.step, units::size(result.size), format!("{idle} ago")]
    });
    ui::print(ui::table(&["KEY", "STEP", ">SIZE", ">LAST USED"], rows))
}

fn prune(store: &Store, args: &Prune, limit: u64, environment: &Environment) -> Result<()> {
    let max_size = if args.all { 0 } else { args.max_size.unwrap_or(limit) };
    let freed = store.prune(Retention { max_size, max_age: args.older_than }, None)?;
    ui::print(format!("freed {} in the store\n", units::size(freed)))?;
    if !args.volumes {
        return Ok(());
    }
    block_on(async {
        for docker in connect::hosts(&args.hosts.addresses, environment)?.engines.values() {
            let freed = units::size(docker.prune_caches().await?);
            ui::print(format!("freed {freed} on {}\n", docker.name()))?;
        }
        Ok(())
    })
}
