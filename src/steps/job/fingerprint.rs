//! A job's `fingerprint`: what a command prints, which stands for files that vbake cannot see.

use anyhow::Result;

use super::script;
use crate::bakefile::{Body, Job};
use crate::digest::Digest;
use crate::engine::capture::{Captured, capture};
use crate::engine::host::Container;
use crate::error::Problem;
use crate::schedule::Resources;
use crate::steps::container::{CORE_VARIABLES, ContainerRequest, ContainerSource};
use crate::steps::step::{OrSkipped, Step, or_skip};

/// Takes it in a container of its own, if the job has one.
pub(super) async fn take(
    step: &Step,
    job: &Job,
    request: &ContainerRequest,
) -> Result<OrSkipped<Option<Digest>>> {
    let Some(command) = &job.fingerprint else { return Ok(OrSkipped::Done(None)) };
    if matches!(&request.source, ContainerSource::Existing(_, existing) if !existing.is_running) {
        or_skip!(step.may_work("its container has to be started to take its fingerprint"));
    }
    let mut light = ContainerRequest {
        declared: Resources::default(),
        expected_memory: 0,
        most_cores: Some(1),
        ..request.clone()
    };
    if step.is_dry_run() && step.history().key_parts.is_none() {
        // It has not run yet, so the engine would make the volumes.
        light.spec.caches.clear();
    }
    let printed = light.with_container(step, async |running| {
        step.reporter.activity("taking its fingerprint");
        print(job, command, &*running.container).await
    });
    let digest = digest(printed.await?).map_err(|problem| step.blame("fingerprint", problem))?;
    Ok(OrSkipped::Done(Some(digest)))
}

/// Takes it where the script is about to run, which may be hours later or on another host. Gives
/// nothing if the job has none, or if its command fails.
pub(super) async fn take_in(job: &Job, container: &dyn Container) -> Result<Option<Digest>> {
    let Some(command) = &job.fingerprint else { return Ok(None) };
    Ok(digest(print(job, command, container).await?).ok())
}

/// Whether the fingerprint `in_key` is the one from just `before` the work, and the one that a
/// fresh container gives now. It warns if not.
pub(super) async fn held(
    step: &Step,
    job: &Job,
    request: &ContainerRequest,
    in_key: Option<Digest>,
    before: Option<Digest>,
) -> bool {
    let held = before == in_key
        && matches!(take(step, job, request).await, Ok(OrSkipped::Done(now)) if now == in_key);
    if !held {
        let problem =
            Problem::failed("the fingerprint changed during the run, so the result is not kept")
                .hint("run it again once what the fingerprint covers is steady");
        step.reporter.warn(step.blame("fingerprint", problem));
    }
    held
}

/// Whether the fingerprints of the jobs that `step` depends on are still as those jobs found them.
pub async fn fingerprints_hold(step: &Step) -> bool {
    for edge in &step.node().dependencies {
        let definition = step.plan().definition(edge.step);
        if let Body::Job(job) = &definition.body
            && let Some(product) = step.job_product(&definition.name)
            && !held(step, job, &product.request, product.fingerprint, product.fingerprint).await
        {
            return false;
        }
    }
    true
}

async fn print(job: &Job, command: &str, container: &dyn Container) -> Result<Captured> {
    let mut command = script::command(job, command);
    // The job's share of the cores differs from run to run.
    let unset = CORE_VARIABLES.into_iter().filter(|name| !job.env.contains_key(*name));
    command.env.extend(unset.map(|name| (name.into(), "1".into())));
    capture(container, command).await
}

/// Compilers print their versions on standard error.
fn digest(printed: Captured) -> Result<Digest, Problem> {
    let stderr = (!printed.stderr.is_empty()).then(|| Digest::of(&printed.stderr));
    let stdout = Digest::of(printed.success("take the fingerprint")?);
    Ok(stderr.map_or(stdout, |stderr| Digest::of_json(&(stdout, stderr))))
}
