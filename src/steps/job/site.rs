//! From a job's attributes to the place where it runs.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::bakefile::{self, Body, Job, RunsIn};
use crate::digest::Digest;
use crate::engine::host::{
    CacheVolume, ContainerSpec, Device, HostFolder, Image, same_platform, within,
};
use crate::error::Problem;
use crate::plan::Intent;
use crate::schedule::Resources;
use crate::steps::runner::Run;
use crate::steps::step::Step;
use crate::steps::workplace::{Site, Workplace, never_fits};

pub(super) async fn workplace(step: &Step, job: &Job) -> Result<Workplace> {
    let site = match job.runs_in() {
        RunsIn::Image(image) => Site::Image(find_image(step, job, image).await?),
        RunsIn::Container(name) => find_container(step, name).await?,
    };
    let (history, memory) = (step.history(), job.memory);
    let throttle = history.throttle.filter(|throttle| throttle.memory == memory);
    let postponed = match job.runs_in() {
        RunsIn::Image(bakefile::Image::Target(name)) => {
            step.product(name).and_then(|it| it.postponed.clone())
        }
        _ => None,
    };
    Ok(Workplace {
        site,
        postponed,
        spec: spec(&step.run, step.name(), job),
        declared: declared(job),
        expected_memory: history.peak_memory.unwrap_or_default(),
        most_cores: throttle.map(|throttle| throttle.compile_jobs),
    })
}

/// Refuses, before anything is built for it, a job that no host could ever run.
pub async fn refuse_impossible(run: &Run) -> Result<()> {
    for (id, node) in run.plan.nodes().iter().enumerate() {
        let definition = run.plan.definition(id);
        let Body::Job(job) = &definition.body else { continue };
        if node.intent == Intent::Run
            && let Some((attribute, problem)) = refusal(run, &node.name, job)
        {
            return Err(problem.at(definition.place_of(attribute))).context(node.name.clone());
        }
        // One that has succeeded here may well be cached, and is refused later if it is not.
        let is_new = node.intent == Intent::Run && run.histories[id].ingredients.is_none();
        if !is_new || node.dependencies.is_empty() || declared(job) == Resources::default() {
            continue;
        }
        let Ok(capacities) = run.fleet.open(run).await else { return Ok(()) };
        if let Some((attribute, problem)) = never_fits(&capacities, declared(job)) {
            return Err(problem.at(definition.place_of(attribute))).context(node.name.clone());
        }
    }
    Ok(())
}

/// The attribute to blame and why, if the job needs a kind of host that the run does not have.
fn refusal(run: &Run, name: &str, job: &Job) -> Option<(&'static str, Problem)> {
    let hosts = run.fleet.hosts();
    if hosts.iter().any(|host| host.docker().is_some()) {
        return None;
    }
    match job.runs_in() {
        RunsIn::Container(_) => {
            let message = format!("the cluster {} has no existing containers", hosts[0].name());
            Some(("container", Problem::invalid(message).hint("use `image`, or add a Docker host")))
        }
        RunsIn::Image(bakefile::Image::Target(_))
            if let Err(problem) = hosts[0].copy_name(&Default::default()) =>
        {
            Some(("image", problem))
        }
        RunsIn::Image(_) => run.fleet.refusal(&spec(run, name, job)),
    }
}

fn declared(job: &Job) -> Resources {
    Resources::new(job.cpus.unwrap_or_default(), job.memory.unwrap_or_default())
}

async fn find_image(step: &Step, job: &Job, image: &bakefile::Image) -> Result<Image> {
    let platform = job.platform.as_ref().map(ToString::to_string);
    let (fleet, platform) = (&step.run.fleet, platform.as_deref());
    let reference = match image {
        bakefile::Image::Reference(reference) => reference,
        bakefile::Image::Target(name) => return Ok(built_image(step, name, platform)?),
    };
    if let Some(image) = fleet.find_image(reference, platform).await? {
        return Ok(image);
    }
    step.check_permission(&format!("the image `{reference}` has to be pulled"))?;
    step.stand_aside();
    step.reporter.activity(format!("pulling {reference}"));
    let pulled = fleet.pull_image(&step.run, reference, platform).await;
    Ok(pulled.map_err(|problem| step.blame("image", problem))?)
}

fn built_image(step: &Step, target: &str, platform: Option<&str>) -> Result<Image, Problem> {
    let image = step.product(target).and_then(|product| product.image.clone());
    let image = image
        .ok_or_else(|| step.blame("image", Problem::failed(format!("{target} made no image"))))?;
    match platform.filter(|wanted| !same_platform(wanted, &image.content.platform)) {
        None => Ok(image),
        Some(wanted) => {
            let message =
                format!("it asks for {wanted}, but {target} is for {}", image.content.platform);
            Err(step
                .blame("platform", Problem::invalid(message).hint("set the target's `platforms`")))
        }
    }
}

async fn find_container(step: &Step, name: &str) -> Result<Site> {
    let fleet = &step.run.fleet;
    for (position, host) in fleet.hosts().iter().enumerate() {
        let Some(docker) = host.docker() else { continue };
        if let Some(existing) =
            within(fleet.deadline(), host.name(), docker.find_container(name)).await?
        {
            return Ok(Site::Existing(position, existing));
        }
    }
    let problem = Problem::failed(format!("there is no container named `{name}`"))
        .hint("make it with `docker run --detach --name`, or use `image` instead");
    Err(step.blame("container", problem).into())
}

fn spec(run: &Run, name: &str, job: &Job) -> ContainerSpec {
    let project = run.environment.working_dir();
    let caches = job.caches.iter().map(|cache| {
        let owner = match &cache.id {
            Some(id) => Digest::of_json(id),
            None => Digest::of_json(&(project.to_string_lossy(), name, &cache.path)),
        };
        CacheVolume { name: format!("vbake-cache-{}", owner.short()), path: cache.path.clone() }
    });
    let mounts = job.mounts.iter().map(|mount| HostFolder {
        from: project
            .join(&mount.from)
            .components()
            .collect::<PathBuf>()
            .to_string_lossy()
            .into_owned(),
        to: mount.to.clone(),
        writable: mount.writable,
    });
    let devices = job.devices.iter().cloned().map(|device| match device {
        bakefile::Device::Node { host, container, permissions } => {
            Device::Node { host, container, permissions }
        }
        bakefile::Device::Cdi(name) => Device::Cdi(name),
    });
    ContainerSpec {
        workdir: job.workdir.clone(),
        env: job.env.clone().into_iter().collect(),
        user: job.user.clone(),
        network: job.network.clone(),
        cpus: job.cpus.unwrap_or_default(),
        memory: job.memory,
        disk: job.disk,
        timeout: job.timeout,
        caches: caches.collect(),
        mounts: mounts.collect(),
        devices: devices.collect(),
        ..ContainerSpec::default()
    }
}
