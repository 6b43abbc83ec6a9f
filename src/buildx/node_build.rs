//! A target's request to one node of the builder, and the solves that carry it out.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::compat::{ContextStages, Support};
use super::read_set::{self, NOT_RECORDED, ReadSet};
use super::request::{Caches, ContextBuild};
use super::{Executor, ResolvedTarget};
use crate::engine::buildkit::{
    Attributes, Build, Client, Exports, Request, Sessions, Sink, Solved,
};
use crate::error::{Fault, Problem};
use crate::network::ErrorClass;

pub struct NodeBuild {
    pub client: Arc<Client>,
    pub request: Request,
    pub sessions: Sessions,
    pub caches: Caches,
    /// The builds that prepared its contexts.
    pub context_builds: Vec<ContextBuild>,
    pub context_stages: ContextStages,
    pub first: OnceCell<FirstBuild>,
}

/// What the first solve on a node found out.
pub struct FirstBuild {
    pub solved: Solved,
    /// What it read, or why that cannot be known.
    pub read_set: Result<ReadSet, String>,
    /// Keeps the results alive, so that later builds share them even if caching is off.
    _holder: Option<Build>,
}

/// A build whose work is done, and which waits to be exported.
pub struct Evaluated<'a> {
    node_build: &'a NodeBuild,
    build: Build,
    solved: Solved,
}

impl NodeBuild {
    /// Builds the target, short of exporting it.
    pub async fn build(
        &self,
        resolved: &ResolvedTarget,
        executor: &Executor,
        exports: &Exports,
    ) -> Result<Evaluated<'_>> {
        executor.enter_stage("build");
        let (mut build, solved) =
            self.solve(resolved, executor, self.request.clone(), exports).await?;
        let is_first = !self.first.initialized();
        // Before the work, which may take hours in which a tag moves.
        let bases = if is_first {
            read_set::base_images(resolved, self, &solved, executor).await
        } else {
            Ok(Vec::new())
        };
        if let Err(problem) = build.evaluate(&solved).await {
            return Err(self.explain(resolved, problem).await.into());
        }
        self.context_stages.verify(executor).await?;
        let first = async {
            let read_set = read_set::with_files(self, &solved, bases, executor).await;
            let holder = if resolved.keeps_result { Some(self.hold(&solved).await?) } else { None };
            anyhow::Ok(FirstBuild { solved: solved.clone(), read_set, _holder: holder })
        };
        self.first.get_or_try_init(|| first).await?;
        Ok(Evaluated { node_build: self, build, solved })
    }

    /// The solves of its contexts and then `own`, each with the sessions that served it.
    pub fn solves<'a>(
        &'a self,
        own: Option<&'a Solved>,
    ) -> impl Iterator<Item = (&'a Sessions, &'a Solved)> {
        let contexts = self.context_builds.iter().map(|it| (&it.sessions, &it.solved));
        contexts.chain(own.map(|solved| (&self.sessions, solved)))
    }

    /// Whether there is something to note, check or keep once the work is done.
    pub fn has_work_after_build(&self, resolved: &ResolvedTarget, executor: &Executor) -> bool {
        executor.workspace.records_reads || resolved.keeps_result || !self.context_stages.is_empty()
    }

    /// Builds and exports in one request, which spares the daemon a pass over the definition.
    /// Gives the build's id, and the exporters' response.
    pub async fn build_and_export(
        &self,
        resolved: &ResolvedTarget,
        executor: &Executor,
        exports: &Exports,
    ) -> Result<(String, Attributes)> {
        executor.enter_stage("build");
        let (build, solved) = self.solve(resolved, executor, self.request.clone(), exports).await?;
        let id = build.id().to_owned();
        let response = match build.finish(&solved).await {
            Ok(response) => response,
            Err(problem) => return Err(self.explain(resolved, problem).await.into()),
        };
        let _ = self.first.set(FirstBuild {
            solved,
            read_set: Err(NOT_RECORDED.into()),
            _holder: None,
        });
        Ok((id, response))
    }

    /// Runs the frontend, and builds nothing.
    pub async fn solve(
        &self,
        resolved: &ResolvedTarget,
        executor: &Executor,
        mut request: Request,
        exports: &Exports,
    ) -> Result<(Build, Solved)> {
        if exports.internal {
            request.options.retain(|key, _| !key.starts_with("attest:"));
        }
        let mut build = self.client.open(&self.sessions.own, &request, exports).await?;
        build.watch(executor.status.0.clone());
        match build.solve().await {
            Ok(solved) => Ok((build, solved)),
            Err(problem) => Err(self.explain(resolved, problem).await.into()),
        }
    }

    /// The result, which is built now if it has not been.
    pub async fn result(&self, resolved: &ResolvedTarget, executor: &Executor) -> Result<&Solved> {
        if !self.first.initialized() {
            self.build(resolved, executor, &Exports::internal())
                .await?
                .export(HashMap::new())
                .await?;
        }
        Ok(&self.first.get().expect("a build has succeeded").solved)
    }

    async fn hold(&self, solved: &Solved) -> Result<Build> {
        let mut holder =
            self.client.open(&self.sessions.own, &self.request, &Exports::internal()).await?;
        holder.adopt(solved).await?;
        Ok(holder)
    }

    async fn explain(&self, resolved: &ResolvedTarget, mut problem: Problem) -> Problem {
        let dockerfile = &resolved.inputs.dockerfile;
        problem.place = problem.place.map(|place| self.context_stages.original(place, dockerfile));
        // When a transfer fails here, the daemon may report only that it gave up on the rest.
        if problem.message.ends_with("context canceled") {
            let contexts = self.context_builds.iter().map(|it| &it.sessions);
            let cause = contexts.chain([&self.sessions]).find_map(Sessions::send_failure);
            problem.message = cause.unwrap_or(problem.message);
        }
        if ErrorClass::of_message(&problem.message) == ErrorClass::Unreachable {
            problem.fault = Fault::Unreachable;
        }
        match Support::of(&self.client).await {
            Ok(support) => {
                support.advise(problem, resolved.inputs.frontend(&resolved.target).is_some())
            }
            Err(_) => problem,
        }
    }
}

impl Evaluated<'_> {
    pub fn id(&self) -> &str {
        self.build.id()
    }

    /// Exports the result, with `sinks` for the exporters that send it here.
    pub async fn export(self, sinks: HashMap<usize, Sink>) -> Result<Attributes, Problem> {
        let finishing = self.build.finish(&self.solved);
        if sinks.is_empty() {
            finishing.await
        } else {
            self.node_build.sessions.own.receiving(sinks, finishing).await
        }
    }
}
