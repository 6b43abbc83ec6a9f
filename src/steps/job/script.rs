//! Runs a job's script in its container, once.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::cores::CoreMonitor;
use crate::bakefile::Job;
use crate::engine::capture::capture;
use crate::engine::host::{Command, Container};
use crate::error::Problem;
use crate::event::LineBuffer;
use crate::steps::compile_cache::CompileCache;
use crate::steps::container::{RunningContainer, run_logged};
use crate::steps::step::Step;
use crate::units;

/// A failure that another attempt may not have.
pub(super) enum ScriptFailure {
    OutOfMemory { compile_jobs: Option<usize> },
    Other(Problem),
}

pub(super) async fn run(
    step: &Step,
    job: &Job,
    running: &RunningContainer,
    cache: &CompileCache<'_>,
    lines: &LineBuffer,
) -> Result<Result<(), ScriptFailure>> {
    let container = &*running.container;
    step.reporter.activity("running");
    let mut monitor = CoreMonitor::new(running, cache).await;
    let env = [cache.variables(), monitor.variables()].concat();
    let command = Command { env, ..command(job, &job.run) };
    let code = tokio::select! {
        code = run_logged(step, container, command, lines, "") => code?,
        never = monitor.run(step.name()) => match never {},
        () = tokio::time::sleep(job.timeout.unwrap_or(Duration::MAX)) => {
            let limit = units::duration(job.timeout.unwrap_or_default());
            let problem = Problem::failed(format!("it timed out after {limit}"));
            let problem = step.blame("timeout", problem.hint("raise `timeout`"));
            return Ok(Err(ScriptFailure::Other(problem)));
        }
    };
    if code != 0 && container.ran_out_of_memory().await {
        let compile_jobs = monitor.widened_jobs().or(running.compile_jobs);
        return Ok(Err(ScriptFailure::OutOfMemory { compile_jobs }));
    }
    if code != 0 {
        let problem = Problem::failed(format!("its script ended with exit code {code}"));
        let hint =
            format!("`vbake shell {}` opens its container, with the inputs in place", step.name());
        return Ok(Err(ScriptFailure::Other(problem.hint(hint))));
    }
    step.update_history(|history| {
        history.peak_memory = Some(monitor.peak_memory).filter(|&peak| peak > 0)
    });
    Ok(Ok(()))
}

/// Asks in the container, as the engine's disk may be far from this machine's.
pub(super) async fn check_disk(step: &Step, job: &Job, container: &dyn Container) -> Result<()> {
    let Some(needed) = job.disk else { return Ok(()) };
    let caches = job.caches.iter().map(|cache| cache.path.as_str());
    for folder in [container.workdir()].into_iter().chain(caches) {
        let free = free_disk(container, folder).await?;
        if free < needed {
            let (needed, free) = (units::size(needed), units::size(free));
            let message = format!("it needs {needed} of disk, and `{folder}` has {free} free");
            let hint = "make room on the engine's disk, or lower `disk`";
            bail!(step.blame("disk", Problem::failed(message).hint(hint)));
        }
    }
    Ok(())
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
