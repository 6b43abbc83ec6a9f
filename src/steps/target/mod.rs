//! The life of a `target` step: plan, key, look up, build, export, record.
//!
//! What the target means to BuildKit is left to `buildx`.

mod key;
mod planned;
mod record;
mod shared;
mod unordered;

use std::sync::Arc;

use anyhow::Result;

use self::planned::Planned;
pub use self::planned::Shared;
use self::record::{Lookup, Record};
pub use self::shared::LazyImage;
use self::shared::SharedBuilds;
use super::run::Execution;
use super::step::{OrSkipped, Step, or_skip};
use crate::bakefile::Target;
use crate::buildx::export::{self, Outputs};
use crate::buildx::{Executor, ExpectedImage, Parent, call};
use crate::digest::Digest;
use crate::engine::host::Image;
use crate::event::Artifact;
use crate::files::Tree;
use crate::publish::{Content, Placed};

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
    pub lazy: Option<Arc<LazyImage>>,
}

pub async fn run(step: &Step, target: &Target) -> Result<OrSkipped<TargetProduct>> {
    let mut planned = Planned::new(step, target).await?;
    unordered::warn_if_not_loaded(step, &planned);
    loop {
        match run_on_builder(step, &planned).await {
            Err(error) => planned = planned.move_after(step, error).await?,
            outcome => return outcome,
        }
    }
}

async fn run_on_builder(step: &Step, planned: &Planned) -> Result<OrSkipped<TargetProduct>> {
    let key_parts = key::local(step, planned)?;
    let key = key_parts.key();
    let lookup = record::look_up(step, planned, key_parts).await?;
    let shared = SharedBuilds::load(step, planned).await?;

    let record = match lookup {
        Lookup::Hit(record) => reuse(step, *record).await?,
        Lookup::Miss(reason) => {
            if let Some(shared) = &shared
                && let Some(product) = shared.lazy_product(step).await?
            {
                return Ok(OrSkipped::Done(product));
            }
            or_skip!(step.start_work(reason));
            let record = build(step, planned, key).await;
            unordered::warn(step, &planned.resolved.sources());
            record?
        }
    };

    let Record { read_set, image, files, .. } = record;
    let identity = match (read_set, shared) {
        (Err(_), _) => None,
        (Ok(read_set), None) => Some(read_set.identity(key)),
        (Ok(read_set), Some(shared)) => {
            shared.add(step, &read_set, image.as_ref()).await?.or(Some(read_set.identity(key)))
        }
    };
    let image = image.map(|image| TargetImage { image, lazy: None });
    Ok(OrSkipped::Done(TargetProduct { files, image, parent: planned.as_parent(identity) }))
}

/// Reports a recorded build as if it had just been made.
async fn reuse(step: &Step, record: Record) -> Result<Record> {
    record.read_set.iter().for_each(|read_set| unordered::warn(step, &read_set.sources()));
    let (owner, outputs) = (step.clone(), record.outputs.clone());
    step.output(async move { Ok(report(&owner, &outputs)) }).await?;
    Ok(record)
}

async fn build(step: &Step, planned: &Planned, key: Digest) -> Result<Record> {
    let _room = planned.reserve(step).await?;
    let resolved = &planned.resolved;
    if let Some(call) = &resolved.target.call {
        planned.execute(step, async |executor| call::ask(resolved, call, &executor).await).await?;
        return Ok(Record::unexported(None, Tree::default()));
    }
    let (image, files) = planned
        .execute(step, async |executor| build_for_steps(step, planned, &executor).await)
        .await?;
    let unexported = Record::unexported(image, files);
    step.output(export_and_record(step.clone(), planned.clone(), key, unexported.clone())).await?;
    Ok(Record { read_set: resolved.read_set(), ..unexported })
}

/// Makes what other steps use, and with deferred outputs does all the work that can fail.
async fn build_for_steps(
    step: &Step,
    Planned { resolved, uses, .. }: &Planned,
    executor: &Executor,
) -> Result<(Option<Image>, Tree)> {
    export::check(resolved, executor).await?;
    let image = if uses.image { Some(export::image(resolved, executor).await?) } else { None };
    let files = if uses.files { export::files(resolved, executor).await? } else { Tree::default() };
    if step.options().execution == Execution::DeferOutput {
        resolved.build(executor).await?;
    }
    Ok((image.cloned(), files))
}

/// Makes the target's own outputs, which builds it if no step has needed that.
async fn export_and_record(
    step: Step,
    planned: Planned,
    key: Digest,
    unexported: Record,
) -> Result<Vec<Artifact>> {
    let resolved = &planned.resolved;
    let mut outputs =
        planned.execute(&step, async |executor| export::outputs(resolved, &executor).await).await?;
    if planned.uses.outputs {
        resolved.builders.forget_checked_images();
    }
    let artifacts = report(&step, &outputs);
    if step.options().skip_unchanged {
        outputs.images.extend(unexported.image.as_ref().map(ExpectedImage::in_engine));
        let record = Record { read_set: resolved.read_set(), outputs, ..unexported };
        record::save(&step, key, record).await?;
    }
    Ok(artifacts)
}

/// Adds the target to the metadata file, and lists the files that are in place.
fn report(step: &Step, outputs: &Outputs) -> Vec<Artifact> {
    step.options().targets.results().metadata.insert(step.name().into(), outputs.metadata.clone());
    let artifact = |placed: &Placed| match placed.content {
        Content::File { sha256, size } => {
            Some(Artifact { path: step.shown(&placed.path), sha256, size })
        }
        Content::Folder | Content::Link(_) => None,
    };
    outputs.placed.iter().filter_map(artifact).collect()
}
