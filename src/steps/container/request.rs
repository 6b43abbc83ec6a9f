//! What container a step needs, and getting one even as hosts come and go.

use std::sync::Arc;

use anyhow::Result;

use crate::engine::docker::Existing;
use crate::engine::host::{Capacity, Container, ContainerSpec, Creator, Image};
use crate::error::{Fault, Problem};
use crate::fleet::Fleet;
use crate::schedule::{Demand, Reservation, Resources};
use crate::steps::step::Step;
use crate::steps::target::LazyImage;
use crate::units;

/// How often work that was cut off starts again on a host that still answers.
const RESTARTS: u32 = 2;
pub const CORE_VARIABLES: [&str; 2] = ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"];

#[derive(Clone)]
pub enum ContainerSource {
    Image(Image),
    /// The user's own container, on the host at this position.
    Existing(usize, Existing),
}

#[derive(Clone)]
pub struct ContainerRequest {
    pub source: ContainerSource,
    /// Set if the image of `source` is only recorded, and has yet to be built.
    pub lazy_image: Option<Arc<LazyImage>>,
    pub spec: ContainerSpec,
    pub declared: Resources,
    /// The memory that it took last time.
    pub expected_memory: u64,
    /// A ceiling on its share of the cores, for when more would not fit its memory.
    pub most_cores: Option<usize>,
}

/// A container to work in. Dropping it removes the container.
pub struct RunningContainer {
    pub container: Box<dyn Container>,
    /// What `MAX_JOBS` was set to, unless the job sets it itself.
    pub compile_jobs: Option<usize>,
    /// Set if it may use more cores as they fall idle.
    pub growable: Option<GrowableShare>,
}

pub struct GrowableShare {
    pub reservation: Arc<Reservation>,
    /// What it starts with.
    pub cores: usize,
    pub host_cores: usize,
    pub expected_memory: u64,
}

impl ContainerRequest {
    /// The same request, without the job's caches and working folder. What the compiler had to
    /// reserve says nothing of what a test takes.
    pub fn for_test(&self) -> Self {
        let workdir =
            matches!(self.source, ContainerSource::Image(_)).then(|| "/tmp/vbake-test".into());
        let spec = ContainerSpec { workdir, caches: Vec::new(), disk: None, ..self.spec.clone() };
        Self { spec, declared: Resources::default(), expected_memory: 0, ..self.clone() }
    }

    /// The same request, with an image that exists.
    pub async fn with_built_image(&self, step: &Step) -> Result<Self> {
        let Some(lazy_image) = &self.lazy_image else { return Ok(self.clone()) };
        Ok(Self {
            source: ContainerSource::Image(lazy_image.build(step).await?),
            lazy_image: None,
            ..self.clone()
        })
    }

    /// Waits for room, and does `work` in a fresh container. If the host is lost meanwhile, the
    /// work starts again on another.
    pub async fn with_container<T, F>(
        &self,
        step: &Step,
        work: impl Fn(RunningContainer) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let fleet = step.fleet();
        let request = self.with_built_image(step).await?;
        let mut restarts = 0;
        let mut last_error = None;
        loop {
            let demand = request.demand(fleet).await?;
            let has_hosts = !demand.hosts.is_empty();
            let reservation = if has_hosts { step.reserve(demand).await? } else { None };
            let placement = reservation.as_ref().map(|reservation| &reservation.placement);
            let Some((host, cores)) = placement.and_then(|it| Some((it.host?, it.cores))) else {
                return Err(match last_error {
                    Some(error) => error,
                    None => self.why_no_host(step).await?.into(),
                });
            };
            // A shell may stay open for hours, and would keep other processes waiting.
            let reservation = reservation.filter(|_| step.terminal().is_none()).map(Arc::new);
            let working =
                async { work(request.start(step, host, cores, reservation.clone()).await?).await };
            let error = match fleet.while_responsive(host, Box::pin(working)).await {
                Err(error) if Fault::of(&error) == Fault::Unreachable => error,
                outcome => return outcome,
            };
            restarts += u32::from(!fleet.is_lost(host).await);
            if restarts > RESTARTS || fleet.live().next().is_none() {
                return Err(error);
            }
            step.reporter.warn(Problem::failed(format!("starting again, because {error:#}")));
            last_error = Some(error);
        }
    }

