//! From the addresses that the user gave to hosts. Nothing is dialled yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::docker::DockerHost;
use super::endpoint::Endpoint;
use super::host::Host;
use super::kubernetes::{self, Cluster};
use crate::environment::Environment;
use crate::units;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);

/// How long an engine may be silent before it counts as lost.
pub fn deadline(environment: &Environment) -> Result<Duration> {
    let given = environment.non_empty("VBAKE_ENGINE_TIMEOUT").map(units::parse_duration);
    Ok(given.transpose().context("in VBAKE_ENGINE_TIMEOUT")?.unwrap_or(DEFAULT_DEADLINE))
}

/// The hosts that the user named, each once.
#[derive(Default)]
pub struct Hosts {
    pub all: Vec<Arc<dyn Host>>,
    /// The Docker engines among them, by their positions in `all`.
    pub engines: BTreeMap<usize, DockerHost>,
}

/// The hosts at `addresses`, or with none the engine that Docker would use.
pub fn hosts(addresses: &[String], environment: &Environment) -> Result<Hosts> {
    let deadline = deadline(environment)?;
    let default = addresses.is_empty().then_some(None);
    let mut hosts = Hosts::default();
    for address in addresses.iter().map(|address| Some(address.as_str())).chain(default) {
        if let Some(address) = address.filter(|address| address.starts_with(kubernetes::SCHEME)) {
            hosts.add(Cluster::new(address, environment, deadline)?);
            continue;
        }
        let endpoint = Endpoint::resolve(address, environment)?;
        let engine = DockerHost::new(endpoint, environment, deadline);
        if let Some(position) = hosts.add(engine.clone()) {
            hosts.engines.insert(position, engine);
        }
    }
    Ok(hosts)
}

impl Hosts {
    /// Gives the host's position, unless it is there already.
    fn add(&mut self, host: impl Host + 'static) -> Option<usize> {
        if self.all.iter().any(|known| known.name() == host.name()) {
            return None;
        }
        self.all.push(Arc::new(host));
        Some(self.all.len() - 1)
    }
}
