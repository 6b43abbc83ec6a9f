//! A `job`: a script that runs in a container. [`run`] is its whole path.

mod artifacts;
mod cores;
mod fingerprint;
mod inputs;
mod kept_folders;
mod key;
mod preflight;
mod request;
mod retries;
mod script;
mod shell;

use anyhow::Result;

pub use self::fingerprint::fingerprints_hold;
use self::inputs::Inputs;
pub use self::inputs::Scans;
pub use self::preflight::refuse_impossible;
use self::retries::Retries;
pub use self::shell::Terminal;
use super::artifact_checks::{Checks, Facts};
use super::compile_cache::{self, CompileCache};
use super::container::ContainerRequest;
use super::step::{CacheLookup, OrSkipped, Step, or_skip};
use crate::bakefile::Job;
use crate::digest::Digest;
use crate::files::Tree;
use crate::store::Stored;

pub struct JobProduct {
    pub files: Tree,
    pub facts: Facts,
    /// The digest of its `inputs`, if it has any.
    pub inputs: Option<Digest>,
    /// Where it ran, or would have, for a wheel's test to run there too.
    pub request: ContainerRequest,
    /// What its `fingerprint` printed there, if it has one.
    pub fingerprint: Option<Digest>,
}

pub async fn run(step: &Step, job: &Job) -> Result<OrSkipped<JobProduct>> {
    // Plan: find its image or container, and its files.
    let (request, inputs) =
        tokio::try_join!(request::resolve(step, job), Inputs::gather(step, job))?;
    let request = or_skip!(key::choose_image(step, job, or_skip!(request), &inputs).await?);
    if let Some(terminal) = step.terminal() {
        or_skip!(shell::open(step, job, &request, &inputs, terminal).await?);
        return JobProduct::new(Stored::default(), &inputs, request, None).map(OrSkipped::Done);
    }

    // Key, and look up.
    let fingerprint = or_skip!(fingerprint::take(step, job, &request).await?);
    let lookup = match key::why_never_cached(job) {
        Some(reason) => step.bypass_cache(reason),
        None => step.look_up(key::parts(step.name(), job, &request, &inputs, fingerprint)?).await?,
    };
    let stored = match or_skip!(lookup) {
        CacheLookup::Hit(stored) => stored,
        CacheLookup::Miss(miss) => {
            // Run, and check the artifacts while the container is there to be asked.
            let mut retries = Retries::new(step, job, &request)?;
            retries.request.spec.caches.extend(compile_cache::volume(step, job));
            let (built, fingerprint_before) = loop {
                let attempt = retries.request.with_container(step, async |running| {
                    let container = &*running.container;
                    script::check_disk(step, job, container).await?;
                    let fingerprint_before = fingerprint::take_in(job, container).await?;
                    let _workdir_lock = inputs.copy_in(step, job, container).await?;
                    let checks = Checks::begin(step, job, &request.source, container).await?;
                    let cache = CompileCache::begin(step, job, &request.source, container).await?;
                    let ran = script::run(step, job, &running, &cache, &retries.lines).await?;
                    cache.end().await?;
                    if let Err(failure) = ran {
                        return Ok(Err(failure));
                    }
                    let copied = artifacts::collect(step, container, &job.artifacts).await?;
                    Ok(Ok((checks.finish(copied).await?, fingerprint_before)))
                });
                match attempt.await? {
                    Ok(succeeded) => break succeeded,
                    Err(failure) => retries.prepare_next(failure).await?,
                }
            };

            // Store, unless the key no longer says what the script saw.
            match fingerprint::held(step, job, &request, fingerprint, fingerprint_before).await {
                true => miss.store(built).await?,
                false => built,
            }
        }
    };

    // Publish.
    if let Some(dest) = &job.dest {
        step.publish(&stored.files, dest).await?;
    }
    JobProduct::new(stored, &inputs, request, fingerprint).map(OrSkipped::Done)
}

impl JobProduct {
    fn new(
        stored: Stored,
        inputs: &Inputs,
        request: ContainerRequest,
        fingerprint: Option<Digest>,
    ) -> Result<Self> {
        let facts = serde_json::from_value::<Option<Facts>>(stored.facts)?.unwrap_or_default();
        Ok(Self { files: stored.files, facts, inputs: inputs.digest(), request, fingerprint })
    }
}