    async fn demand(&self, fleet: &Fleet) -> Result<Demand> {
        let (hosts, preferred) = match &self.source {
            ContainerSource::Existing(host, _) => (vec![*host], Vec::new()),
            ContainerSource::Image(image) => {
                let mut hosts = fleet.fit_for(&image.content.platform).await?;
                hosts.retain(|&host| fleet.hosts()[host].lacks(&self.spec).is_none());
                let preferred =
                    if hosts.len() > 1 { fleet.holding(&hosts, image).await } else { Vec::new() };
                (hosts, preferred)
            }
        };
        let oversubscribable = preferred.iter().chain(&hosts).copied();
        let oversubscribable = oversubscribable
            .filter(|&host| fleet.hosts()[host].allows_oversubscription())
            .collect();
        let assumed = Resources::new(1.0, self.expected_memory);
        Ok(Demand {
            hosts,
            preferred,
            oversubscribable,
            declared: self.declared,
            assumed,
            default_limit: None,
        })
    }

    async fn start(
        &self,
        step: &Step,
        host: usize,
        share: usize,
        reservation: Option<Arc<Reservation>>,
    ) -> Result<RunningContainer> {
        let (fleet, store) = (step.fleet(), step.store());
        let engine = &fleet.hosts()[host];
        let usual = engine.usual_cores().filter(|_| self.declared.millicores == 0);
        let cores = self.most_cores.into_iter().chain(usual).fold(share, usize::min);
        let (mut spec, waiter) = (self.spec.clone(), step.clone());
        spec.on_wait = Some(Arc::new(move |why| waiter.reporter.activity(why)));
        spec.creator = Creator {
            store: store.identity()?,
            run: store.run_id().into(),
            step: step.name().into(),
        };
        if spec.cpus == 0.0 {
            spec.cpus = cores as f64;
        }
        let is_unset = |name: &&str| self.spec.env.iter().all(|(set, _)| set != name);
        let unset: Vec<&str> = CORE_VARIABLES.into_iter().filter(is_unset).collect();
        spec.env.extend(unset.iter().map(|&name| (name.into(), cores.to_string())));

        let host_cores = fleet.capacities().await?[host].as_ref().map_or(0, |it| it.cpus as usize);
        // A declared `memory` is a limit too, which more compilers would run into.
        let may_grow = self.declared == Resources::default()
            && self.most_cores.is_none()
            && unset == CORE_VARIABLES
            && engine.allows_oversubscription()
            && cores < host_cores;
        let growable = reservation.filter(|_| may_grow).map(|reservation| GrowableShare {
            reservation,
            cores,
            host_cores,
            expected_memory: self.expected_memory,
        });

        step.reporter.activity("starting its container");
        let container = match &self.source {
            ContainerSource::Image(image) => {
                engine.start(&fleet.place_image(host, image).await?, &spec).await?
            }
            ContainerSource::Existing(_, existing) => existing.enter(&spec).await?,
        };
        Ok(RunningContainer {
            container,
            growable,
            compile_jobs: unset.contains(&CORE_VARIABLES[0]).then_some(cores),
        })
    }

    async fn why_no_host(&self, step: &Step) -> Result<Problem> {
        let capacities = step.fleet().capacities().await?;
        Ok(match never_fits(&capacities, self.declared) {
            Some((attribute, problem)) => step.blame(attribute, problem),
            None => Problem::unreachable("every host that could run it has been lost")
                .hint("finished steps are kept, so run again once a host is back"),
        })
    }
}

/// The attribute at fault and why, if no host is as large as `declared`.
pub fn never_fits(
    capacities: &[Option<Capacity>],
    declared: Resources,
) -> Option<(&'static str, Problem)> {
    let cpus = declared.millicores as f64 / 1000.0;
    let roomy = capacities.iter().flatten().filter(|host| host.memory >= declared.memory);
    let (attribute, asked, largest) = match roomy.map(|host| host.cpus).reduce(f64::max) {
        Some(most) if most >= cpus => return None,
        Some(most) => ("cpus", format!("{cpus} cores"), most.to_string()),
        None => {
            let most = capacities.iter().flatten().map(|host| host.memory).max()?;
            ("memory", format!("{} of memory", units::size(declared.memory)), units::size(most))
        }
    };
    let problem = Problem::invalid(format!(
        "it can never fit: it asks for {asked}, and the largest host has {largest}"
    ));
    Some((attribute, problem.hint(format!("lower `{attribute}`, or add a larger `--host`"))))
}
