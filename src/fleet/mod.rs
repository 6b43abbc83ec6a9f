//! The hosts of a run: their sizes, what they can run, and which have been lost.
//!
//! It tells the scheduler's slots of each, and knows nothing of the work that runs there.

mod images;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;

use self::images::Images;
use crate::engine::connect::{self, Hosts};
use crate::engine::docker::{DockerHost, Existing};
use crate::engine::endpoint::Endpoint;
use crate::engine::host::{
    Capacity, ContainerSpec, Host, same_platform, until_unresponsive, within,
};
use crate::environment::Environment;
use crate::error::Problem;
use crate::event::{Event, Events};
use crate::once::Once;
use crate::schedule::{Budget, Resources, Slots};
use crate::store::Store;

/// Not under `TMPDIR` or a home, as all users' processes must find the same one.
const BUDGET_FOLDER: &str = "/tmp/vbake-budget";

pub struct Fleet {
    hosts: Vec<Arc<dyn Host>>,
    /// The Docker engines among the hosts, by position.
    engines: BTreeMap<usize, DockerHost>,
    engine: DockerHost,
    slots: Arc<Slots>,
    events: Events,
    /// Where the engines are shared with other processes, if they are.
    budget_folder: Option<PathBuf>,
    lost: Vec<AtomicBool>,
    deadline: Duration,
    capacities: Once<(), Arc<[Option<Capacity>]>>,
    images: Images,
}

impl Fleet {
    pub fn new(
        hosts: Hosts,
        environment: &Environment,
        slots: Arc<Slots>,
        events: Events,
    ) -> Result<Self> {
        let (Hosts { all: hosts, engines }, deadline) = (hosts, connect::deadline(environment)?);
        let engine = match engines.values().next() {
            Some(first) => first.clone(),
            None => DockerHost::new(Endpoint::resolve(None, environment)?, environment, deadline),
        };
        let lost = hosts.iter().map(|_| AtomicBool::new(false)).collect();
        let (capacities, images) = Default::default();
        let folder = environment.non_empty("VBAKE_BUDGET_DIR").unwrap_or(BUDGET_FOLDER);
        let budget_folder = Some(environment.working_dir().join(folder));
        Ok(Self {
            hosts,
            engines,
            engine,
            slots,
            events,
            budget_folder,
            lost,
            deadline,
            capacities,
            images,
        })
    }

    /// Takes no share of the engines from other processes, and waits for none.
    pub fn for_dry_run(self) -> Self {
        Self { budget_folder: None, ..self }
    }

    pub fn has_docker_host(&self) -> bool {
        !self.engines.is_empty()
    }

    /// The user's container of this name on the first engine that has one, and that host's position.
    pub async fn find_container(&self, name: &str) -> Result<Option<(usize, Existing)>> {
        for (&position, engine) in &self.engines {
            let found = within(self.deadline, engine.name(), engine.find_container(name)).await?;
            if let Some(existing) = found {
                return Ok(Some((position, existing)));
            }
        }
        Ok(None)
    }

    /// Where images are built: the first Docker host that is not lost, or beside clusters alone
    /// Docker's own.
    pub async fn engine(&self) -> &DockerHost {
        if self.engines.len() > 1 {
            // If none answers, the step that needs one reports it.
            let _ = self.capacities().await;
        }
        self.live().find_map(|host| self.engines.get(&host)).unwrap_or(&self.engine)
    }

    /// Whether a Docker host other than `host` is left.
    pub fn has_other_engine(&self, host: usize) -> bool {
        self.live().any(|other| other != host && self.engines.contains_key(&other))
    }

