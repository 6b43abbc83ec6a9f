//! From a job's attributes to the container that it asks for.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::bakefile::{self, Job, RunsIn};
use crate::digest::Digest;
use crate::engine::host::{CacheVolume, ContainerSpec, Device, HostFolder, Image, same_platform};
use crate::error::Problem;
use crate::schedule::Resources;
use crate::steps::container::{ContainerRequest, ContainerSource};
use crate::steps::secret;
use crate::steps::step::{OrSkipped, Step, or_skip};
use crate::steps::target::TargetImage;

pub(super) async fn resolve(step: &Step, job: &Job) -> Result<OrSkipped<ContainerRequest>> {
    let platform = job.platform.as_ref().map(ToString::to_string);
    let platform = platform.as_deref();
    let (source, lazy_image) = match job.runs_in() {
        RunsIn::Image(bakefile::Image::Reference(reference)) => {
            (ContainerSource::Image(or_skip!(find_or_pull(step, reference, platform).await?)), None)
        }
        RunsIn::Image(bakefile::Image::Target(name)) => {
            let TargetImage { image, lazy: lazy_image } =
                image_of_target(step, name, platform)?.clone();
            (ContainerSource::Image(image), lazy_image)
        }
        RunsIn::Container(name) => (find_container(step, name).await?, None),
    };
    let history = step.history();
    let limit = history.job_limit.filter(|limit| limit.memory == job.memory);
    Ok(OrSkipped::Done(ContainerRequest {
        source,
        lazy_image,
        spec: spec(step.environment().working_dir(), step.name(), job),
        declared: declared(job),
        expected_memory: history.peak_memory.unwrap_or_default(),
        most_cores: limit.map(|limit| limit.compile_jobs),
    }))
}

/// Secrets are read only once a container is needed, so that a cached job does without them.
pub(super) fn with_secrets(
    step: &Step,
    job: &Job,
    request: &ContainerRequest,
) -> Result<ContainerRequest> {
    let mut request = request.clone();
    request.spec.secrets = secret::of_job(step, job)?;
    Ok(request)
}

pub(super) fn declared(job: &Job) -> Resources {
    Resources::new(job.cpus.unwrap_or_default(), job.memory.unwrap_or_default())
}

async fn find_or_pull(
    step: &Step,
    reference: &str,
    platform: Option<&str>,
) -> Result<OrSkipped<Image>> {
    if let Some(image) = step.fleet().find_image(reference, platform).await? {
        return Ok(OrSkipped::Done(image));
    }
    or_skip!(step.may_work(&format!("the image `{reference}` has to be pulled")));
    step.unblock_scheduler();
    step.reporter.activity(format!("pulling {reference}"));
    let pulled = step.fleet().pull_image(reference, platform).await;
    Ok(OrSkipped::Done(pulled.map_err(|problem| step.blame("image", problem))?))
}

fn image_of_target<'a>(
    step: &'a Step,
    target: &str,
    platform: Option<&str>,
) -> Result<&'a TargetImage, Problem> {
    let Some(made) = step.target_product(target).and_then(|product| product.image.as_ref()) else {
        return Err(step.blame("image", Problem::failed(format!("{target} made no image"))));
    };
    let built = &made.image.content.platform;
    if let Some(wanted) = platform.filter(|wanted| !same_platform(wanted, built)) {
        let problem =
            Problem::invalid(format!("it asks for {wanted}, but {target} is for {built}"));
        return Err(step.blame("platform", problem.hint("set the target's `platforms`")));
    }
    Ok(made)
}

async fn find_container(step: &Step, name: &str) -> Result<ContainerSource> {
    if let Some((host, existing)) = step.fleet().find_container(name).await? {
        return Ok(ContainerSource::Existing(host, existing));
    }
    let problem = Problem::failed(format!("there is no container named `{name}`"))
        .hint("make it with `docker run --detach --name`, or use `image` instead");
    bail!(step.blame("container", problem))
}

pub(super) fn spec(project: &Path, name: &str, job: &Job) -> ContainerSpec {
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
