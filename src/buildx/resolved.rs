//! A target whose inputs and secrets have been found, and what has been built of it so far.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio::sync::OnceCell;

use super::node_build::NodeBuild;
use super::request::{self, Agent, Context, Inputs, git, policy, secrets};
use super::{Builders, Executor, Workspace};
use crate::bakefile::{Definition, Target};
use crate::engine::buildkit::{Attachables, Attributes};
use crate::engine::host::Image;
use crate::error::Problem;
use crate::event::Reporter;

/// It is built by its own step, or for a target that builds on it.
pub struct ResolvedTarget {
    pub name: String,
    pub target: Arc<Target>,
    pub inputs: Inputs,
    /// Where it is built, as are the targets that it builds on.
    pub builders: Arc<Builders>,
    /// The labels that `BUILDX_GIT_LABELS` asks for.
    pub git_labels: Attributes,
    pub(super) definition: Arc<Definition>,
    pub(super) workspace: Arc<Workspace>,
    /// Whether later builds must get the very result of the first.
    pub(super) keeps_result: bool,
    pub(super) credentials: Attachables,
    pub(super) image: OnceCell<Image>,
    node_builds: OnceCell<NodeBuilds>,
    agents: Arc<[Agent]>,
    /// The same target on the builder that took over from a lost one.
    moved: OnceLock<Arc<Self>>,
}

/// By the position of the node.
pub(super) type NodeBuilds = BTreeMap<usize, NodeBuild>;

impl ResolvedTarget {
    /// `from_steps` holds those of its `contexts` that name other steps. `is_reused` says that it
    /// may be built again later in the run, as a parent or for deferred outputs.
    pub async fn new(
        workspace: &Arc<Workspace>,
        builders: Arc<Builders>,
        definition: &Definition,
        target: &Target,
        from_steps: BTreeMap<String, Context>,
        is_reused: bool,
        reporter: &Reporter,
    ) -> Result<Self> {
        let (definition, target) = (Arc::new(definition.clone()), Arc::new(target.clone()));
        let mut inputs =
            Inputs::gather(workspace, &definition, &target, from_steps, reporter).await?;
        inputs.move_parents(&builders);
        policy::refuse_local(workspace, &definition, &target, &inputs.dockerfile)?;
        let (credentials, agents) = secrets::of_target(workspace, &definition, &target).await?;
        let mut git_labels = Attributes::new();
        if git::wants_labels(&workspace.environment)
            && let Some(checkout) = git::checkout(&inputs, workspace).await
        {
            git_labels = checkout.labels(inputs.dockerfile.path().as_deref());
        }
        Ok(Self {
            name: definition.name.clone(),
            keeps_result: is_reused || target.no_cache || !target.no_cache_filter.is_empty(),
            workspace: workspace.clone(),
            target,
            inputs,
            git_labels,
            definition,
            credentials,
            image: OnceCell::new(),
            node_builds: OnceCell::new(),
            agents: agents.into(),
            moved: OnceLock::new(),
            builders,
        })
    }

    /// The same target on `builders`, where nothing of it has been built unless it was moved before.
    pub fn moved_to(self: &Arc<Self>, builders: &Arc<Builders>) -> Arc<Self> {
        if Arc::ptr_eq(&self.builders, builders) {
            return self.clone();
        }
        let moved = self.moved.get_or_init(|| {
            let mut inputs = self.inputs.clone();
            inputs.move_parents(builders);
            Arc::new(Self {
                name: self.name.clone(),
                target: self.target.clone(),
                inputs,
                builders: builders.clone(),
                git_labels: self.git_labels.clone(),
                definition: self.definition.clone(),
                workspace: self.workspace.clone(),
                keeps_result: self.keeps_result,
                credentials: self.credentials.clone(),
                image: OnceCell::new(),
                node_builds: OnceCell::new(),
                agents: self.agents.clone(),
                moved: OnceLock::new(),
            })
        });
        moved.moved_to(builders)
    }

    /// Builds it on every node, and exports nothing.
    pub async fn build(&self, executor: &Executor) -> Result<()> {
        let node_builds = self.node_builds(executor).await?.values();
        try_join_all(node_builds.map(|it| it.result(self, executor))).await.map(drop)
    }

    /// It is boxed because it needs those of the target's parents.
    pub(super) fn node_builds<'a>(
        &'a self,
        executor: &'a Executor,
    ) -> BoxFuture<'a, Result<&'a NodeBuilds>> {
        let making = async move {
            let assigned = executor.builders.assign(&self.target.platforms).await?;
            let is_split = assigned.len() > 1;
            let each = assigned.iter().map(|(&node, platforms)| {
                request::prepare(self, executor, node, platforms, is_split)
            });
            Ok(assigned.keys().copied().zip(try_join_all(each).await?).collect())
        };
        self.node_builds.get_or_try_init(|| making).boxed()
    }

    /// Those that have been made so far.
    pub(super) fn prepared(&self) -> impl Iterator<Item = &NodeBuild> {
        self.node_builds.get().into_iter().flat_map(BTreeMap::values)
    }

    /// Points `problem` at the line of `attribute`.
    pub(super) fn blame(&self, attribute: &str, problem: Problem) -> Problem {
        problem.at(self.definition.place_of(attribute))
    }
}
