//! A target in its run: its inputs from other steps, its builder, and what it asks of the scheduler.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;

use crate::bakefile::{Kind, NamedContext, Target};
use crate::buildx::{Builders, Context, Executor, Parent, ResolvedTarget, Workspace};
use crate::digest::Digest;
use crate::error::{Fault, Problem};
use crate::files::{Folder, Opener};
use crate::once::Once;
use crate::plan::Carries;
use crate::schedule::{Demand, Reservation, Resources};
use crate::steps::run::Execution;
use crate::steps::step::Step;

/// How many targets build at once without `-j`. More only lengthen the daemon's own queues.
const DEFAULT_LIMIT: usize = 32;

/// What the targets of a run share. The first that needs it makes it.
#[derive(Default)]
pub struct Shared {
    workspace: OnceLock<Arc<Workspace>>,
    /// By the address of the engine.
    builders: Once<String, Arc<Builders>>,
}

#[derive(Clone)]
pub struct Planned {
    pub resolved: Arc<ResolvedTarget>,
    pub uses: Uses,
}

/// What other steps use of a target.
#[derive(Clone, Copy)]
pub struct Uses {
    pub image: bool,
    pub files: bool,
    /// Another target builds on it.
    pub parent: bool,
    /// A step reads one of its own outputs, such as a tag.
    pub outputs: bool,
}

impl Planned {
    pub async fn new(step: &Step, target: &Target) -> Result<Self> {
        let carries = |what| step.node().dependents.iter().any(|edge| edge.carries == what);
        let uses = Uses {
            image: carries(Carries::Image),
            files: carries(Carries::Files),
            parent: carries(Carries::Parent),
            outputs: carries(Carries::Order),
        };
        let builders = builders(step).await?;
        let is_reused = uses.parent || step.options().execution == Execution::DeferOutput;
        let (definition, contexts) = (step.definition(), contexts_from_steps(step, target)?);
        let resolved = ResolvedTarget::new(
            workspace(step),
            builders,
            definition,
            target,
            contexts,
            is_reused,
            &step.reporter,
        );
        Ok(Self { resolved: Arc::new(resolved.await?), uses })
    }

    /// Does `work` on the builder, as part of `step` and in that step's log.
    pub async fn execute<T>(
        &self,
        step: &Step,
        work: impl AsyncFnOnce(Executor) -> Result<T>,
    ) -> Result<T> {
        let owner = step.clone();
        let on_stage = move |stage| owner.enter_stage(stage);
        Executor::run(&self.resolved, &step.reporter, on_stage, work).await
    }

    /// Waits for the build's share of the engine that it runs on, if that is one of the hosts.
    pub async fn reserve(&self, step: &Step) -> Result<Option<Reservation>> {
        let anywhere = Demand { default_limit: Some(DEFAULT_LIMIT), ..Demand::default() };
        let Some(host) = self.host(step) else { return step.reserve(anywhere).await };
        let ResolvedTarget { inputs, target, .. } = &*self.resolved;
        let was_quick = step.history().seconds.is_some_and(|seconds| seconds < 5.0);
        // Asking the engine for its size would add a tenth to such a run.
        if was_quick && step.plan().nodes().len() == 1 && target.resources.memory.is_none() {
            step.announce(Some(host));
            return Ok(None);
        }
        let cores = match (inputs.may_run_commands(target), was_quick) {
            (false, _) => 1.0 / 16.0,
            (true, true) => 0.25,
            (true, false) => 1.0,
        };
        let demand = Demand {
            hosts: vec![host],
            declared: Resources::new(0.0, target.resources.memory.unwrap_or(0)),
            assumed: Resources::new(cores, 0),
            ..anywhere
        };
        step.reserve(demand).await
    }

    /// The target on another host, if `error` came from losing its own. Otherwise `error`.
    pub async fn move_after(&self, step: &Step, error: anyhow::Error) -> Result<Self> {
        let host = self.host(step).filter(|_| Fault::of(&error) == Fault::Unreachable);
        let Some(host) = host else { return Err(error) };
        if !step.fleet().has_other_engine(host) || !step.fleet().is_lost(host).await {
            return Err(error);
        }
        let moved = Self { resolved: self.resolved.moved_to(&builders(step).await?), ..*self };
        // `--builder` may name the lost engine.
        if moved.host(step).is_some_and(|host| !step.fleet().live().any(|live| live == host)) {
            return Err(error);
        }
        let engine = &moved.resolved.builders.engine;
        step.reporter
            .warn(Problem::failed(format!("starting again on {engine}, because {error:#}")));
        step.publisher().release(step.name());
        Ok(moved)
    }

    /// What targets that build on this one are given, if there are any.
    pub fn as_parent(&self, identity: Option<Digest>) -> Option<Parent> {
        self.uses.parent.then(|| Parent { resolved: self.resolved.clone(), identity })
    }

    /// The position of the host whose engine is the builder.
    fn host(&self, step: &Step) -> Option<usize> {
        let engine = self.resolved.builders.clients[0].node().engine()?;
        step.fleet().hosts().iter().position(|host| host.name() == engine.address())
    }
}

fn workspace(step: &Step) -> &Arc<Workspace> {
    step.targets().workspace.get_or_init(|| {
        Arc::new(Workspace::new(
            step.bakefile(),
            step.options().targets.clone(),
            step.environment().clone(),
            step.store().clone(),
            step.publisher().clone(),
            step.options().skip_unchanged,
        ))
    })
}

async fn builders(step: &Step) -> Result<Arc<Builders>, Problem> {
    let (fleet, settings) = (step.fleet(), &step.options().targets);
    let engine = fleet.engine().await.endpoint().clone();
    let address = engine.address().to_owned();
    let making = async {
        Builders::new(settings, engine, fleet.deadline(), step.environment()).map(Arc::new)
    };
    step.targets().builders.get(address, making).await
}

fn contexts_from_steps(step: &Step, target: &Target) -> Result<BTreeMap<String, Context>> {
    let mut contexts = BTreeMap::new();
    for (key, context) in &target.contexts {
        let NamedContext::Step(kind, name) = context else { continue };
        let context = if *kind == Kind::Target {
            let parent = step.target_product(name).and_then(|product| product.parent.clone());
            let is_off =
                || Problem::invalid(format!("it builds on `{name}`, whose `when` is false"));
            Context::Parent(parent.ok_or_else(|| step.blame("contexts", is_off()))?)
        } else {
            let store = step.store().clone();
            let open: Opener = Arc::new(move |file| {
                Ok(Box::new(store.read(file).map_err(std::io::Error::other)?))
            });
            Context::Folder(Folder::of_tree(&step.files_of(name)?, &open))
        };
        contexts.insert(key.clone(), context);
    }
    Ok(contexts)
}
