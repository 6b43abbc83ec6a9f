//! One run of a plan: what its steps share, and how their endings become outcomes.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::step::{Completion, Step};
use super::{job, target};
use crate::bakefile::Kind;
use crate::buildx;
use crate::engine::connect::Hosts;
use crate::environment::Environment;
use crate::event::{Event, Events, Outcome, PlannedStep, StepEvent};
use crate::fleet::Fleet;
use crate::plan::{Intent, Node, Plan};
use crate::publish::Publisher;
use crate::schedule::{self, Ending, Graph, OnFailure, SlotRequester, Slots, Task, Worker};
use crate::store::{History, SharedCaches, Store};

/// What a step that has never run is taken to last, so that long chains still start first.
const UNKNOWN_DURATION: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Execution {
    /// Cancel everything at the first failure
    FailFast,
    /// Finish all that can finish
    DeferError,
    /// Finish all that can finish, and publish nothing unless all succeed
    DeferOutput,
}

pub enum Purpose {
    Build,
    /// Find out what would run, and change nothing.
    DryRun,
    /// Build what this job needs, then hand its container to the user.
    Shell(String, job::Terminal),
}

pub struct Options {
    pub purpose: Purpose,
    pub execution: Execution,
    pub step_limit: Option<usize>,
    pub skip_unchanged: bool,
    /// False if no job may use its `compile-cache`.
    pub compile_cache: bool,
    /// Files that vbake itself writes, which are therefore no job's input.
    pub reports: Vec<PathBuf>,
    pub targets: buildx::Settings,
}

impl Options {
    /// A build server's defaults.
    pub fn new(purpose: Purpose) -> Self {
        let execution = Execution::DeferError;
        let (reports, targets) = Default::default();
        Self {
            purpose,
            execution,
            step_limit: None,
            skip_unchanged: true,
            compile_cache: true,
            reports,
            targets,
        }
    }
}

/// What a run is given.
pub struct Setup {
    pub plan: Plan,
    pub environment: Environment,
    pub options: Options,
    pub store: Arc<Store>,
    pub shared_caches: SharedCaches,
    pub hosts: Hosts,
    pub events: Events,
}

/// What all the steps of a run share. A step reaches it only through the methods of [`Step`].
pub(super) struct Run {
    pub plan: Plan,
    pub environment: Environment,
    pub options: Options,
    pub store: Arc<Store>,
    pub shared_caches: SharedCaches,
    pub fleet: Fleet,
    pub events: Events,
    pub began: Instant,
    pub slots: Arc<Slots>,
    pub histories: Vec<History>,
    pub completions: Vec<OnceLock<Completion>>,
    pub scans: job::Scans,
    pub publisher: Arc<Publisher>,
    pub targets: target::Shared,
}

/// Runs the plan until it ends or `interrupt` fires, and gives each step's outcome in plan order.
pub async fn run(setup: Setup, interrupt: &CancellationToken) -> Result<Vec<Arc<Outcome>>> {
    let (run, graph) = Run::new(setup)?;
    let planned = run.plan.nodes().iter().zip(&run.histories).map(|(node, history)| PlannedStep {
        name: node.name.clone(),
        expected: history.duration(),
    });
    run.events.send(Event::Planned(planned.collect()));
    let project = run.environment.working_dir();
    tokio::select! {
        checked = job::refuse_impossible(&run.plan, &run.histories, &run.fleet, project) => checked?,
        () = interrupt.cancelled() => {}
    }

    let steps: Vec<Step> = (0..run.plan.nodes().len()).map(|id| Step::new(&run, id)).collect();
    let worker = StepWorker { outcomes: steps.iter().map(|_| OnceLock::new()).collect(), steps };
    let on_failure = match run.options.execution {
        Execution::FailFast => OnFailure::CancelAll,
        Execution::DeferError | Execution::DeferOutput => OnFailure::KeepGoing,
    };
    let work = async {
        schedule::drive(graph, &run.slots, &worker, on_failure, interrupt).await;
        worker.publish_deferred(interrupt).await
    };
    let (outcomes, ()) = tokio::join!(work, run.remove_abandoned());
    run.slots.leave_budget();
    tokio::join!(
        run.fleet.finish_cleanup(),
        interrupt.run_until_cancelled(run.shared_caches.settle())
    );
    Ok(outcomes)
}

