//! One step's view of the run: its dependencies' products, room to work, and its outputs.

mod cache;
mod ending;
mod product;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::debug;

pub use self::cache::CacheLookup;
pub(crate) use self::product::or_skip;
pub use self::product::{Completion, OrSkipped, Product};
use super::job::{Scans, Terminal};
use super::run::{Execution, Options, Purpose, Run};
use super::target;
use crate::bakefile::{Bakefile, Definition};
use crate::blocking::blocking;
use crate::environment::Environment;
use crate::error::Problem;
use crate::event::{Artifact, Compile, Reporter, StepEvent};
use crate::files::Tree;
use crate::fleet::Fleet;
use crate::plan::{Intent, Node, Plan};
use crate::publish::{self, Publisher};
use crate::schedule::{Demand, Reservation, SlotRequester};
use crate::store::{History, SharedCaches, Store};

const LOG: &str = "vbake::step";

/// Writes something that users see, and lists the files among it.
type Output = BoxFuture<'static, Result<Vec<Artifact>>>;

/// Clones stand for the same step.
#[derive(Clone)]
pub struct Step {
    pub reporter: Reporter,
    run: Arc<Run>,
    id: usize,
    requester: Arc<OnceLock<SlotRequester>>,
    state: Arc<Mutex<StepState>>,
}

/// What the step has done so far.
#[derive(Default)]
struct StepState {
    /// Why it is working. A step that ends well without one was cached.
    reason: Option<String>,
    /// How it came to be cached, if that is worth saying.
    hit_reason: Option<String>,
    began: Option<Duration>,
    has_announced: bool,
    host: Option<String>,
    stage: Option<&'static str>,
    history: History,
    artifacts: Vec<Artifact>,
    compiles: Vec<Compile>,
    deferred: Vec<Output>,
    error: Option<anyhow::Error>,
    log: Option<PathBuf>,
}

impl Step {
    pub(super) fn new(run: &Arc<Run>, id: usize) -> Self {
        let log = run.store.log_path(run.environment.working_dir(), &run.plan.nodes()[id].name);
        Self {
            run: run.clone(),
            reporter: Reporter::new(run.events.clone(), id, log),
            id,
            requester: Arc::default(),
            state: Arc::new(Mutex::new(StepState {
                history: run.histories[id].clone(),
                ..StepState::default()
            })),
        }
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

    pub fn plan(&self) -> &Plan {
        &self.run.plan
    }

    pub fn bakefile(&self) -> &Bakefile {
        self.run.plan.bakefile()
    }

    pub fn environment(&self) -> &Environment {
        &self.run.environment
    }

    pub fn options(&self) -> &Options {
        &self.run.options
    }

    pub fn is_dry_run(&self) -> bool {
        self.run.is_dry_run()
    }

    /// The user's terminal, if this is the job that `vbake shell` names.
    pub fn terminal(&self) -> Option<&Terminal> {
        match &self.options().purpose {
            Purpose::Shell(job, terminal) if job == self.name() => Some(terminal),
            _ => None,
        }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.run.fleet
    }

    pub fn shared_caches(&self) -> &SharedCaches {
        &self.run.shared_caches
    }

    pub fn scans(&self) -> &Scans {
        &self.run.scans
    }

    pub fn publisher(&self) -> &Arc<Publisher> {
        &self.run.publisher
    }

    pub fn targets(&self) -> &target::Shared {
        &self.run.targets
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
    pub fn update_history(&self, change: impl FnOnce(&mut History)) {
        change(&mut self.state().history);
    }

    /// Waits for room, and tells the user that the work has started. Gives nothing if no host
    /// that is left could ever hold `demand`.
    pub async fn reserve(&self, demand: Demand) -> Result<Option<Reservation>> {
        let requester = self.requester.get().context("the step has not started")?;
        if !demand.hosts.is_empty() {
            self.run.fleet.capacities().await?;
        }
        self.reporter.activity("waiting for cores and memory");
        let began = Instant::now();
        let Some(reservation) = requester.reserve(demand).await else { return Ok(None) };
        debug!(target: LOG, "has its cores after {:.1?}", began.elapsed());
        self.announce(reservation.placement.host);
        Ok(Some(reservation))
    }

    /// Tells the user that work which needs no slot has started.
    pub fn announce_start(&self) {
        self.unblock_scheduler();
        self.announce(None);
    }

    /// Says that the step will not reserve soon, so that the others need not wait to see.
    pub fn unblock_scheduler(&self) {
        if let Some(requester) = self.requester.get() {
            requester.unblock_scheduler();
        }
    }

    /// Says how the step came to be cached.
    pub fn explain_hit(&self, reason: impl Into<String>) {
        self.state().hit_reason = Some(reason.into());
    }

    /// Adds to what the step's outcome says of its compile cache.
    pub fn record_compiles(&self, compiles: Vec<Compile>) {
        self.state().compiles.extend(compiles);
    }

    /// Names what the step is at, such as `push`, for the report of a failure.
    pub fn enter_stage(&self, stage: &'static str) {
        debug!(target: LOG, "enters the stage `{stage}`");
        self.state().stage = Some(stage);
    }

    /// Writes `files` into the folder `dest`, and removes what an earlier run left there.
    pub async fn publish(&self, files: &Tree, dest: &Path) -> Result<()> {
        let (step, files, dest) = (self.clone(), files.clone(), dest.to_owned());
        self.output(async move {
            let _alone = step.lock(publish::lock_key(&step.path(&dest))).await?;
            blocking(move || super::dest::write(&step, &files, &dest)).await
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
            self.state().deferred.push(write.boxed());
            return Ok(());
        }
        self.write_output(write.boxed()).await
    }

    async fn write_output(&self, write: Output) -> Result<()> {
        let before = self.state().stage.replace("output");
        let began = Instant::now();
        let artifacts = write.await?;
        debug!(target: LOG, "checked or wrote an output in {:.1?}", began.elapsed());
        let mut state = self.state();
        state.artifacts.extend(artifacts);
        state.stage = before;
        Ok(())
    }

    /// Tells the user, once, that the work has started, and on which host.
    pub fn announce(&self, host: Option<usize>) {
        let mut state = self.state();
        let Some(reason) = state.reason.clone() else { return };
        let hosts = self.run.fleet.hosts();
        let host = host.map(|host| hosts[host].name().to_owned());
        state.host = host.clone().or(state.host.take());
        if !std::mem::replace(&mut state.has_announced, true) {
            state.began = Some(self.run.began.elapsed());
            self.reporter
                .send(StepEvent::Started { reason, host: host.filter(|_| hosts.len() > 1) });
        }
    }

    fn state(&self) -> MutexGuard<'_, StepState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
