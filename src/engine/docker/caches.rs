//! Gives a cache volume to one run at a time.
//!
//! Beside another run, `make` would take that run's new object for the work of its own source. The
//! engine knows who has a volume, whichever machine or store the run belongs to.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use bollard::query_parameters::ListContainersOptions;

use super::container::DockerContainer;
use super::{DockerHost, owned};
use crate::engine::host::{ContainerSpec, Creator, Image};

const POLL: Duration = Duration::from_millis(300);

/// Starts a container once no other run has any of its caches.
pub(super) async fn start_when_caches_are_free(
    host: &DockerHost,
    image: &Image,
    spec: &ContainerSpec,
) -> Result<DockerContainer> {
    let mut started: Option<DockerContainer> = None;
    loop {
        let others = other_runs(host, spec).await?;
        match started.take() {
            None if others.is_empty() => {
                let starting = owned::start(host.clone(), image.clone(), spec.clone());
                started = Some(host.uncancelled(starting).await?);
                continue;
            }
            Some(container) if others.is_empty() => return Ok(container),
            // Both started at once. The run with the lower id waits, and the other gives way.
            both => started = both.filter(|_| others.iter().all(|run| *run > spec.creator.run)),
        }
        spec.report_wait("another run is using its `caches`");
        tokio::time::sleep(POLL).await;
    }
}

async fn other_runs(host: &DockerHost, spec: &ContainerSpec) -> Result<Vec<String>> {
    if spec.caches.is_empty() {
        return Ok(Vec::new());
    }
    let volumes = spec.caches.iter().map(|cache| cache.name.clone()).collect();
    let filters = Some(HashMap::from([("volume".to_owned(), volumes)]));
    let options = ListContainersOptions { filters, ..Default::default() };
    let running = host.call(host.docker.list_containers(Some(options))).await?;
    let runs = running.into_iter().filter_map(|other| other.labels?.remove(Creator::RUN_LABEL));
    Ok(runs.filter(|run| *run != spec.creator.run).collect())
}