impl Run {
    fn new(setup: Setup) -> Result<(Arc<Self>, Graph)> {
        let Setup { plan, environment, options, store, shared_caches, hosts, events } = setup;
        let history = |node: &Node| store.history(environment.working_dir(), &node.name);
        let histories = plan.nodes().iter().map(history).collect::<Result<Vec<_>>>()?;
        let tasks = plan.nodes().iter().enumerate().map(|(id, node)| {
            let kind = (node.intent == Intent::Run).then(|| plan.definition(id).kind());
            Task {
                dependencies: node.dependencies.iter().map(|edge| edge.step).collect(),
                expected: histories[id].duration().unwrap_or(UNKNOWN_DURATION),
                may_reserve: matches!(kind, Some(Kind::Job | Kind::Target)),
                elastic: kind == Some(Kind::Job),
            }
        });
        let graph = Graph::new(tasks.collect());
        let slots = Slots::new(&graph, options.step_limit);
        let fleet = Fleet::new(hosts, &environment, slots.clone(), events.clone())?;
        let is_dry_run = matches!(options.purpose, Purpose::DryRun);
        let run = Self {
            fleet: if is_dry_run { fleet.for_dry_run() } else { fleet },
            began: Instant::now(),
            completions: histories.iter().map(|_| OnceLock::new()).collect(),
            scans: job::Scans::default(),
            publisher: Arc::new(Publisher::new(store.clone(), environment.working_dir())),
            targets: target::Shared::default(),
            histories,
            slots,
            plan,
            environment,
            options,
            store,
            shared_caches,
            events,
        };
        Ok((Arc::new(run), graph))
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self.options.purpose, Purpose::DryRun)
    }

    /// Removes the containers of runs on this store that died without doing so.
    async fn remove_abandoned(&self) {
        let mut definitions = self.plan.bakefile().steps.values();
        if self.is_dry_run() || !definitions.any(|definition| definition.kind() == Kind::Job) {
            return;
        }
        let count = self.fleet.remove_abandoned(&self.store).await;
        if count > 0 {
            self.events.send(Event::Notice(format!("removing containers of a dead run: {count}")));
        }
    }
}

/// The steps, as the scheduler sees them.
struct StepWorker {
    steps: Vec<Step>,
    outcomes: Vec<OnceLock<Arc<Outcome>>>,
}

impl Worker for StepWorker {
    fn start(&self, id: usize, requester: SlotRequester) -> BoxFuture<'static, bool> {
        let step = self.steps[id].clone();
        async move { step.execute(requester).await }.boxed()
    }

    fn ended(&self, id: usize, ending: Ending) {
        let step = &self.steps[id];
        let outcome = Arc::new(step.outcome(ending));
        step.reporter.send(StepEvent::Ended(outcome.clone()));
        self.outcomes[id].get_or_init(|| outcome);
    }
}

impl StepWorker {
    /// Writes the outputs that `--execution=defer-output` held back, if no step has failed.
    async fn publish_deferred(&self, interrupt: &CancellationToken) -> Vec<Arc<Outcome>> {
        let mut outcomes: Vec<_> =
            self.outcomes.iter().filter_map(OnceLock::get).cloned().collect();
        let mut all_succeeded = outcomes.iter().all(|outcome| outcome.failure.is_none());
        for (step, outcome) in self.steps.iter().zip(&mut outcomes) {
            let outputs = step.take_deferred();
            if outputs.is_empty() || !all_succeeded || interrupt.is_cancelled() {
                continue;
            }
            let written = interrupt.run_until_cancelled(step.write_outputs(outputs)).await;
            let ending = written.unwrap_or(Ending::Cancelled);
            all_succeeded = ending == Ending::Succeeded;
            *outcome = Arc::new(step.outcome(ending));
        }
        outcomes
    }
}
