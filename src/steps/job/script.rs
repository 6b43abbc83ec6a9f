//! Runs a job's script in its container, again if it may, and brings its artifacts home.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::fingerprint::Fingerprint;
use super::inputs::Inputs;
use super::{artifacts, kept_folders};
use crate::bakefile::Job;
use crate::engine::capture::capture;
use crate::engine::host::{Command, Container, Process};
use crate::error::Problem;
use crate::event::LineBuffer;
use crate::steps::artifact_checks::Checks;
use crate::steps::secret;
use crate::steps::step::Step;
use crate::steps::transfer::{run_logged, upload_dated};
use crate::steps::workplace::{Visit, Workplace};
use crate::store::{JobLimit, Stored};
use crate::units;

#[derive(Clone, Copy)]
pub(super) struct Script<'a> {
    pub step: &'a Step,
    pub job: &'a Job,
    pub workplace: &'a Workplace,
    pub inputs: &'a Inputs,
}

enum Attempt {
    Succeeded(Stored),
    /// The script failed, as it may not do next time.
    Failed(Problem),
    OutOfMemory {
        compile_jobs: Option<usize>,
    },
}

impl Script<'_> {
    pub(super) async fn run(&self, fingerprint: Option<&Fingerprint>) -> Result<Stored> {
        let Self { step, job, .. } = *self;
        let mut workplace = self.workplace_with_secrets()?;
        let lines =
            LineBuffer::masking(workplace.spec.secrets.iter().map(|secret| &*secret.value))?;
        let mut retries = 0;
        // Starts a new log, even if the script prints nothing.
        step.reporter.record(b"")?;
        loop {
            let problem = match workplace
                .enter(step, |visit| self.attempt(visit, fingerprint, &lines))
                .await?
            {
                Attempt::Succeeded(stored) => return Ok(stored),
                Attempt::OutOfMemory { compile_jobs: Some(many @ 2..) } => {
                    let (memory, fewer) = (workplace.spec.memory, many / 2);
                    step.reporter.warn(Problem::failed(format!(
                        "it ran out of memory with MAX_JOBS={many}; trying again with {fewer}"
                    )));
                    // Without a limit of its own, it was the neighbours that left too little.
                    let limit = memory.map(|_| JobLimit { memory, compile_jobs: fewer });
                    step.remember(|history| history.job_limit = limit);
                    workplace.most_cores = Some(fewer);
                    continue;
                }
                Attempt::OutOfMemory { .. } => self.out_of_memory(),
                Attempt::Failed(problem) => problem,
            };
            if retries == job.retries {
                return Err(problem.into());
            }
            retries += 1;
            let news = format!("vbake: {problem}; retry {retries} of {}", job.retries);
            step.reporter.line(news).await?;
        }
    }

    /// Secrets are read only now, so that a cached job does without them.
    pub(super) fn workplace_with_secrets(&self) -> Result<Workplace> {
        let mut workplace = self.workplace.clone();
        workplace.spec.secrets = secret::of_job(self.step, self.job)?;
        Ok(workplace)
    }

    /// What it gives keeps other jobs out of the working folder.
    pub(super) async fn copy_in(&self, container: &dyn Container) -> Result<Option<Process>> {
        let Self { step, job, .. } = *self;
        let parcels = self.inputs.parcels(step).await?;
        let lock = kept_folders::remove_old_inputs(step, job, container, &parcels).await?;
        step.reporter.activity("copying its inputs in");
        let modified = kept_folders::time_for_inputs(job, container, &parcels).await?;
        upload_dated(step.store(), container, parcels, modified).await?;
        Ok(lock)
    }

    async fn attempt(
        &self,
        visit: Visit,
        fingerprint: Option<&Fingerprint>,
        lines: &LineBuffer,
    ) -> Result<Attempt> {
        let (Self { step, job, .. }, container) = (*self, &*visit.container);
        self.check_disk(container).await?;
        if let Some(fingerprint) = fingerprint {
            fingerprint.check_in(job, container).await?;
        }
        let _alone = self.copy_in(container).await?;
        let checks = Checks::begin(step, job, &self.workplace.site, container).await?;

        step.reporter.activity("running");
        let peak = AtomicU64::new(0);
        let code = tokio::select! {
            code = run_logged(step, container, command(job, &job.run), lines, "") => code?,
            never = sample_memory(container, &peak) => match never {},
            () = tokio::time::sleep(job.timeout.unwrap_or(Duration::MAX)) => {
                let limit = units::duration(job.timeout.unwrap_or_default());
                let problem = Problem::failed(format!("it timed out after {limit}"));
                return Ok(Attempt::Failed(step.blame("timeout", problem.hint("raise `timeout`"))));
            }
        };
        if code != 0 && container.ran_out_of_memory().await {
            return Ok(Attempt::OutOfMemory { compile_jobs: visit.compile_jobs });
        }
        if code != 0 {
            let problem = Problem::failed(format!("its script ended with exit code {code}"));
            let hint = format!(
                "`vbake shell {}` opens its container, with the inputs in place",
                step.name()
            );
            return Ok(Attempt::Failed(problem.hint(hint)));
        }
        step.remember(|history| {
            history.peak_memory = Some(peak.into_inner()).filter(|&peak| peak > 0)
        });

        step.reporter.activity("copying its artifacts out");
        let copied = artifacts::collect(step, container, &job.artifacts).await?;
        Ok(Attempt::Succeeded(checks.finish(copied).await?))
    }

    fn out_of_memory(&self) -> Problem {
        let problem = match self.job.memory.map(units::size) {
            Some(limit) => Problem::failed(format!("it ran out of memory at its limit of {limit}"))
                .hint("raise `memory`"),
            None => Problem::failed("it ran out of memory, as the host had none left")
                .hint("declare `memory`, so that fewer steps run beside it"),
        };
        self.step.blame("memory", problem)
    }

    /// Asks in the container, as the engine's disk may be far from this machine's.
    async fn check_disk(&self, container: &dyn Container) -> Result<()> {
        let Some(needed) = self.job.disk else { return Ok(()) };
        let caches = self.job.caches.iter().map(|cache| cache.path.as_str());
        for folder in [container.workdir()].into_iter().chain(caches) {
            let free = free_disk(container, folder).await?;
            if free < needed {
                let (needed, free) = (units::size(needed), units::size(free));
                let message = format!("it needs {needed} of disk, and `{folder}` has {free} free");
                let hint = "make room on the engine's disk, or lower `disk`";
                bail!(self.step.blame("disk", Problem::failed(message).hint(hint)));
            }
        }
        Ok(())
    }
}

async fn free_disk(container: &dyn Container, folder: &str) -> Result<u64> {
    let report = capture(container, Command::new(["df", "-Pk", folder])).await?;
    let report = String::from_utf8(report.success("measure the free disk")?)?;
    let column = report.lines().nth(1).and_then(|line| line.split_whitespace().nth(3));
    let kibibytes = column.and_then(|digits| digits.parse::<u64>().ok());
    Ok(kibibytes.context("cannot read what `df` says")?.saturating_mul(1024))
}

pub(super) fn command(job: &Job, script: &str) -> Command {
    Command::new(job.shell.iter().map(String::as_str).chain([script]))
}

async fn sample_memory(container: &dyn Container, peak: &AtomicU64) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        peak.fetch_max(container.memory_in_use().await.unwrap_or_default(), Ordering::Relaxed);
    }
}
