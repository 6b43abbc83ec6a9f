//! A `target`: a Dockerfile built by BuildKit, as `docker buildx bake` would build it.
//!
//! A [`Recipe`] is a target with its inputs found. It has a `Part` on each daemon that builds some
//! of its platforms, and a part is built once for each thing that is wanted of it: an image for
//! jobs, files for jobs, and its own outputs. All but the first of those builds only export.

mod builders;
mod caches;
mod call;
mod deliver;
mod destination;
mod git;
mod helper;
mod images;
mod inputs;
mod metadata;
mod options;
mod outputs;
mod part;
mod policy;
mod portable;
mod proof;
mod publication;
mod push;
mod reads;
mod recipe;
mod remote_definition;
mod secrets;
mod stand_ins;
mod support;
mod transcript;
mod unchanged;
mod unordered;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::mpsc;

use self::builders::Builders;
pub use self::builders::{Results, Settings, Shared};
pub use self::call::Answer;
use self::destination::Content;
pub use self::outputs::check_destinations;
use self::outputs::{Destination, Export};
use self::portable::Portable;
pub use self::portable::Postponed;
use self::proof::Proof;
use self::publication::Publication;
use self::recipe::Recipe;
pub use self::remote_definition::{Fetched, fetch_definition};
pub use self::support::lacking;
use self::transcript::Watch;
use self::unchanged::{Record, Seen};
use self::unordered::Sources;
use super::blocking;
use super::run::Execution;
use super::step::{OrSkipped, Step, or_skip};
use crate::bakefile::Target;
use crate::digest::Digest;
use crate::engine::host::Image;
use crate::event::{Artifact, LineBuffer};
use crate::files::Tree;
use crate::plan::Carries;
use crate::schedule::{Demand, Resources};

pub struct TargetProduct {
    /// Its final stage, if a step takes its files.
    pub files: Tree,
    /// Set if a job runs in it.
    pub image: Option<TargetImage>,
    /// Set if another target builds on it.
    pub parent: Option<Parent>,
}

#[derive(Clone)]
pub struct TargetImage {
    pub image: Image,
    /// Set if `image` is only recorded, and has yet to be built.
    pub postponed: Option<Arc<Postponed>>,
}

/// What a target hands to those that build on it.
#[derive(Clone)]
pub struct Parent {
    recipe: Arc<Recipe>,
    /// Stands for all that went into it, if that is known.
    identity: Option<Digest>,
}

/// What other steps want of a target.
#[derive(Clone, Copy)]
struct Wants {
    image: bool,
    files: bool,
    parent: bool,
}

/// A step at work: where it builds, and where the status goes.
#[derive(Clone)]
struct Work {
    step: Step,
    builders: Arc<Builders>,
    watch: Watch,
}

pub async fn run(step: &Step, target: &Target) -> Result<OrSkipped<TargetProduct>> {
    let carries = |what| step.node().dependents.iter().any(|edge| edge.carries == what);
    let wants = Wants {
        image: carries(Carries::Image),
        files: carries(Carries::Files),
        parent: carries(Carries::Parent),
    };
    let is_deferred = step.options().execution == Execution::DeferOutput;
    let is_shared =
        wants.parent || is_deferred || target.no_cache || !target.no_cache_filter.is_empty();
    let builders = Builders::of(step).await?;
    let recipe = Arc::new(Recipe::new(step, target, &builders, is_shared).await?);
    unordered::warn_if_not_loaded(step, &recipe, &builders);
    let key_parts = unchanged::key_parts(step, &recipe, &builders, wants)?;
    let key = key_parts.key();
    if step.options().skip_unchanged {
        step.update_history(|history| history.key_parts = Some(key_parts.clone()));
    }

    let checked = match &target.call {
        Some(call) => Err(format!("it has the call `{}`", call.name)),
        None => unchanged::check(step, &recipe, &builders, &key_parts).await?,
    };
    let portable = Portable::load(step, &recipe, &builders, wants).await?;
    if let (Err(_), Some(portable)) = (&checked, &portable)
        && let Some(product) = portable.postpone(step, wants).await?
    {
        return Ok(OrSkipped::Done(product));
    }
    let record = match checked {
        Ok(record) => {
            record.seen.iter().for_each(|seen| Sources::recorded(seen).warn(step));
            let (reporter, publication) = (step.clone(), record.publication.clone());
            step.output(async move { Ok(report(&reporter, &publication)) })
                .await
                .map(|()| record)?
        }
        Err(reason) => {
            or_skip!(step.start_work(reason));
            let record = build(step, &recipe, &builders, wants, key).await;
            recipe.sources().warn(step);
            record?
        }
    };
    let shared = match portable {
        Some(portable) => portable.share(step, &record.seen, record.image.as_ref()).await?,
        None => None,
    };
    let identity = shared.or(record.seen.ok().map(|seen| seen.identity(key)));
    let parent = wants.parent.then_some(Parent { recipe, identity });
    let image = record.image.map(|image| TargetImage { image, postponed: None });
    Ok(OrSkipped::Done(TargetProduct { files: record.files, image, parent }))
}

