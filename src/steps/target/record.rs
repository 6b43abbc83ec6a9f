//! `--skip-unchanged`: what a target read and made last time, and whether that is still so.

use anyhow::Result;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::Planned;
use crate::bakefile::{Kind, Writes};
use crate::blocking::blocking;
use crate::buildx::export::Outputs;
use crate::buildx::{NOT_RECORDED, ReadSet};
use crate::digest::Digest;
use crate::engine::host::Image;
use crate::files::Tree;
use crate::plan::Intent;
use crate::publish::Owner;
use crate::steps::step::Step;
use crate::store::{KeyParts, Stored};

/// A target's last build with one key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// Or why that cannot be known.
    #[serde(rename = "seen")]
    pub read_set: Result<ReadSet, String>,
    #[serde(rename = "publication")]
    pub outputs: Outputs,
    pub image: Option<Image>,
    #[serde(skip)]
    pub files: Tree,
}

impl Record {
    /// Only what other steps use.
    pub fn unexported(image: Option<Image>, files: Tree) -> Self {
        Self { read_set: Err(NOT_RECORDED.into()), outputs: Outputs::default(), image, files }
    }
}

pub enum Lookup {
    Hit(Box<Record>),
    /// With the reason to build.
    Miss(String),
}

/// The record, if all that it read is unchanged and all that it made is in place.
pub async fn look_up(step: &Step, planned: &Planned, key_parts: KeyParts) -> Result<Lookup> {
    if step.options().skip_unchanged {
        step.update_history(|history| history.key_parts = Some(key_parts.clone()));
    }
    if let Some(call) = &planned.resolved.target.call {
        return Ok(Lookup::Miss(format!("it has the call `{}`", call.name)));
    }
    if let Some(reason) = planned.resolved.why_never_skipped().filter(|_| !step.node().rebuild) {
        return Ok(Lookup::Miss(reason));
    }
    let stored = step.look_in_store(key_parts.key()).await?.found();
    let record = stored.and_then(|Stored { files, facts, .. }| {
        Some(Record { files, ..serde_json::from_value(facts).ok()? })
    });
    let Some(record) = record else { return step.explain(key_parts).await.map(Lookup::Miss) };
    if let Some(reason) = changed_image(step, planned, &record).await {
        return Ok(Lookup::Miss(reason));
    }
    let step = step.clone();
    blocking(move || match changed_file(&step, &record) {
        Some(reason) => Ok(Lookup::Miss(reason)),
        None => keep_outputs(&step, &record.outputs).map(|()| Lookup::Hit(Box::new(record))),
    })
    .await
}

pub async fn save(step: &Step, key: Digest, record: Record) -> Result<()> {
    let name = step.name().to_owned();
    step.with_store(move |store| {
        // A path that is not UTF-8 cannot be written down, which costs only the next skip.
        let facts = serde_json::to_value(&record).unwrap_or_default();
        store.save_result(key, &Stored { step: name, files: record.files, facts })
    })
    .await
}

async fn changed_image(step: &Step, planned: &Planned, record: &Record) -> Option<String> {
    let bases = match (&record.read_set, &record.outputs.untraceable) {
        (Err(reason), _) => return Some(reason.clone()),
        (_, Some(output)) => return Some(format!("{output} cannot be checked")),
        (Ok(read_set), None) => &read_set.bases,
    };
    let bases = bases.iter().map(|image| (image, "the base image", "has changed"));
    let made = record.outputs.images.iter().map(|it| (it, "its output", "is no longer in place"));
    let changes = bases.chain(made).map(async |(image, role, change)| {
        let is_current = image.is_current(&planned.resolved.builders, step.environment()).await;
        (!is_current).then(|| format!("{role} {} {change}", image.subject()))
    });
    join_all(Vec::from_iter(changes)).await.into_iter().flatten().next()
}

fn changed_file(step: &Step, record: &Record) -> Option<String> {
    let mut reads = record.read_set.iter().flat_map(|read_set| &read_set.reads);
    // What cannot be read is left for the build to report.
    let input = reads.find_map(|read| {
        read.change(step.store()).unwrap_or_else(|error| Some(format!("{error:#}")))
    });
    input.or_else(|| {
        let output = record.outputs.placed.iter().find(|placed| !placed.is_intact())?;
        Some(format!("its output `{}` is no longer in place", step.shown(&output.path)))
    })
}

/// Tells the publisher that the recorded files are this run's outputs too.
fn keep_outputs(step: &Step, Outputs { placed, emptied, .. }: &Outputs) -> Result<()> {
    if step.is_dry_run() || step.node().intent != Intent::Run {
        return Ok(());
    }
    let (bakefile, publisher) = (step.bakefile(), step.publisher());
    let owner = Owner { step: step.name(), place: step.definition().place_of("output") };
    publisher.keep_export(&owner, placed, emptied)?;
    // Only other kinds of step read a folder's index.
    if bakefile.steps.values().any(|other| other.kind() != Kind::Target) {
        let all = bakefile.paths.destinations.iter();
        for own in all.filter(|it| it.step == step.name() && it.writes == Writes::AnyFile) {
            publisher.index_export(step.name(), &own.path, placed)?;
        }
    }
    Ok(())
}
