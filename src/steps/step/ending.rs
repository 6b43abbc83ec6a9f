//! From a step's start to its outcome, whatever its kind.

use std::time::Instant;

use anyhow::{Result, anyhow};
use tracing::{Instrument, debug, debug_span};

use super::{Completion, LOG, OrSkipped, Output, Product, Step, StepState};
use crate::error::Problem;
use crate::event::{Failure, Outcome, Status, log_tail};
use crate::plan::{Carries, Intent};
use crate::schedule::{Ending, SlotRequester};
use crate::steps::run::Execution;
use crate::steps::run_kind;

const LINES_SHOWN: usize = 20;
/// A smaller change in a step's time is noise, and not worth a write.
const NOTABLE_SECONDS: f64 = 1.0;

impl Step {
    /// Takes the step from its start to its end. False means that it failed.
    pub(in crate::steps) async fn execute(&self, requester: SlotRequester) -> bool {
        self.requester.get_or_init(|| requester);
        let (span, began) = (debug_span!(target: LOG, "step", name = %self.name()), Instant::now());
        debug!(target: LOG, parent: &span, "starts");
        let completion = self.complete().instrument(span.clone()).await;
        debug!(target: LOG, parent: &span, "ends after {:.1?}", began.elapsed());
        match completion {
            Ok(completion) => {
                self.run.completions[self.id].get_or_init(|| completion);
                true
            }
            Err(error) => {
                self.state().error = Some(error);
                false
            }
        }
    }

    async fn complete(&self) -> Result<Completion> {
        match self.node().intent {
            Intent::Off => return Ok(Completion::Off),
            Intent::Excluded => return Ok(Completion::Skipped("--only leaves it out".into())),
            Intent::Run | Intent::IfCached => {}
        }
        if let Some(reason) = self.skipped_dependencies() {
            return Ok(Completion::Skipped(reason));
        }
        self.warn_of_deferred_inputs();
        let result = run_kind(self).await;
        if result.is_err() && self.state().reason.is_some() {
            self.discard_damaged_inputs().await?;
        }
        match result? {
            OrSkipped::Done(product) => {
                self.save_history().await.map(|()| Completion::Done(product))
            }
            OrSkipped::Skipped(reason) => Ok(Completion::Skipped(reason)),
        }
    }

    fn warn_of_deferred_inputs(&self) {
        let writer = self.node().dependencies.iter().find(|edge| edge.carries == Carries::Order);
        if let Some(edge) = writer.filter(|_| self.run.options.execution == Execution::DeferOutput)
        {
            let writer = &self.run.plan.nodes()[edge.step].name;
            let problem = Problem::invalid(format!(
                "it reads what `{writer}` writes, which `--execution=defer-output` holds back"
            ));
            let hint = "name that step in `needs`, `contexts` or `image`, instead of its output";
            self.reporter.warn(problem.hint(hint));
        }
    }

    /// A reader that fails on a damaged file may not know that it is the store's, and would then
    /// fail on it in every run.
    async fn discard_damaged_inputs(&self) -> Result<()> {
        let names =
            self.node().dependencies.iter().map(|edge| &self.run.plan.nodes()[edge.step].name);
        let products = names.filter_map(|name| self.product(name));
        let files =
            Vec::from_iter(products.flat_map(|it| it.files().files().map(|(_, file)| *file)));
        let step = self.clone();
        self.with_store(move |store| {
            let present = files.iter().filter(|file| store.blob_path(file.sha256).exists());
            for damage in present.filter_map(|file| store.verified_path(file).err()) {
                step.reporter.warn(Problem::flatten(&damage));
            }
            Ok(())
        })
        .await
    }

    /// Why the step cannot go on, if any of its dependencies was skipped.
    fn skipped_dependencies(&self) -> Option<String> {
        let dependencies = self.node().dependencies.iter().map(|edge| edge.step);
        let skipped = dependencies
            .filter(|&id| matches!(self.run.completions[id].get(), Some(Completion::Skipped(_))));
        let mut names: Vec<&str> =
            skipped.map(|id| self.run.plan.nodes()[id].name.as_str()).collect();
        names.dedup();
        let (listed, is) = (names.join(", "), if names.len() == 1 { "is" } else { "are" });
        match (names.is_empty(), self.run.is_dry_run()) {
            (true, _) => None,
            (false, true) => Some(format!("may run, depending on what comes of {listed}")),
            (false, false) => Some(format!("{listed} {is} not cached and current")),
        }
    }

