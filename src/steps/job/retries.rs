//! Whether a script that has failed runs again, and with how many compile jobs.

use anyhow::Result;

use super::request;
use super::script::ScriptFailure;
use crate::bakefile::Job;
use crate::error::Problem;
use crate::event::LineBuffer;
use crate::steps::container::ContainerRequest;
use crate::steps::step::Step;
use crate::store::JobLimit;
use crate::units;

pub(super) struct Retries<'a> {
    /// For the next attempt, with the job's secrets.
    pub request: ContainerRequest,
    /// Masks those secrets in the script's output.
    pub lines: LineBuffer,
    step: &'a Step,
    job: &'a Job,
    used: u32,
}

impl<'a> Retries<'a> {
    pub(super) fn new(step: &'a Step, job: &'a Job, request: &ContainerRequest) -> Result<Self> {
        let request = request::with_secrets(step, job, request)?;
        let lines = LineBuffer::masking(request.spec.secrets.iter().map(|secret| &*secret.value))?;
        // Starts a new log, even if the script prints nothing.
        step.reporter.record(b"")?;
        Ok(Self { request, lines, step, job, used: 0 })
    }

    /// Gives `failure` back as an error if no attempt is left.
    pub(super) async fn prepare_next(&mut self, failure: ScriptFailure) -> Result<()> {
        let problem = match failure {
            ScriptFailure::OutOfMemory { compile_jobs: Some(many @ 2..) } => {
                self.halve_compile_jobs(many);
                return Ok(());
            }
            ScriptFailure::OutOfMemory { .. } => self.out_of_memory(),
            ScriptFailure::Other(problem) => problem,
        };
        if self.used == self.job.retries {
            return Err(problem.into());
        }
        self.used += 1;
        let news = format!("vbake: {problem}; retry {} of {}", self.used, self.job.retries);
        self.step.reporter.line(news).await
    }

    fn halve_compile_jobs(&mut self, many: usize) {
        let (memory, fewer) = (self.job.memory, many / 2);
        self.step.reporter.warn(Problem::failed(format!(
            "it ran out of memory with MAX_JOBS={many}; trying again with {fewer}"
        )));
        // Without a limit of its own, it was the other containers that left too little.
        let limit = memory.map(|_| JobLimit { memory, compile_jobs: fewer });
        self.step.update_history(|history| history.job_limit = limit);
        self.request.most_cores = Some(fewer);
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
}
