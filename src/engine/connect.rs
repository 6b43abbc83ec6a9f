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
    let deadline = deadline(environment)?;
    if addresses.is_empty() {
        return Ok(vec![host(None, environment, deadline)?]);
    }
    let mut hosts: Vec<Arc<dyn Host>> = Vec::new();
    for address in addresses {
        let host = host(Some(address), environment, deadline)?;
        if hosts.iter().all(|known| known.name() != host.name()) {
            hosts.push(host);
        }
    }
    Ok(hosts)
}

fn host(
    address: Option<&str>,
    environment: &Environment,
    deadline: Duration,
) -> Result<Arc<dyn Host>> {
    if let Some(address) = address.filter(|address| address.starts_with(kubernetes::SCHEME)) {
        return Ok(Arc::new(Cluster::new(address, environment, deadline)?));
    }
    let endpoint = Endpoint::resolve(address, environment)?;
    Ok(Arc::new(DockerHost::new(endpoint, environment, deadline)))
}
