//! One step's view of the run: its dependencies' products, room to work, and its outputs.

mod ending;
mod memo;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::runner::{Execution, Run};
use super::target::{Parent, Postponed};
use super::workplace::Workplace;
use super::{blocking, publish};
use crate::bakefile::{Definition, Expansion};
use crate::digest::Digest;
use crate::engine::host::Image;
use crate::error::Problem;
use crate::event::{Artifact, Reporter, StepEvent};
use crate::files::Tree;
use crate::plan::{Intent, Node};
use crate::schedule::{Demand, Reservation, SlotRequester};
use crate::store::{History, Store};

/// What a step hands to those that depend on it.
#[derive(Clone, Default)]
pub struct Product {
    /// All of them are in the store.
    pub files: Tree,
    /// What the step learnt about them, in a shape of its kind's choosing.
    pub facts: serde_json::Value,
    /// A target's image, if a job runs in it.
    pub image: Option<Image>,
    /// Set if that image is only recorded, and has yet to be built.
    pub postponed: Option<Arc<Postponed>>,
    /// Where a job ran, or would have, for a wheel's test to run there too.
    pub workplace: Option<Arc<Workplace>>,
    /// What a job's `fingerprint` printed there.
    pub fingerprint: Option<Digest>,
    /// A target's build, if another target builds on it.
    pub parent: Option<Parent>,
}

/// What became of a step that did not fail.
pub enum Verdict {
    Made(Box<Product>),
    /// Its `when` is false, so the others go without it.
    Off,
    /// It has work to do that this run may not do, so the others cannot go on.
    Withheld,
}

/// Writes something that users see, and lists the files among it.
type Output = BoxFuture<'static, Result<Vec<Artifact>>>;

#[derive(Clone)]
pub struct Step(Arc<Shared>);

pub struct Shared {
    pub run: Arc<Run>,
    pub reporter: Reporter,
    id: usize,
    ticket: OnceLock<SlotRequester>,
    record: Mutex<Record>,
}

/// What the step has done so far.
#[derive(Default)]
struct Record {
    /// Why it is working. A step that ends well without one was cached.
    reason: Option<String>,
    /// Why it was skipped, or how it came to be cached.
    remark: Option<String>,
    began: Option<Duration>,
    has_announced: bool,
    host: Option<String>,
    stage: Option<&'static str>,
    history: History,
    artifacts: Vec<Artifact>,
    deferred: Vec<Output>,
    error: Option<anyhow::Error>,
    log: Option<PathBuf>,
}

impl Deref for Step {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Step {
    pub(super) fn new(run: &Arc<Run>, id: usize) -> Self {
        let log = run.store.log_path(run.environment.working_dir(), &run.plan.nodes()[id].name);
        Self(Arc::new(Shared {
            run: run.clone(),
            reporter: Reporter::new(run.events.clone(), id, log),
            id,
            ticket: OnceLock::new(),
            record: Mutex::new(Record { history: run.histories[id].clone(), ..Record::default() }),
        }))
    }

    pub fn name(&self) -> &str {
        &self.node().name
    }

    pub fn node(&self) -> &Node {
        &self.run.plan.nodes()[self.id]
    }

    pub fn definition(&self) -> &Definition {
        self.run.plan.definition(self.id)
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.run.store
    }

    /// Does `work` off the runtime, as the store's calls block.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store().clone();
        blocking(move || work(&store)).await
    }

