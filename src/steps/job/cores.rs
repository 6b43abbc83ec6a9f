//! Follows a running script's memory, and gives it the cores that other steps leave idle.
//!
//! `make` and `ninja` fix their number of jobs as they start. So a job that may grow is told to
//! start one for each core of the host, and the compile cache's wrapper holds all but its share back.

use std::convert::Infallible;
use std::time::Duration;

use crate::engine::host::Container;
use crate::steps::compile_cache::CompileCache;
use crate::steps::container::{CORE_VARIABLES, GrowableShare, RunningContainer};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// The samples so far may all be from before the compilers started.
const LEAST_MEMORY_PER_CORE: u64 = 1 << 30;

pub(super) struct CoreMonitor<'a> {
    container: &'a dyn Container,
    cache: &'a CompileCache<'a>,
    /// None if the job keeps the cores that it started with.
    growable: Option<&'a GrowableShare>,
    /// The most memory that was seen, scaled down to the share that the job started with.
    pub peak_memory: u64,
}

impl<'a> CoreMonitor<'a> {
    pub(super) async fn new(running: &'a RunningContainer, cache: &'a CompileCache<'a>) -> Self {
        let growable = match &running.growable {
            Some(share) if cache.set_slots(share.cores).await => Some(share),
            _ => None,
        };
        Self { container: &*running.container, cache, growable, peak_memory: 0 }
    }

    /// How many compile jobs the script starts, if that is more than its share.
    pub(super) fn widened_jobs(&self) -> Option<usize> {
        self.growable.map(|share| share.host_cores)
    }

    pub(super) fn variables(&self) -> Vec<(String, String)> {
        let set = |jobs: usize| CORE_VARIABLES.map(|name| (name.into(), jobs.to_string()));
        self.widened_jobs().into_iter().flat_map(set).collect()
    }

    pub(super) async fn run(&mut self, step: &str) -> Infallible {
        let first = self.growable.map_or(1, |share| share.cores);
        let mut cores = first;
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            let Some(memory) = self.container.memory_in_use().await else { continue };
            self.peak_memory = self.peak_memory.max(memory * first as u64 / cores as u64);

            let Some(share) = self.growable else { continue };
            let expected = self.peak_memory.max(share.expected_memory);
            let per_core = (expected / first as u64).max(LEAST_MEMORY_PER_CORE);
            let wanted = share.reservation.rebalance(per_core).unwrap_or(cores);
            if wanted != cores && self.cache.set_slots(wanted).await {
                tracing::debug!(step, "cores: {wanted}, after {cores}");
                cores = wanted;
            }
            if cores == first && wanted == first {
                share.reservation.return_loan();
            }
        }
    }
}
