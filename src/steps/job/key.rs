//! What goes into a job's key.

use anyhow::Result;
use serde_json::json;

use super::inputs::Inputs;
use crate::bakefile::Job;
use crate::digest::Digest;
use crate::steps::container::{ContainerRequest, ContainerSource};
use crate::steps::step::{OrSkipped, Step};
use crate::store::KeyParts;

const METHOD: &str = "job 1";

/// The attributes that cannot change a result, or that enter the key by their content. Any other,
/// and so any new one, is part of the key.
const OUTSIDE_THE_KEY: [&str; 13] = [
    "image",
    "context",
    "inputs",
    "needs",
    "secret",
    "caches",
    "dest",
    "cpus",
    "memory",
    "disk",
    "timeout",
    "retries",
    "compile-cache",
];

pub(super) fn parts(
    name: &str,
    job: &Job,
    request: &ContainerRequest,
    inputs: &Inputs,
    fingerprint: Option<Digest>,
) -> Result<KeyParts> {
    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_attributes_except(job, &OUTSIDE_THE_KEY)?;
    let secret_ids: Vec<&str> = job.secrets.iter().map(|secret| &*secret.id).collect();
    key_parts.add_attributes(&json!({ "secret": secret_ids }))?;
    // Each job has a result and a log of its own, even beside an identical one.
    key_parts.add("the name", &name);
    inputs.add_to(&mut key_parts);
    match &request.source {
        ContainerSource::Image(image) => key_parts.add("the image", &image.content),
        ContainerSource::Existing(_, existing) => {
            key_parts.add("the container", &(&existing.image, &existing.env, &existing.user));
        }
    }
    if let Some(fingerprint) = fingerprint {
        key_parts.add_digest("the fingerprint", fingerprint);
    }
    Ok(key_parts)
}

/// Through `container` or `mounts`, the script sees files that only a `fingerprint` can stand for.
pub(super) fn why_never_cached(job: &Job) -> Option<String> {
    let unseen =
        job.container.as_ref().map(|_| "container").or(job.mounts.first().map(|_| "mounts"));
    let attribute = unseen.filter(|_| job.fingerprint.is_none())?;
    Some(format!("it has `{attribute}` and no `fingerprint`, so it is never cached"))
}

/// For an image that is only recorded: one under which the job has a result, or else the real one,
/// built now. So a result is always kept under the image that it truly came from.
pub(super) async fn choose_image(
    step: &Step,
    job: &Job,
    request: ContainerRequest,
    inputs: &Inputs,
) -> Result<OrSkipped<ContainerRequest>> {
    let Some(lazy_image) = &request.lazy_image else { return Ok(OrSkipped::Done(request)) };
    for image in lazy_image.recorded.iter().filter(|_| job.fingerprint.is_none()) {
        let source = ContainerSource::Image(image.clone());
        let recorded = ContainerRequest { source, ..request.clone() };
        let key = parts(step.name(), job, &recorded, inputs, None)?.key();
        if step.find_result(key).await?.is_some() {
            return Ok(OrSkipped::Done(recorded));
        }
    }
    Ok(match step.may_work("its image has to be built to take its fingerprint") {
        OrSkipped::Done(()) => OrSkipped::Done(request.with_built_image(step).await?),
        OrSkipped::Skipped(reason) if job.fingerprint.is_some() => OrSkipped::Skipped(reason),
        // The lookup will skip it, and can say what has changed.
        OrSkipped::Skipped(_) => OrSkipped::Done(request),
    })
}
