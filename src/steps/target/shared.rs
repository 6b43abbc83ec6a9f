//! A target's builds in terms that hold on any machine, for the shared result cache.
//!
//! A fresh runner has no images, and building one again seldom gives the same bytes. So a target
//! that only feeds other steps is not built while its recorded inputs are unchanged: jobs look for
//! results under the images that those inputs once gave, and only one that finds none has it built.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{Planned, TargetImage, TargetProduct, key};
use crate::buildx::{Executor, ReadSet, export};
use crate::digest::Digest;
use crate::engine::host::{Image, ImageContent};
use crate::files::{Folder, Tree};
use crate::steps::step::Step;
use crate::store::Stored;

/// Branches differ in the files that a target reads, and runners in the bytes that it gives.
const BUILDS_KEPT: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
struct SharedBuild {
    /// With each folder named by its position among the target's contexts.
    #[serde(rename = "seen")]
    read_set: ReadSet,
    image: Option<ImageContent>,
}

/// What is known of a target's builds, here and elsewhere.
#[derive(Clone)]
pub struct SharedBuilds {
    planned: Planned,
    key: Digest,
    /// Newest first.
    builds: Vec<SharedBuild>,
}

/// An image that is not built until something has to run in it.
pub struct LazyImage {
    /// What the target's present inputs have given before. There is at least one.
    pub recorded: Vec<Image>,
    shared: SharedBuilds,
    built: OnceCell<Image>,
}

impl SharedBuilds {
    /// Gives nothing if there is no shared cache, or the target is never skipped.
    pub async fn load(step: &Step, planned: &Planned) -> Result<Option<Self>> {
        let Planned { resolved, uses } = planned;
        let is_wanted = !step.shared_caches().is_empty() && (uses.image || uses.parent);
        if !is_wanted || resolved.target.call.is_some() || resolved.why_never_skipped().is_some() {
            return Ok(None);
        }
        let key = key::shared(resolved).await?.key();
        let mut shared = Self { planned: planned.clone(), key, builds: Vec::new() };
        let own = step.with_store(move |store| store.result(key)).await?.found();
        let others = step.shared_caches().fetch(key).await.map(|(stored, _)| stored);
        let lists = others.into_iter().chain(own);
        let lists = lists.flat_map(|it| serde_json::from_value::<Vec<SharedBuild>>(it.facts));
        for build in lists.flatten() {
            if !shared.builds.iter().any(|known| shared.is_same(known, &build)) {
                shared.builds.push(build);
            }
        }
        Ok(Some(shared))
    }

    /// Records a build for others, and gives its identity in the key of a target on top.
    pub async fn add(
        &self,
        step: &Step,
        read_set: &ReadSet,
        image: Option<&Image>,
    ) -> Result<Option<Digest>> {
        let folders = self.folders();
        let position = |folder: &PathBuf| {
            Some(folders.iter().position(|own| own == folder)?.to_string().into())
        };
        let Some(read_set) = rename_folders(read_set, position) else { return Ok(None) };
        let build = SharedBuild { read_set, image: image.map(|image| image.content.clone()) };
        if !step.is_dry_run() {
            let others = self.builds.iter().filter(|other| !self.is_same(other, &build));
            let builds: Vec<_> = [&build].into_iter().chain(others).take(BUILDS_KEPT).collect();
            let stored = Stored { facts: serde_json::to_value(builds)?, ..Stored::default() };
            step.save_result(self.key, stored).await?;
        }
        Ok(Some(build.read_set.identity(self.key)))
    }

