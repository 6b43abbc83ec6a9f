//! The hosts of a run: their sizes, the images that they hold, and which have been lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;

use super::once::Once;
use super::runner::Run;
use crate::digest::Digest;
use crate::engine::connect;
use crate::engine::docker::DockerHost;
use crate::engine::endpoint::Endpoint;
use crate::engine::host::{Capacity, Host, Image, same_platform, silence, within};
use crate::environment::Environment;
use crate::error::{Fault, Problem};
use crate::event::Event;
use crate::schedule::Resources;
use crate::store::Store;

pub struct Fleet {
    hosts: Vec<Arc<dyn Host>>,
    engine: DockerHost,
    lost: Vec<AtomicBool>,
    deadline: Duration,
    capacities: Once<(), Arc<[Option<Capacity>]>>,
    found: Once<(usize, String, Option<String>), Option<Image>>,
    pulled: Once<(String, Option<String>), Image>,
    placed: Once<(usize, Digest), Image>,
}

impl Fleet {
    /// The hosts at `addresses`, or with none the engine that Docker would use.
    pub fn new(addresses: &[String], environment: &Environment) -> Result<Self> {
        let (hosts, deadline) =
            (connect::hosts(addresses, environment)?, connect::deadline(environment)?);
        let engine = match hosts.iter().find_map(|host| host.docker()) {
            Some(first) => first.clone(),
            None => DockerHost::new(Endpoint::resolve(None, environment)?, environment, deadline),
        };
        let lost = hosts.iter().map(|_| AtomicBool::new(false)).collect();
        let (capacities, found, pulled, placed) = Default::default();
        Ok(Self { hosts, engine, lost, deadline, capacities, found, pulled, placed })
    }

    /// Where images are built: the first Docker host, or beside clusters alone Docker's own.
    pub fn engine(&self) -> &DockerHost {
        &self.engine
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
    pub async fn open(&self, run: &Run) -> Result<Arc<[Option<Capacity>]>, Problem> {
        let asking = async {
            let asked =
                self.hosts.iter().map(|host| within(self.deadline, host.name(), host.capacity()));
            let answers = join_all(asked).await;
            let none_answers = answers.iter().all(Result::is_err);
            let mut capacities = Vec::new();
            for (host, answer) in answers.into_iter().enumerate() {
                if let Err(error) = &answer {
                    self.lost[host].store(true, Ordering::Relaxed);
                    if none_answers {
                        return Err(Problem::flatten(error).into());
                    }
                    run.events.send(Event::Warning(Problem::flatten(error)));
                }
                capacities.push(answer.ok());
            }
            let size = |capacity: &Capacity| Resources::new(capacity.cpus, capacity.memory);
            run.slots.set_hosts(capacities.iter().map(|capacity| capacity.as_ref().map(size)));
            Ok(capacities.into())
        };
        self.capacities.get((), asking).await
    }

    /// The hosts that run `platform` natively, or else all, which may be able to emulate it.
    pub async fn fit_for(&self, run: &Run, platform: &str) -> Result<Vec<usize>> {
        let capacities = self.open(run).await?;
        let is_native = |&host: &usize| {
            let mut native = capacities[host].iter().flat_map(|capacity| &capacity.platforms);
            native.any(|native| same_platform(native, platform))
        };
        let native: Vec<usize> = self.live().filter(is_native).collect();
        Ok(if native.is_empty() { self.live().collect() } else { native })
    }

    /// Does `work` on a host, unless the host falls silent first.
    pub async fn watched<T>(
        &self,
        host: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            silent = silence(&*self.hosts[host], self.deadline) => {
                self.lost[host].store(true, Ordering::Relaxed);
                Err(silent)
            }
        }
    }

