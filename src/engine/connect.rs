//! From the addresses that the user gave to hosts. Nothing is dialled yet.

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

/// The hosts at `addresses`, each once, or with none the engine that Docker would use.
pub fn hosts(addresses: &[String], environment: &Environment) -> Result<Vec<Arc<dyn Host>>> {
    let named = addresses.iter().map(|address| Some(address.as_str()));
    let mut hosts: Vec<Arc<dyn Host>> = Vec::new();
    for address in named.chain(addresses.is_empty().then_some(None)) {
        let deadline = deadline(environment)?;
        let host: Arc<dyn Host> = match address.filter(|it| it.starts_with(kubernetes::SCHEME)) {
            Some(address) => Arc::new(Cluster::new(address, environment, deadline)?),
            None => Arc::new(DockerHost::new(
                Endpoint::resolve(address, environment)?,
                environment,
                deadline,
            )),
        };
        if hosts.iter().all(|known| known.name() != host.name()) {
            hosts.push(host);
        }
    }
    Ok(hosts)
}