    pub fn hosts(&self) -> &[Arc<dyn Host>] {
        &self.hosts
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// The positions of the hosts that have not been lost.
    pub fn live(&self) -> impl Iterator<Item = usize> + Send {
        (0..self.hosts.len()).filter(|&host| !self.lost[host].load(Ordering::Relaxed))
    }

    /// Each host's size, or none for one that is out of reach. They are asked only once a step
    /// has real work, and it is an error if none answers.
    pub async fn capacities(&self) -> Result<Arc<[Option<Capacity>]>, Problem> {
        let asking = async {
            let asked =
                self.hosts.iter().map(|host| within(self.deadline, host.name(), host.capacity()));
            let answers = join_all(asked).await;
            let none_answers = answers.iter().all(Result::is_err);
            let mut capacities = Vec::new();
            for (host, answer) in answers.into_iter().enumerate() {
                if let Err(error) = &answer {
                    self.mark_lost(host);
                    if none_answers {
                        return Err(Problem::flatten(error).into());
                    }
                    self.events.send(Event::Warning(Problem::flatten(error)));
                }
                capacities.push(answer.ok());
            }
            let size = |capacity: &Capacity| Resources::new(capacity.cpus, capacity.memory);
            self.slots.set_hosts(capacities.iter().map(|capacity| capacity.as_ref().map(size)));
            if let Some(folder) = &self.budget_folder {
                self.join_budget(folder, &capacities);
            }
            Ok(capacities.into())
        };
        self.capacities.get((), asking).await
    }

    /// The hosts that run `platform` natively, or else all, which may be able to emulate it.
    pub async fn fit_for(&self, platform: &str) -> Result<Vec<usize>> {
        let capacities = self.capacities().await?;
        let is_native = |&host: &usize| {
            let mut native = capacities[host].iter().flat_map(|capacity| &capacity.platforms);
            native.any(|native| same_platform(native, platform))
        };
        let native: Vec<usize> = self.live().filter(is_native).collect();
        Ok(if native.is_empty() { self.live().collect() } else { native })
    }

    /// The attribute at fault and why, if no host at all can give a job `spec`.
    pub fn refusal(&self, spec: &ContainerSpec) -> Option<(&'static str, Problem)> {
        let refusals: Option<Vec<_>> = self.hosts.iter().map(|host| host.lacks(spec)).collect();
        refusals?.into_iter().next()
    }

    /// Does `work` on a host, unless the host stops answering first.
    pub async fn while_responsive<T>(
        &self,
        host: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            error = until_unresponsive(&*self.hosts[host], self.deadline) => {
                self.mark_lost(host);
                Err(error)
            }
        }
    }

    /// After work on `host` was cut off: whether the host is gone, in which case it gets no more.
    pub async fn is_lost(&self, host: usize) -> bool {
        let (name, ping) = (self.hosts[host].name(), self.hosts[host].ping());
        let is_lost = self.lost[host].load(Ordering::Relaxed)
            || within(self.deadline, name, ping).await.is_err();
        if is_lost {
            self.mark_lost(host);
            self.slots.lose(host);
        }
        is_lost
    }

    /// Starts removing the containers of dead runs, and says how many there are.
    pub async fn remove_abandoned(&self, store: &Store) -> usize {
        let Ok(identity) = store.identity() else { return 0 };
        let is_live = |run: &str| store.run_is_live(run);
        let removals = self.hosts.iter().map(|host| {
            within(self.deadline, host.name(), host.remove_abandoned(&identity, &is_live))
        });
        // A host that is out of reach is reported by the step that needs it.
        join_all(removals).await.into_iter().flatten().sum()
    }

    /// Waits for this run's containers to go, on each host that still answers.
    pub async fn finish_cleanup(&self) {
        let finished = |host: usize| {
            self.while_responsive(host, async move {
                self.hosts[host].finish_cleanup().await;
                Ok(())
            })
        };
        join_all(self.live().map(finished)).await;
    }

    fn mark_lost(&self, host: usize) {
        self.lost[host].store(true, Ordering::Relaxed);
    }

    /// Shares the engines with the machine's other vbake processes.
    fn join_budget(&self, folder: &Path, capacities: &[Option<Capacity>]) {
        let engines: Vec<_> =
            capacities.iter().map(|host| host.as_ref()?.engine.as_deref()).collect();
        if engines.iter().all(Option::is_none) {
            return;
        }
        let events = self.events.clone();
        match Budget::join(folder, &engines) {
            Ok(budget) => self.slots.share(budget, move || {
                events
                    .send(Event::Notice("waiting for room that another vbake process has".into()));
            }),
            Err(cause) => events.send(Event::Warning(
                Problem::failed(format!(
                    "cannot share the engine with other vbake processes: {cause}"
                ))
                .hint("set VBAKE_BUDGET_DIR to a folder that all of them can write to"),
            )),
        }
    }
}