    async fn save_history(&self) -> Result<()> {
        let history = {
            let state = &mut *self.state();
            let last = state.history.seconds;
            let now = state.began.map(|began| (self.run.began.elapsed() - began).as_secs_f64());
            let is_notable =
                |now: &f64| last.is_none_or(|last| (now - last).abs() > NOTABLE_SECONDS);
            state.history.seconds = now.filter(is_notable).or(last);
            state.history.clone()
        };
        if history == *self.history() || self.run.is_dry_run() {
            return Ok(());
        }
        let (project, name) =
            (self.run.environment.working_dir().to_owned(), self.name().to_owned());
        self.with_store(move |store| store.save_history(&project, &name, &history)).await
    }

    pub(in crate::steps) fn take_deferred(&self) -> Vec<Output> {
        std::mem::take(&mut self.state().deferred)
    }

    pub(in crate::steps) async fn write_outputs(&self, outputs: Vec<Output>) -> Ending {
        for output in outputs {
            if let Err(error) = self.write_output(output).await {
                self.state().error = Some(error);
                return Ending::Failed;
            }
        }
        Ending::Succeeded
    }

    pub(in crate::steps) fn outcome(&self, ending: Ending) -> Outcome {
        let state = &mut *self.state();
        state.log = self.reporter.close_log().or(state.log.take());
        let failure = (ending == Ending::Failed).then(|| state.take_failure());
        let (status, reason) = match &failure {
            Some(failure) => (Status::Failed, format!("{:#}", failure.error)),
            None => self.status(ending, state),
        };
        if status == Status::Cached {
            debug!(target: "vbake::cache", "`{}` is cached: {reason}", self.name());
        }
        let ended = self.run.began.elapsed();
        let has_worked = state.has_announced || matches!(status, Status::Built | Status::Failed);
        let earlier_log = || {
            let log = self.store().log_path(self.run.environment.working_dir(), self.name());
            (status == Status::Cached && log.exists()).then_some(log)
        };
        let files = self.product(self.name()).map(Product::files);
        Outcome {
            name: self.name().to_owned(),
            kind: self.definition().kind().keyword(),
            variant: self.run.plan.variant(self.id),
            dependencies: self.node().dependencies.iter().map(|edge| edge.step).collect(),
            status,
            reason,
            began: state.began.filter(|_| has_worked).unwrap_or(ended),
            ended,
            host: state.host.clone(),
            log: state.log.clone().or_else(earlier_log),
            artifacts: state.artifacts.clone(),
            size: files.filter(|files| !files.is_empty()).map(|files| files.size()),
            compiles: state.compiles.clone(),
            failure,
        }
    }

    /// What became of a step that did not fail, and why.
    fn status(&self, ending: Ending, state: &StepState) -> (Status, String) {
        if let Ending::BlockedBy(id) = ending {
            return (Status::Blocked, format!("{} failed", self.run.plan.nodes()[id].name));
        }
        let hit_reason = state.hit_reason.clone();
        match (self.run.completions[self.id].get(), &state.reason) {
            (None, _) => (Status::Cancelled, "the run was stopped".into()),
            (Some(Completion::Off), _) => (Status::Skipped, "its `when` is false".into()),
            (Some(Completion::Skipped(reason)), _) => (Status::Skipped, reason.clone()),
            (_, Some(reason)) => (Status::Built, reason.clone()),
            (_, None) => (Status::Cached, hit_reason.unwrap_or("nothing has changed".into())),
        }
    }
}

impl StepState {
    fn take_failure(&mut self) -> Failure {
        let last_lines = self.log.as_ref().and_then(|log| log_tail(log, LINES_SHOWN).ok());
        Failure {
            error: self.error.take().unwrap_or_else(|| anyhow!("vbake itself crashed")),
            stage: self.stage.unwrap_or("build"),
            last_lines: last_lines.unwrap_or_default(),
        }
    }
}
