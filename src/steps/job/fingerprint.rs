//! A job's `fingerprint`: what a command prints, which stands for files that vbake cannot see.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::script;
use crate::bakefile::{Body, Job};
use crate::digest::Digest;
use crate::engine::capture::{Captured, capture};
use crate::engine::host::Container;
use crate::error::Problem;
use crate::schedule::Resources;
use crate::steps::step::{Product, Step};
use crate::steps::workplace::{CORE_VARIABLES, Site, Workplace};

pub(super) struct Fingerprint {
    pub digest: Digest,
    has_changed: AtomicBool,
}

impl Fingerprint {
    pub(super) async fn take(
        step: &Step,
        job: &Job,
        workplace: &Workplace,
    ) -> Result<Option<Self>> {
        let Some(command) = &job.fingerprint else { return Ok(None) };
        if matches!(&workplace.site, Site::Existing(_, existing) if !existing.is_running) {
            step.check_permission("its container has to be started to take its fingerprint")?;
        }
        let mut light = Workplace {
            declared: Resources::default(),
            expected_memory: 0,
            most_cores: Some(1),
            ..workplace.clone()
        };
        if step.run.is_dry_run() && step.history().key_parts.is_none() {
            // It has not run yet, so the engine would make the volumes.
            light.spec.caches.clear();
        }
        let printed = light.enter(step, async |visit| {
            step.reporter.activity("taking its fingerprint");
            print(job, command, &*visit.container).await
        });
        let digest =
            digest(printed.await?).map_err(|problem| step.blame("fingerprint", problem))?;
        Ok(Some(Self { digest, has_changed: false.into() }))
    }

    /// Takes it again where the script is about to run, which may be hours later or on another host.
    pub(super) async fn check_in(&self, job: &Job, container: &dyn Container) -> Result<()> {
        let command = job.fingerprint.as_deref().unwrap_or_default();
        let now = digest(print(job, command, container).await?).ok();
        self.has_changed.store(now != Some(self.digest), Ordering::Relaxed);
        Ok(())
    }

    /// Takes it again after the script, in a container that the script has not changed.
    pub(super) async fn still_holds(&self, step: &Step, job: &Job, workplace: &Workplace) -> bool {
        let holds = !self.has_changed.load(Ordering::Relaxed)
            && matches!(Self::take(step, job, workplace).await, Ok(Some(now)) if now.digest == self.digest);
        if !holds {
            let problem = Problem::failed(
                "the fingerprint changed during the run, so the result is not kept",
            )
            .hint("run it again once what the fingerprint covers is steady");
            step.reporter.warn(step.blame("fingerprint", problem));
        }
        holds
    }
}

/// Whether the fingerprints of the jobs that `step` depends on are still as those jobs found them.
pub async fn fingerprints_hold(step: &Step) -> bool {
    for edge in &step.node().dependencies {
        let definition = step.run.plan.definition(edge.step);
        if let Body::Job(job) = &definition.body
            && let Some(Product { fingerprint: Some(digest), workplace: Some(workplace), .. }) =
                step.product(&definition.name)
        {
            let taken = Fingerprint { digest: *digest, has_changed: false.into() };
            if !taken.still_holds(step, job, workplace).await {
                return false;
            }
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