    /// The target's product without building it, if nothing of it is to be seen by the user and
    /// a recorded build read what is here now.
    pub async fn lazy_product(&self, step: &Step) -> Result<Option<TargetProduct>> {
        let (Planned { resolved, uses }, bakefile) = (&self.planned, step.bakefile());
        let is_asked_for = bakefile
            .requested
            .iter()
            .any(|it| bakefile.expand(it).steps().contains(&resolved.name));
        let has_outputs = !resolved.target.tags.is_empty()
            || resolved.target.outputs.iter().any(|output| output.kind != "cacheonly");
        if is_asked_for || has_outputs || uses.files || step.node().rebuild {
            return Ok(None);
        }
        let mut current = Vec::new();
        for build in self.builds.iter().filter(|build| build.image.is_some() || !uses.image) {
            if self.is_current(step, &build.read_set).await? {
                current.push(build);
            }
        }
        let Some(newest) = current.first() else { return Ok(None) };
        let parent = self.planned.as_parent(Some(newest.read_set.identity(self.key)));
        let recorded = current.into_iter().filter_map(|build| {
            let (name, content) = (export::image_name(resolved), build.image.clone()?);
            Some(Image { name, pinned: String::new(), platform: None, content })
        });
        let recorded = Vec::from_iter(recorded);
        let image = recorded.first().cloned().map(|image| {
            let lazy = LazyImage { recorded, shared: self.clone(), built: OnceCell::new() };
            TargetImage { image, lazy: Some(Arc::new(lazy)) }
        });
        step.explain_hit(
            "the result cache knows its inputs, so it is built only if a job has to run",
        );
        Ok(Some(TargetProduct { files: Tree::default(), image, parent }))
    }

    async fn is_current(&self, step: &Step, read_set: &ReadSet) -> Result<bool> {
        let folders = self.folders();
        let path =
            |position: &PathBuf| folders.get(position.to_str()?.parse::<usize>().ok()?).cloned();
        let Some(ReadSet { reads, bases }) = rename_folders(read_set, path) else {
            return Ok(false);
        };
        let bases = bases
            .iter()
            .map(|it| it.is_current(&self.planned.resolved.builders, step.environment()));
        if join_all(Vec::from_iter(bases)).await.contains(&false) {
            return Ok(false);
        }
        step.with_store(move |store| {
            Ok(reads.iter().all(|it| matches!(it.change(store), Ok(None))))
        })
        .await
    }

    fn is_same(&self, one: &SharedBuild, other: &SharedBuild) -> bool {
        one.image == other.image
            && one.read_set.identity(self.key) == other.read_set.identity(self.key)
    }

    fn folders(&self) -> Vec<PathBuf> {
        let on_disk = self.planned.resolved.inputs.folders().filter_map(|folder| match folder {
            Folder::Disk(path) => Some(path.clone()),
            Folder::Made { .. } => None,
        });
        on_disk.collect()
    }
}

impl LazyImage {
    /// Builds it, once, as part of `step` and in that step's log.
    pub fn build<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, Result<Image>> {
        let resolved = &self.shared.planned.resolved;
        let building = async move {
            let mut planned = self.shared.planned.clone();
            loop {
                match self.build_on(step, &planned).await {
                    Err(error) => planned = planned.move_after(step, error).await?,
                    outcome => return outcome,
                }
            }
        };
        step.unblock_scheduler();
        step.reporter.activity(format!("waiting for its image, {}", resolved.name));
        async move { self.built.get_or_try_init(|| building).await.cloned() }.boxed()
    }

    async fn build_on(&self, step: &Step, planned: &Planned) -> Result<Image> {
        let (resolved, _room) = (&planned.resolved, planned.reserve(step).await?);
        step.reporter.activity(format!("building its image, {}", resolved.name));
        let make = async |executor: Executor| export::image(resolved, &executor).await.cloned();
        let image = planned.execute(step, make).await?;
        if let Ok(read_set) = resolved.read_set() {
            self.shared.add(step, &read_set, Some(&image)).await?;
        }
        Ok(image)
    }
}

fn rename_folders(
    read_set: &ReadSet,
    rename: impl Fn(&PathBuf) -> Option<PathBuf>,
) -> Option<ReadSet> {
    let mut renamed = read_set.clone();
    for read in &mut renamed.reads {
        read.folder = rename(&read.folder)?;
    }
    Some(renamed)
}
