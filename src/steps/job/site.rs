//! From a job's attributes to the place where it runs.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::bakefile::{self, Job, RunsIn};
use crate::digest::Digest;
use crate::engine::host::{
    CacheVolume, ContainerSpec, Device, HostFolder, Image, same_platform, within,
};
use crate::error::Problem;
use crate::schedule::Resources;
use crate::steps::runner::Run;
use crate::steps::step::Step;
use crate::steps::workplace::{Site, Workplace};

pub(super) async fn workplace(step: &Step, job: &Job) -> Result<Workplace> {
    let site = match job.runs_in() {
        RunsIn::Image(image) => Site::Image(find_image(step, job, image).await?),
        RunsIn::Container(name) => find_container(step, name).await?,
    };
    let history = step.history();
    let limit = history.job_limit.filter(|limit| limit.memory == job.memory);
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
        most_cores: limit.map(|limit| limit.compile_jobs),
    })
}

pub(super) fn declared(job: &Job) -> Resources {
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
    let Some(image) = step.product(target).and_then(|product| product.image.clone()) else {
        return Err(step.blame("image", Problem::failed(format!("{target} made no image"))));
    };
    let built = &image.content.platform;
    if let Some(wanted) = platform.filter(|wanted| !same_platform(wanted, built)) {
        let problem =
            Problem::invalid(format!("it asks for {wanted}, but {target} is for {built}"));
        return Err(step.blame("platform", problem.hint("set the target's `platforms`")));
    }
    Ok(image)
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
    bail!(step.blame("container", problem))
}

pub(super) fn spec(run: &Run, name: &str, job: &Job) -> ContainerSpec {
    let project = run.environment.working_dir();
    let caches = job.caches.iter().map(|cache| {
        let owner = match &cache.id {
            Some(id) => Digest::of_json(id),
            None => Digest::of_json(&(project.to_string_lossy(), name, &cache.path)),
        };
        CacheVolume { name: format!("vbake-cache-{}", owner.short()), path: cache.path.clone() }
    });
    let mounts = job.mounts.iter().map(|mount| {
        let from: PathBuf = project.join(&mount.from).components().collect();
        HostFolder {
            from: from.display().to_string(),
            to: mount.to.clone(),
            writable: mount.writable,
        }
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
