//! A target's share of the work on one daemon, and the builds that do it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::Work;
use super::caches::Caches;
use super::helper::Helper;
use super::recipe::Recipe;
use super::stand_ins::StandIns;
use super::support::Support;
use super::unchanged::{self, Seen};
use crate::engine::buildkit::{
    Attributes, Build, Client, Exports, Request, Sessions, Sink, Solved,
};
use crate::error::{Fault, Problem};
use crate::network::ErrorClass;

pub struct Part {
    pub client: Arc<Client>,
    pub request: Request,
    pub sessions: Sessions,
    pub caches: Caches,
    /// The builds that prepared its contexts.
    pub helpers: Vec<Helper>,
    pub stand_ins: StandIns,
    pub first: OnceCell<First>,
}

/// What the first build of a part found out.
pub struct First {
    pub solved: Solved,
    /// What it read, or why that cannot be known.
    pub seen: Result<Seen, String>,
    /// Keeps the results alive, so that later builds share them even if caching is off.
    _holder: Option<Build>,
}

/// A build whose work is done, and which waits to be exported.
pub struct Ready<'a> {
    part: &'a Part,
    build: Build,
    solved: Solved,
}

impl Part {
    /// Builds the target, short of exporting it.
    pub async fn build(
        &self,
        recipe: &Recipe,
        work: &Work,
        delivery: &Exports,
    ) -> Result<Ready<'_>> {
        work.step.enter_stage("build");
        let (mut build, solved) = self.solve(recipe, work, self.request.clone(), delivery).await?;
        let is_first = !self.first.initialized();
        // Before the work, which may take hours in which a tag moves.
        let bases = if is_first {
            unchanged::bases(recipe, self, &solved, work).await
        } else {
            Ok(Vec::new())
        };
        if let Err(problem) = build.evaluate(&solved).await {
            return Err(self.explain(recipe, problem).await.into());
        }
        self.stand_ins.verify(work).await?;
        let first = async {
            let seen = unchanged::seen(self, &solved, bases, work).await;
            let holder = if recipe.is_shared { Some(self.hold(&solved).await?) } else { None };
            anyhow::Ok(First { solved: solved.clone(), seen, _holder: holder })
        };
        self.first.get_or_try_init(|| first).await?;
        Ok(Ready { part: self, build, solved })
    }

    /// Whether there is something to note, check or keep once the work is done.
    pub fn has_sequel(&self, recipe: &Recipe, work: &Work) -> bool {
        work.step.options().skip_unchanged || recipe.is_shared || !self.stand_ins.is_empty()
    }

    /// Builds and exports in one request, which spares the daemon a pass over the definition.
    /// Gives the build's id, and the exporters' response.
    pub async fn build_through(
        &self,
        recipe: &Recipe,
        work: &Work,
        delivery: &Exports,
    ) -> Result<(String, Attributes)> {
        work.step.enter_stage("build");
        let (build, solved) = self.solve(recipe, work, self.request.clone(), delivery).await?;
        let id = build.id().to_owned();
        let response = match build.finish(&solved).await {
            Ok(response) => response,
            Err(problem) => return Err(self.explain(recipe, problem).await.into()),
        };
        let _ = self.first.set(First { solved, seen: Err(unchanged::OFF.into()), _holder: None });
        Ok((id, response))
    }

    /// Runs the frontend, and builds nothing.
    pub async fn solve(
        &self,
        recipe: &Recipe,
        work: &Work,
        mut request: Request,
        delivery: &Exports,
    ) -> Result<(Build, Solved)> {
        if delivery.internal {
            request.options.retain(|key, _| !key.starts_with("attest:"));
        }
        let mut build = self.client.open(&self.sessions.own, &request, delivery).await?;
        build.watch(work.watch.0.clone());
        match build.solve().await {
            Ok(solved) => Ok((build, solved)),
            Err(problem) => Err(self.explain(recipe, problem).await.into()),
        }
    }

    /// The result, which is built now if it has not been.
    pub async fn result(&self, recipe: &Recipe, work: &Work) -> Result<&Solved> {
        if !self.first.initialized() {
            self.build(recipe, work, &Exports::internal()).await?.export(HashMap::new()).await?;
        }
        Ok(&self.first.get().expect("a build has succeeded").solved)
    }

    async fn hold(&self, solved: &Solved) -> Result<Build> {
        let mut holder =
            self.client.open(&self.sessions.own, &self.request, &Exports::internal()).await?;
        holder.adopt(solved).await?;
        Ok(holder)
    }

    async fn explain(&self, recipe: &Recipe, mut problem: Problem) -> Problem {
        let dockerfile = &recipe.inputs.dockerfile;
        problem.place = problem.place.map(|place| self.stand_ins.original(place, dockerfile));
        if ErrorClass::of_message(&problem.message) == ErrorClass::Unreachable {
            problem.fault = Fault::Unreachable;
        }
        match Support::of(&self.client).await {
            Ok(support) => {
                support.advise(problem, recipe.inputs.frontend(&recipe.target).is_some())
            }
            Err(_) => problem,
        }
    }
}

impl Ready<'_> {
    pub fn id(&self) -> &str {
        self.build.id()
    }

    /// Exports the result, with `sinks` for the exporters that send it here.
    pub async fn export(self, sinks: HashMap<usize, Sink>) -> Result<Attributes, Problem> {
        let finishing = self.build.finish(&self.solved);
        if sinks.is_empty() {
            finishing.await
        } else {
            self.part.sessions.own.receiving(sinks, finishing).await
        }
    }
}
