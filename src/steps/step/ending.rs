//! From a step's start to its outcome, whatever its kind.

use anyhow::Result;

use super::memo::Withheld;
use super::{Output, Product, Step, Verdict};
use crate::event::{Failure, Outcome, Status, log_tail};
use crate::plan::Intent;
use crate::schedule::{Ending, Ticket};
use crate::steps::blocking;

const LINES_SHOWN: usize = 20;

impl Step {
    /// Does `work` if the plan and the dependencies allow it. False means that it failed.
    pub(in crate::steps) async fn attempt(
        &self,
        ticket: Ticket,
        work: impl Future<Output = Result<Product>>,
    ) -> bool {
        self.ticket.get_or_init(|| ticket);
        let verdict = match self.judge(work).await.map_err(|error| error.downcast::<Withheld>()) {
            Ok(verdict) => verdict,
            Err(Ok(Withheld(why))) => {
                self.record().remark = Some(why);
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
        let product = work.await?;
        self.save_history().await?;
        Ok(Verdict::Made(Box::new(product)))
    }

    fn check_dependencies(&self) -> Result<(), Withheld> {
        let dependencies = self.node().dependencies.iter().map(|edge| edge.step);
        let withheld = dependencies
            .filter(|&id| matches!(self.run.verdicts[id].get(), Some(Verdict::Withheld)));
        let mut names: Vec<&str> =
            withheld.map(|id| self.run.plan.nodes()[id].name.as_str()).collect();
        names.dedup();
        let (listed, is) = (names.join(", "), if names.len() == 1 { "is" } else { "are" });
        match (names.is_empty(), self.run.is_forecast()) {
            (true, _) => Ok(()),
            (false, true) => Err(Withheld(format!("may run, depending on what comes of {listed}"))),
            (false, false) => Err(Withheld(format!("{listed} {is} not cached and current"))),
        }
    }

    async fn save_history(&self) -> Result<()> {
        let history = {
            let record = &mut *self.record();
            if let Some(began) = record.began {
                record.history.seconds = Some((self.run.began.elapsed() - began).as_secs_f64());
            }
            record.history.clone()
        };
        if history == *self.history() || self.run.is_forecast() {
            return Ok(());
        }
        let step = self.clone();
        blocking(move || {
            step.store().save_history(step.run.environment.working_dir(), step.name(), &history)
        })
        .await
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
        let (plan, record) = (&self.run.plan, &mut *self.record());
        let written_log = self.reporter.close_log().or(record.log.take());
        record.log.clone_from(&written_log);
        let failure = (ending == Ending::Failed).then(|| Failure {
            error: record.error.take().unwrap_or_else(|| anyhow::anyhow!("vbake itself crashed")),
            stage: record.stage.unwrap_or("build"),
            last_lines: written_log
                .iter()
                .flat_map(|log| log_tail(log, LINES_SHOWN))
                .flatten()
                .collect(),
        });
        let verdict = self.run.verdicts[self.id].get();
        let remark = record.remark.clone();
        let (status, reason) = match (ending, verdict, &failure, &record.reason) {
            (_, _, Some(failure), _) => (Status::Failed, format!("{:#}", failure.error)),
            (Ending::BlockedBy(id), ..) => {
                (Status::Blocked, format!("{} failed", plan.nodes()[id].name))
            }
            (_, None, ..) => (Status::Cancelled, "the run was stopped".into()),
            (_, Some(Verdict::Off), ..) => (Status::Skipped, "its `when` is false".into()),
            (_, Some(Verdict::Withheld), ..) => (Status::Skipped, remark.unwrap_or_default()),
            (.., Some(reason)) => (Status::Built, reason.clone()),
            (.., None) => (Status::Cached, remark.unwrap_or("nothing has changed".into())),
        };
        let ended = self.run.began.elapsed();
        let has_worked = record.has_announced || matches!(status, Status::Built | Status::Failed);
        let earlier_log = || self.store().log_path(self.run.environment.working_dir(), self.name());
        Outcome {
            name: self.name().to_owned(),
            kind: self.definition().kind().keyword(),
            variant: plan.variant(self.id),
            dependencies: self.node().dependencies.iter().map(|edge| edge.step).collect(),
            status,
            reason,
            began: record.began.filter(|_| has_worked).unwrap_or(ended),
            ended,
            host: record.host.clone(),
            log: written_log.or_else(|| {
                (status == Status::Cached).then(earlier_log).filter(|log| log.exists())
            }),
            artifacts: record.artifacts.clone(),
            size: self
                .product(self.name())
                .filter(|it| !it.files.is_empty())
                .map(|it| it.files.size()),
            failure,
        }
    }
}