async fn build(
    step: &Step,
    recipe: &Arc<Recipe>,
    builders: &Arc<Builders>,
    wants: Wants,
    key: Digest,
) -> Result<Record> {
    if builders.room.available_permits() == 0 {
        step.unblock_scheduler();
    }
    let _room = builders.room.acquire().await?;
    let _slot = step.reserve(demand(step, recipe, builders)).await?;
    let mut record =
        Work::on(step, builders, recipe, async |work| for_others(recipe, wants, &work).await)
            .await?;
    if recipe.target.call.is_some() {
        return Ok(record);
    }
    let (owner, builders, shared, unfinished) =
        (step.clone(), builders.clone(), recipe.clone(), record.clone());
    step.output(async move { finish(&owner, &builders, &shared, key, unfinished).await }).await?;
    record.seen = Seen::of(recipe);
    Ok(record)
}

/// A build takes its share of the engine that it runs on. Elsewhere, only `-j` holds it back.
fn demand(step: &Step, recipe: &Recipe, builders: &Builders) -> Demand {
    let (fleet, engine) = (step.fleet(), builders.clients[0].node().engine());
    let host = engine
        .and_then(|engine| fleet.hosts().iter().position(|host| host.name() == engine.address()));
    let Some(host) = host else { return Demand::default() };
    let was_quick = step.history().seconds.is_some_and(|seconds| seconds < 5.0);
    let cores = match (recipe.inputs.may_run_commands(&recipe.target), was_quick) {
        (false, _) => 1.0 / 16.0,
        (true, true) => 0.25,
        (true, false) => 1.0,
    };
    Demand {
        hosts: vec![host],
        declared: Resources::new(0.0, recipe.target.resources.memory.unwrap_or(0)),
        assumed: Resources::new(cores, 0),
        ..Demand::default()
    }
}

/// Makes what other steps want, and with deferred outputs does all the work that can fail.
async fn for_others(recipe: &Recipe, wants: Wants, work: &Work) -> Result<Record> {
    let mut record = Record::default();
    if let Some(call) = &recipe.target.call {
        return call::ask(recipe, call, work).await.map(|()| record);
    }
    let parts = recipe.parts(work).await?;
    for part in parts.values() {
        let exports = publication::exports_of(recipe, part, parts.len() > 1, work).await?;
        publication::warn(recipe, part, &exports, work).await?;
    }
    if wants.image {
        record.image = Some(images::for_jobs(recipe, work).await?.clone());
    }
    if wants.files {
        record.files = files_for_jobs(recipe, work).await?;
    }
    if work.step.options().execution == Execution::DeferOutput {
        futures::future::try_join_all(parts.values().map(|part| part.result(recipe, work))).await?;
    }
    Ok(record)
}

/// The final stage, in the store.
async fn files_for_jobs(recipe: &Recipe, work: &Work) -> Result<Tree> {
    let mut files = Tree::default();
    for part in recipe.parts(work).await?.values() {
        let scratch =
            Destination::Folder { path: work.step.store().scratch().into(), delete: false };
        let exported =
            deliver::privately(recipe, part, work, Export::new("local", scratch)).await?;
        let (inbox, store) =
            (exported.inbox().context("files were asked for")?, work.step.store().clone());
        files.graft("", &blocking(move || destination::into_store(&inbox, &store)).await?)?;
    }
    Ok(files)
}

/// Makes the target's own outputs, and records the build.
async fn finish(
    step: &Step,
    builders: &Arc<Builders>,
    recipe: &Recipe,
    key: Digest,
    mut record: Record,
) -> Result<Vec<Artifact>> {
    record.publication =
        Work::on(step, builders, recipe, async |work| publication::publish(recipe, &work).await)
            .await?;
    if step.node().dependents.iter().any(|edge| edge.carries == Carries::Order) {
        // A tag may have moved since it was asked about.
        builders.proofs.clear();
    }
    let artifacts = report(step, &record.publication);
    if step.options().skip_unchanged {
        record.seen = Seen::of(recipe);
        let in_engine = |image: &Image| Proof::Image {
            context: None,
            name: image.name.clone(),
            id: Some(image.pinned.clone()),
        };
        record.publication.proofs.extend(record.image.as_ref().map(in_engine));
        let step = step.clone();
        blocking(move || unchanged::save(&step, key, &record)).await?;
    }
    Ok(artifacts)
}

/// Hands in the metadata, and lists the files that are in place.
fn report(step: &Step, publication: &Publication) -> Vec<Artifact> {
    step.options()
        .targets
        .results()
        .metadata
        .insert(step.name().into(), publication.metadata.clone());
    let artifact = |placed: &destination::Placed| match placed.content {
        Content::File { sha256, size } => {
            Some(Artifact { path: step.shown(&placed.path), sha256, size })
        }
        Content::Folder | Content::Link(_) => None,
    };
    publication.placed.iter().filter_map(artifact).collect()
}

impl Work {
    /// Does `job`, with its status in the step's log.
    async fn on<T>(
        step: &Step,
        builders: &Arc<Builders>,
        recipe: &Recipe,
        job: impl AsyncFnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        let (sender, updates) = mpsc::channel(64);
        let work = Self { step: step.clone(), builders: builders.clone(), watch: Watch(sender) };
        let settings = &step.options().targets;
        let lines =
            LineBuffer::masking(recipe.credentials.secrets.values().map(|secret| &secret[..]))?;
        let relaying = transcript::relay(updates, &step.reporter, lines, settings.wants_raw_status);
        let (outcome, warnings) = tokio::join!(builders.watched(job(work)), relaying);
        settings.results().warnings.extend(warnings?);
        outcome
    }
}
