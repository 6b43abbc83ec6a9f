//! The commands that manage builders, on the files that buildx keeps them in.

mod cache;
mod create;
mod format;
mod inspect;
mod list;
mod remove;
mod state;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use futures::future::try_join_all;

pub use self::list::Layout;
use super::flags::as_in_buildx;
use crate::engine::builder::{Builder, Node, SavedBuilders, Scope, driver};
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::units;

pub const EXAMPLES: &str = "Examples:
  vbake builder create --name ci --use
  vbake builder ls
  vbake builder rm ci";

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Save a builder, or add a node to one, and print its name
    Create(create::Args),
    /// Build with a builder from now on
    Use(Use),
    /// List the builders and their nodes
    Ls(list::Args),
    /// Show a builder, and perhaps start it
    Inspect(inspect::Args),
    /// Stop a builder's containers
    Stop(Stop),
    /// Remove builders, with the containers that were made for them
    Rm(remove::Args),
    /// Show what a builder's layer cache holds
    Du(cache::Usage),
    /// Remove layers from a builder's cache
    Prune(cache::Prune),
}

#[derive(clap::Args)]
#[group(skip)]
struct Flag {
    /// The builder [default: the one in use] [env: BUILDX_BUILDER]
    #[arg(long, value_name = "NAME")]
    builder: Option<String>,
}

#[derive(clap::Args)]
#[group(skip)]
struct Named {
    /// The builder, in place of `--builder`
    name: Option<String>,
    #[command(flatten)]
    flag: Flag,
}

#[derive(clap::Args)]
#[group(skip)]
struct Timeout {
    /// How long to wait for a builder's status; `0` is for ever
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_timeout)]
    timeout: Duration,
}

#[derive(clap::Args)]
#[command(mut_args(as_in_buildx), after_help = "Example:\n  vbake use ci")]
pub struct Use {
    #[command(flatten)]
    named: Named,
    /// Also in other Docker contexts
    #[arg(long)]
    global: bool,
    /// Whenever this Docker context is in use
    #[arg(long)]
    default: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  vbake stop ci")]
pub struct Stop {
    #[command(flatten)]
    named: Named,
}

/// The saved builders, and that of the engine which Docker would use.
struct Builders<'a> {
    engine: Endpoint,
    saved: SavedBuilders,
    environment: &'a Environment,
}

pub fn run(command: Command, layout: Layout, environment: &Environment) -> Result<ExitCode> {
    super::block_on(async {
        let (engine, saved) =
            (Endpoint::resolve(None, environment)?, SavedBuilders::new(environment));
        let builders = Builders { engine, saved, environment };
        match command {
            Command::Create(args) => args.run(&builders).await?,
            Command::Use(args) => args.run(&builders)?,
            Command::Ls(args) => args.run(layout, &builders).await?,
            Command::Inspect(args) => args.run(&builders).await?,
            Command::Stop(args) => {
                try_join_all(builders.builder(args.named.get())?.nodes.iter().map(Node::stop))
                    .await?;
            }
            Command::Rm(args) => args.run(&builders).await?,
            Command::Du(args) => args.run(&builders).await?,
            Command::Prune(args) => args.run(&builders).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Command {
    /// Whether it concerns a builder whose driver only buildx has.
    pub fn needs_other_driver(&self, environment: &Environment) -> bool {
        let needs = |name: Option<&str>| Builder::needs_other_driver(name, environment);
        let any = |names: &[String]| names.iter().any(|name| needs(Some(name)));
        match self {
            Self::Create(args) => {
                args.driver.as_deref().is_some_and(|name| !driver::ALL.contains(&name))
                    || any(args.name.as_slice())
            }
            Self::Use(_) => false,
            Self::Ls(_) => any(&SavedBuilders::new(environment).names()),
            Self::Inspect(inspect::Args { named, .. }) | Self::Stop(Stop { named }) => {
                needs(named.get())
            }
            Self::Rm(args) if !args.names.is_empty() => any(&args.names),
            Self::Rm(remove::Args { flag, .. })
            | Self::Du(cache::Usage { flag, .. })
            | Self::Prune(cache::Prune { flag, .. }) => needs(flag.builder.as_deref()),
        }
    }
}

impl Named {
    fn get(&self) -> Option<&str> {
        self.name.as_deref().or(self.flag.builder.as_deref())
    }
}

impl Use {
    fn run(&self, builders: &Builders) -> Result<()> {
        let Builders { engine, saved, environment } = builders;
        let name = self.named.get().or(environment.non_empty("BUILDX_BUILDER"));
        let name = name.ok_or_else(|| Problem::invalid("name the builder to use"))?;
        let _lock = saved.lock()?;
        if let Some(builder) = saved.find(name)? {
            let scope = Scope { is_global: self.global, is_default: self.default };
            saved.choose(&builder.name, engine, scope)
        } else if name == engine.context() {
            saved.choose("", engine, Scope::default())
        } else if Endpoint::contexts(environment).iter().any(|context| context == name) {
            let problem = Problem::invalid(format!("`{name}` is another Docker context's builder"));
            Err(problem.hint(format!("run `docker context use {name}`")).into())
        } else {
            Err(saved.missing(name).into())
        }
    }
}

impl Builders<'_> {
    fn builder(&self, name: Option<&str>) -> Result<Builder> {
        Builder::resolve(name, &self.engine, self.environment)
    }
}

fn parse_timeout(text: &str) -> Result<Duration, Problem> {
    let timeout = if text == "0" { Duration::ZERO } else { units::parse_duration(text)? };
    Ok(if timeout.is_zero() { Duration::MAX } else { timeout })
}

impl Timeout {
    /// Starts the builder's daemons. A remote one that is still starting is waited for.
    async fn bootstrap(&self, builder: &Builder) -> Result<()> {
        let start = async |node: &Node| {
            let began = std::time::Instant::now();
            loop {
                match node.bootstrap().await {
                    Err(_)
                        if builder.driver == driver::REMOTE && began.elapsed() < self.timeout =>
                    {
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        try_join_all(builder.nodes.iter().map(start)).await.map(drop)
    }
}
