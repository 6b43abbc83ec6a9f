//! `vbake builder create`: a new builder, or another node for one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::{Builders, Timeout};
use crate::bakefile::csv_pairs;
use crate::cli::flags::as_in_buildx;
use crate::engine::builder::{
    Builder, SavedBuilder, SavedBuilders, SavedNode, Scope, driver, read_config_files,
};
use crate::engine::endpoint::Endpoint;
use crate::error::Problem;
use crate::registry::Platform;
use crate::ui;

#[derive(clap::Args)]
#[command(
    mut_args(as_in_buildx),
    after_help = "Examples:
  vbake builder create --name ci --driver-opt network=host --use
  vbake builder create --name farm --driver remote --platform linux/amd64 tcp://x86:1234
  vbake builder create --name farm --append --platform linux/arm64 tcp://arm:1234"
)]
pub struct Args {
    /// A Docker context or engine, or for `remote` the address of a buildkitd
    endpoint: Option<String>,
    /// The builder's name
    #[arg(long)]
    pub(super) name: Option<String>,
    /// How BuildKit is run: `docker-container` or `remote` [default: docker-container]
    #[arg(long)]
    pub(super) driver: Option<String>,
    /// An option of the driver, such as `image=`, `network=` or `cacert=`
    #[arg(long, value_name = "KEY=VALUE")]
    driver_opt: Vec<String>,
    /// The node's name; an existing node is replaced
    #[arg(long)]
    node: Option<String>,
    /// Add a node to the builder
    #[arg(long, requires = "name")]
    append: bool,
    /// Take a node out of the builder
    #[arg(long, requires_all = ["name", "node"], conflicts_with = "append")]
    leave: bool,
    /// The platforms that go to this node
    #[arg(long, value_delimiter = ',')]
    platform: Vec<Platform>,
    /// Flags for buildkitd
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    buildkitd_flags: Option<String>,
    /// A buildkitd.toml
    #[arg(long, alias = "config", value_name = "FILE")]
    buildkitd_config: Option<PathBuf>,
    /// Start it now, and not with the first build
    #[arg(long)]
    bootstrap: bool,
    /// Build with it from now on
    #[arg(long = "use")]
    choose: bool,
    #[command(flatten)]
    timeout: Timeout,
}

impl Args {
    pub(super) async fn run(&self, builders: &Builders<'_>) -> Result<()> {
        if let (true, Some(name), Some(node)) = (self.leave, &self.name, &self.node) {
            return remove_node(&builders.saved, name, node);
        }
        let builder = self.save(builders)?;
        if self.bootstrap {
            self.timeout.bootstrap(&builder).await?;
        }
        ui::print(format!("{}\n", builder.name))
    }

    fn save(&self, builders: &Builders) -> Result<Builder> {
        let Builders { engine, saved, environment } = builders;
        let _lock = saved.lock()?;
        let unnamed = || format!("vbake-{:08x}", fastrand::u32(..));
        let name = SavedBuilder::checked_name(&self.name.clone().unwrap_or_else(unnamed))?;
        let is_taken = || {
            Problem::invalid(format!("there is already a builder named `{name}`"))
                .hint("choose another name, add a node with --append, or replace one with --node")
        };
        let address = self.endpoint.as_deref().or(environment.non_empty("BUILDKIT_HOST"));
        let mut builder = match saved.find(&name)? {
            Some(found) => found,
            None if Endpoint::contexts(environment).contains(&name) => {
                return Err(is_taken().into());
            }
            None if self.append => return Err(saved.missing(&name).into()),
            None => {
                let is_remote = self.endpoint.is_none() && address.is_some();
                let default = if is_remote { driver::REMOTE } else { driver::CONTAINER };
                SavedBuilder::new(&name, self.driver.as_deref().unwrap_or(default), Vec::new())
            }
        };
        if self.driver.as_ref().is_some_and(|driver| *driver != builder.driver) {
            let message = format!("`{name}` has the driver `{}`", builder.driver);
            return Err(Problem::invalid(message).hint("all its nodes must have that one").into());
        }
        let mut node = self.node(&builder)?;
        if builder.driver == driver::REMOTE {
            node.endpoint = self.remote_address(address)?.to_owned();
        } else {
            node.endpoint = self.endpoint.as_deref().unwrap_or(engine.handle()).to_owned();
            (node.flags, node.files) = (self.daemon_flags(&node)?, self.daemon_files(saved)?);
        }
        match builder.nodes.iter().position(|known| known.name == node.name) {
            Some(position) => builder.nodes[position] = node,
            None if self.append || builder.nodes.is_empty() => builder.nodes.push(node),
            None => return Err(is_taken().into()),
        }
        let checked = Builder::of_saved(&builder, environment)?;
        saved.save(&builder)?;
        if self.choose {
            saved.choose(&name, engine, Scope::default())?;
        }
        Ok(checked)
    }

