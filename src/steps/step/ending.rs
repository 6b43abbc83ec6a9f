//! From a step's start to its outcome, whatever its kind.

use anyhow::{Result, anyhow};

use super::memo::Withheld;
use super::{Output, Product, Record, Step, Verdict};
use crate::error::Problem;
use crate::event::{Failure, Outcome, Status, log_tail};
use crate::plan::{Carries, Intent};
use crate::schedule::{Ending, SlotRequester};
use crate::steps::runner::Execution;

const LINES_SHOWN: usize = 20;
/// A smaller change in a step's time is noise, and not worth a write.
const NOTABLE_SECONDS: f64 = 1.0;

impl Step {
    /// Does `work` if the plan and the dependencies allow it. False means that it failed.
    pub(in crate::steps) async fn attempt(
        &self,
        ticket: SlotRequester,
        work: impl Future<Output = Result<Product>>,
    ) -> bool {
        self.ticket.get_or_init(|| ticket);
        let verdict = match self.judge(work).await.map_err(|error| error.downcast::<Withheld>()) {
            Ok(verdict) => verdict,
            Err(Ok(Withheld(why))) => {
                self.remark(why);
                Verdict::Withheld
            }
            Err(Err(error)) => {
                self.record().error = Some(error);
                return false;
            }
        };
        self.run.verdicts[self.id].get_or_init(|| verdict);
        true
    }

    async fn judge(&self, work: impl Future<Output = Result<Product>>) -> Result<Verdict> {
        match self.node().intent {
            Intent::Off => return Ok(Verdict::Off),
            Intent::Excluded => return Err(Withheld("--only leaves it out".into()).into()),
            Intent::Run | Intent::IfCached => self.check_dependencies()?,
        }
        self.warn_of_deferred_inputs();
        let product = work.await;
        if product.is_err() && self.record().reason.is_some() {
            self.discard_damaged_inputs().await?;
        }
        let product = product?;
        self.save_history().await?;
        Ok(Verdict::Made(Box::new(product)))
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
        let files = Vec::from_iter(products.flat_map(|it| it.files.files().map(|(_, file)| *file)));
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

    fn check_dependencies(&self) -> Result<(), Withheld> {
        let dependencies = self.node().dependencies.iter().map(|edge| edge.step);
        let withheld = dependencies
            .filter(|&id| matches!(self.run.verdicts[id].get(), Some(Verdict::Withheld)));
        let mut names: Vec<&str> =
            withheld.map(|id| self.run.plan.nodes()[id].name.as_str()).collect();
        names.dedup();
        let (listed, is) = (names.join(", "), if names.len() == 1 { "is" } else { "are" });
        match (names.is_empty(), self.run.is_dry_run()) {
            (true, _) => Ok(()),
            (false, true) => Err(Withheld(format!("may run, depending on what comes of {listed}"))),
            (false, false) => Err(Withheld(format!("{listed} {is} not cached and current"))),
        }
    }

    async fn save_history(&self) -> Result<()> {
        let history = {
            let record = &mut *self.record();
            let last = record.history.seconds;
            let now = record.began.map(|began| (self.run.began.elapsed() - began).as_secs_f64());
            let is_notable =
                |now: &f64| last.is_none_or(|last| (now - last).abs() > NOTABLE_SECONDS);
            record.history.seconds = now.filter(is_notable).or(last);
            record.history.clone()
        };
        if history == *self.history() || self.run.is_dry_run() {
            return Ok(());
        }
        let (project, name) =
            (self.run.environment.working_dir().to_owned(), self.name().to_owned());
        self.with_store(move |store| store.save_history(&project, &name, &history)).await
    }

    pub(in crate::steps) fn take_deferred(&self) -> Vec<Output> {
        std::mem::take(&mut self.record().deferred)
    }

    pub(in crate::steps) async fn write_outputs(&self, outputs: Vec<Output>) -> Ending {
        for output in outputs {
            if let Err(error) = self.write_output(output).await {
                self.record().error = Some(error);
                return Ending::Failed;
            }
        }
        Ending::Succeeded
    }

    pub(in crate::steps) fn outcome(&self, ending: Ending) -> Outcome {
        let record = &mut *self.record();
        record.log = self.reporter.close_log().or(record.log.take());
        let failure = (ending == Ending::Failed).then(|| record.take_failure());
        let (status, reason) = match &failure {
            Some(failure) => (Status::Failed, format!("{:#}", failure.error)),
            None => self.status(ending, record),
        };
        let ended = self.run.began.elapsed();
        let has_worked = record.has_announced || matches!(status, Status::Built | Status::Failed);
        let earlier_log = || {
            let log = self.store().log_path(self.run.environment.working_dir(), self.name());
            (status == Status::Cached && log.exists()).then_some(log)
        };
        let files = self.product(self.name()).map(|product| &product.files);
        Outcome {
            name: self.name().to_owned(),
            kind: self.definition().kind().keyword(),
            variant: self.run.plan.variant(self.id),
            dependencies: self.node().dependencies.iter().map(|edge| edge.step).collect(),
            status,
            reason,
            began: record.began.filter(|_| has_worked).unwrap_or(ended),
            ended,
            host: record.host.clone(),
            log: record.log.clone().or_else(earlier_log),
            artifacts: record.artifacts.clone(),
            size: files.filter(|files| !files.is_empty()).map(|files| files.size()),
            failure,
        }
    }

    /// What became of a step that did not fail, and why.
    fn status(&self, ending: Ending, record: &Record) -> (Status, String) {
        if let Ending::BlockedBy(id) = ending {
            return (Status::Blocked, format!("{} failed", self.run.plan.nodes()[id].name));
        }
        let remark = record.remark.clone();
        match (self.run.verdicts[self.id].get(), &record.reason) {
            (None, _) => (Status::Cancelled, "the run was stopped".into()),
            (Some(Verdict::Off), _) => (Status::Skipped, "its `when` is false".into()),
            (Some(Verdict::Withheld), _) => (Status::Skipped, remark.unwrap_or_default()),
            (_, Some(reason)) => (Status::Built, reason.clone()),
            (_, None) => (Status::Cached, remark.unwrap_or("nothing has changed".into())),
        }
    }
}

impl Record {
    fn take_failure(&mut self) -> Failure {
        let last_lines = self.log.as_ref().and_then(|log| log_tail(log, LINES_SHOWN).ok());
        Failure {
            error: self.error.take().unwrap_or_else(|| anyhow!("vbake itself crashed")),
            stage: self.stage.unwrap_or("build"),
            last_lines: last_lines.unwrap_or_default(),
        }
    }
}