    /// After work on `host` was cut off: whether the host is gone, in which case it gets no more.
    pub async fn is_lost(&self, run: &Run, host: usize) -> bool {
        let (name, ping) = (self.hosts[host].name(), self.hosts[host].ping());
        let is_lost = self.lost[host].load(Ordering::Relaxed)
            || within(self.deadline, name, ping).await.is_err();
        if is_lost {
            self.lost[host].store(true, Ordering::Relaxed);
            run.slots.lose(host);
        }
        is_lost
    }

    /// The image as the first host that has it knows it. That settles what the name means.
    pub async fn find_image(
        &self,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Option<Image>> {
        let mut out_of_reach = Vec::new();
        for host in 0..self.hosts.len() {
            match self.find_on(host, reference, platform).await {
                Ok(Some(image)) => return Ok(Some(image)),
                Ok(None) => {}
                Err(problem) if problem.fault == Fault::Unreachable => out_of_reach.push(problem),
                Err(problem) => return Err(problem.into()),
            }
        }
        match out_of_reach.len() == self.hosts.len() {
            true => Err(out_of_reach.swap_remove(0).into()),
            false => Ok(None),
        }
    }

    pub async fn pull_image(
        &self,
        run: &Run,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Image, Problem> {
        let pulling = async {
            let hosts = self.fit_for(run, platform.unwrap_or_default()).await?;
            let host = hosts.first().copied().unwrap_or_default();
            self.watched(host, self.hosts[host].pull_image(reference, platform)).await
        };
        self.pulled.get((reference.into(), platform.map(Into::into)), pulling).await
    }

    /// Those of `hosts` that hold `image` already.
    pub async fn holding(&self, hosts: &[usize], image: &Image) -> Vec<usize> {
        let held = join_all(hosts.iter().map(|&host| self.held_by(host, image))).await;
        hosts.iter().zip(held).filter_map(|(&host, held)| held.and(Some(host))).collect()
    }

    /// Makes sure that `host` holds `image`, and gives it as that host knows it.
    pub async fn place_image(&self, host: usize, image: &Image) -> Result<Image, Problem> {
        let placing = async {
            let engine = &self.hosts[host];
            let is_same = |found: &Image| found.content == image.content;
            for name in [&image.pinned, &image.name] {
                if let Some(found) = engine.find_image(name, None).await?.filter(is_same) {
                    return Ok(Image { name: image.name.clone(), ..found });
                }
            }
            let pulled = engine.pull_image(&image.name, Some(&image.content.platform)).await?;
            let differs = || {
                Problem::failed(format!("`{}` is another image on {}", image.name, engine.name()))
            };
            Ok(Some(pulled).filter(is_same).ok_or_else(differs)?)
        };
        self.placed.get((host, image.content.digest()), placing).await
    }

    /// Starts removing the containers of dead runs, and says how many there are.
    pub async fn sweep(&self, store: &Store) -> usize {
        let Ok(identity) = store.identity() else { return 0 };
        let is_live = |run: &str| store.run_is_live(run);
        let sweeps = self
            .hosts
            .iter()
            .map(|host| within(self.deadline, host.name(), host.sweep(&identity, &is_live)));
        // A host that is out of reach is reported by the step that needs it.
        join_all(sweeps).await.into_iter().flatten().sum()
    }

    /// Waits for this run's containers to go, on each host that still answers.
    pub async fn settle(&self) {
        let settled = |host: usize| {
            self.watched(host, async move {
                self.hosts[host].settle().await;
                Ok(())
            })
        };
        join_all(self.live().map(settled)).await;
    }

    async fn held_by(&self, host: usize, image: &Image) -> Option<Image> {
        let found = self.find_on(host, &image.name, None).await.ok()?;
        found.filter(|found| found.content == image.content)
    }

    async fn find_on(
        &self,
        host: usize,
        reference: &str,
        platform: Option<&str>,
    ) -> Result<Option<Image>, Problem> {
        let engine = &self.hosts[host];
        let finding = within(self.deadline, engine.name(), engine.find_image(reference, platform));
        self.found.get((host, reference.into(), platform.map(Into::into)), finding).await
    }
}