    fn node(&self, builder: &SavedBuilder) -> Result<SavedNode, Problem> {
        let mut numbered = (0..).map(|number| format!("{}{number}", builder.name));
        let unused = numbered.find(|name| builder.nodes.iter().all(|node| node.name != *name));
        let name = SavedBuilder::checked_name(&self.node.clone().or(unused).unwrap_or_default())?;
        let mut options = BTreeMap::new();
        for record in &self.driver_opt {
            options.extend(csv_pairs(record)?);
        }
        Ok(SavedNode { name, platforms: self.platform.clone(), options, ..SavedNode::default() })
    }

    fn remote_address<'a>(&self, address: Option<&'a str>) -> Result<&'a str, Problem> {
        if self.buildkitd_flags.is_some() || self.buildkitd_config.is_some() {
            return Err(Problem::invalid("a remote buildkitd cannot be given flags or a file"));
        }
        address.ok_or_else(|| {
            Problem::invalid("the remote driver needs an address").hint("add `tcp://HOST:1234`")
        })
    }

    fn daemon_flags(&self, node: &SavedNode) -> Result<Vec<String>, Problem> {
        const ALLOW: &str = "--allow-insecure-entitlement";
        let flags = shlex::split(self.buildkitd_flags.as_deref().unwrap_or_default());
        let mut flags = flags.ok_or(Problem::invalid("--buildkitd-flags has an unclosed quote"))?;
        // The host's network is only the container's here, or was chosen for it, and a build must
        // still ask for it.
        let has = |text: &str| flags.iter().any(|flag| flag.contains(text));
        let is_on_host = node.options.get("network").is_some_and(|network| network == "host");
        if !has(ALLOW) || is_on_host && !has("network.host") {
            flags.push(format!("{ALLOW}=network.host"));
        }
        Ok(flags)
    }

    fn daemon_files(&self, saved: &SavedBuilders) -> Result<BTreeMap<String, String>> {
        let config = self.buildkitd_config.clone().or_else(|| saved.default_config());
        Ok(config.as_deref().map(read_config_files).transpose()?.unwrap_or_default())
    }
}

fn remove_node(saved: &SavedBuilders, name: &str, node: &str) -> Result<()> {
    let _lock = saved.lock()?;
    let mut builder = saved.find(name)?.ok_or_else(|| saved.missing(name))?;
    let Some(position) = builder.nodes.iter().position(|known| known.name == node) else {
        let problem = Problem::invalid(format!("`{name}` has no node `{node}`"));
        return Err(problem.suggest(node, builder.nodes.iter().map(|it| &*it.name)).into());
    };
    if builder.nodes.len() == 1 {
        let problem = Problem::invalid(format!("`{node}` is the only node of `{name}`"));
        return Err(problem.hint(format!("remove the builder with `vbake rm {name}`")).into());
    }
    builder.nodes.remove(position);
    saved.save(&builder)
}