    /// A path of the definition, made absolute.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.run.environment.working_dir().join(path).components().collect()
    }

    /// An absolute `path` as the user would write it.
    pub fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.run.environment.working_dir()).unwrap_or(path).display().to_string()
    }

    /// Points `problem` at the line of `attribute`.
    pub fn blame(&self, attribute: &str, problem: Problem) -> Problem {
        problem.at(self.definition().place_of(attribute))
    }

    /// As things stood when the step last succeeded in this project.
    pub fn history(&self) -> &History {
        &self.run.histories[self.id]
    }

    /// Changes what will be remembered if the step succeeds.
    pub fn remember(&self, change: impl FnOnce(&mut History)) {
        change(&mut self.record().history);
    }

    /// The product of a dependency, or nothing if its `when` is false.
    pub fn product(&self, name: &str) -> Option<&Product> {
        match self.run.verdicts[self.run.plan.position(name)?].get()? {
            Verdict::Made(product) => Some(product),
            Verdict::Off | Verdict::Withheld => None,
        }
    }

    /// The files behind a name that the step refers to, with a matrix's under `VARIANT/`.
    pub fn files_of(&self, name: &str) -> Result<Tree, Problem> {
        let expansion = self.run.plan.bakefile().expand(name);
        let mut files = Tree::default();
        for name in expansion.steps() {
            let folder = if matches!(expansion, Expansion::Variants(_)) { name } else { "" };
            if let Some(product) = self.product(name) {
                files.graft(folder, &product.files)?;
            }
        }
        Ok(files)
    }

    /// Waits for room, and tells the user that the work has started. Gives nothing if no host
    /// that is left could ever hold `demand`.
    pub async fn reserve(&self, demand: Demand) -> Result<Option<Reservation>> {
        let ticket = self.ticket.get().context("the step has not started")?;
        if !demand.hosts.is_empty() {
            self.run.fleet.open(&self.run).await?;
        }
        self.reporter.activity("waiting for room");
        let Some(grant) = ticket.reserve(demand).await else { return Ok(None) };
        self.announce(grant.placement.host);
        Ok(Some(grant))
    }

    /// Tells the user that work which needs no slot has started.
    pub fn begin(&self) {
        self.stand_aside();
        self.announce(None);
    }

    /// Says that the step will not reserve soon, so that the others need not wait to see.
    pub fn stand_aside(&self) {
        if let Some(ticket) = self.ticket.get() {
            ticket.stand_aside();
        }
    }

    /// Says how the step came to be cached.
    pub fn remark(&self, remark: impl Into<String>) {
        self.record().remark = Some(remark.into());
    }

    /// Names what the step is at, such as `push`, for the report of a failure.
    pub fn enter_stage(&self, stage: &'static str) {
        self.record().stage = Some(stage);
    }

    /// Writes `files` into the folder `dest`, and removes what an earlier run left there.
    pub async fn publish(&self, files: &Tree, dest: &Path) -> Result<()> {
        let (step, files, dest) = (self.clone(), files.clone(), dest.to_owned());
        self.output(async move {
            let _alone = step.lock(publish::lock_key(&step.path(&dest))).await?;
            blocking(move || publish::publish(&step, &files, &dest)).await
        })
        .await
    }

    /// Makes a change that users see: now, or with `--execution=defer-output` once all steps have
    /// succeeded, or never if the run is only looking.
    pub async fn output(
        &self,
        write: impl Future<Output = Result<Vec<Artifact>>> + Send + 'static,
    ) -> Result<()> {
        if self.run.is_dry_run() || self.node().intent == Intent::IfCached {
            return Ok(());
        }
        if self.run.options.execution == Execution::DeferOutput {
            self.record().deferred.push(write.boxed());
            return Ok(());
        }
        self.write_output(write.boxed()).await
    }

    async fn write_output(&self, write: Output) -> Result<()> {
        let before = self.record().stage.replace("output");
        let artifacts = write.await?;
        let mut record = self.record();
        record.artifacts.extend(artifacts);
        record.stage = before;
        Ok(())
    }

    fn announce(&self, host: Option<usize>) {
        let mut record = self.record();
        let Some(reason) = record.reason.clone() else { return };
        let hosts = self.run.fleet.hosts();
        let host = host.map(|host| hosts[host].name().to_owned());
        record.host = host.clone().or(record.host.take());
        if !std::mem::replace(&mut record.has_announced, true) {
            record.began = Some(self.run.began.elapsed());
            self.reporter
                .send(StepEvent::Started { reason, host: host.filter(|_| hosts.len() > 1) });
        }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
