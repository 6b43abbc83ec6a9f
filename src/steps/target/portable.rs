//! A target's record in terms that hold on any machine, for the shared result cache.
//!
//! A fresh runner has no images, and building one again seldom gives the same bytes. So a target
//! that only feeds other steps is put off while its recorded inputs stand: jobs look for results
//! under the images that those inputs once gave, and only one that finds none has it built.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};

use super::inputs::Context;
use super::recipe::Recipe;
use super::unchanged::{self, Seen};
use super::{Builders, Parent, TargetImage, TargetProduct, Wants, Work, images};
use crate::bakefile::Target;
use crate::digest::Digest;
use crate::engine::host::{Image, ImageContent};
use crate::files::{Folder, Tree};
use crate::steps::blocking;
use crate::steps::step::Step;
use crate::store::{KeyParts, Stored};

const METHOD: &str = "shared target 1";
/// Branches differ in the files that a target reads, and runners in the bytes that it gives.
const BUILDS_KEPT: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
struct Build {
    /// With each folder named by its position among the target's contexts.
    seen: Seen,
    image: Option<ImageContent>,
}

/// What is known of a target's builds, here and elsewhere.
#[derive(Clone)]
pub struct Portable {
    recipe: Arc<Recipe>,
    builders: Arc<Builders>,
    key: Digest,
    /// Newest first.
    builds: Vec<Build>,
}

/// An image that is not built until something has to run in it.
pub struct Postponed {
    /// What the target's present inputs have given before. There is at least one.
    pub recorded: Vec<Image>,
    portable: Portable,
    built: tokio::sync::OnceCell<Image>,
}

impl Portable {
    /// Gives nothing if there is no shared cache, or the target is never skipped.
    pub(super) async fn load(
        step: &Step,
        recipe: &Arc<Recipe>,
        builders: &Arc<Builders>,
        wants: Wants,
    ) -> Result<Option<Self>> {
        let is_wanted = !step.shared_caches().is_empty() && (wants.image || wants.parent);
        if !is_wanted || recipe.target.call.is_some() || unchanged::doubt(step, recipe).is_some() {
            return Ok(None);
        }
        let key = key_parts(step, recipe, builders).await?.key();
        let mut portable =
            Self { recipe: recipe.clone(), builders: builders.clone(), key, builds: Vec::new() };
        let store = step.store().clone();
        let own = blocking(move || store.result(key)).await?.found();
        let shared = step.shared_caches().fetch(key).await.map(|(stored, _)| stored);
        let lists = shared
            .into_iter()
            .chain(own)
            .flat_map(|stored| serde_json::from_value::<Vec<Build>>(stored.facts));
        for build in lists.flatten() {
            if !portable.knows(&build) {
                portable.builds.push(build);
            }
        }
        Ok(Some(portable))
    }

    /// Records a build for others, and gives what stands for it in the key of a target on top.
    pub(super) async fn share(
        &self,
        step: &Step,
        seen: &Result<Seen, String>,
        image: Option<&Image>,
    ) -> Result<Option<Digest>> {
        let folders = folders(&self.recipe);
        let label = |folder: &PathBuf| {
            Some(folders.iter().position(|own| own == folder)?.to_string().into())
        };
        let Some(seen) = seen.clone().ok().and_then(|seen| moved(seen, label)) else {
            return Ok(None);
        };
        let build = Build { seen, image: image.map(|image| image.content.clone()) };
        if !step.is_dry_run() {
            let others = self.builds.iter().filter(|other| !self.is_same(other, &build));
            let builds: Vec<_> = [&build].into_iter().chain(others).take(BUILDS_KEPT).collect();
            step.save_result(
                self.key,
                Stored { facts: serde_json::to_value(builds)?, ..Stored::default() },
            )
            .await?;
        }
        Ok(Some(build.seen.identity(self.key)))
    }

    /// The target's product without building it, if nothing of it is to be seen by the user and
    /// a recorded build read what is here now.
    pub(super) async fn postpone(
        &self,
        step: &Step,
        wants: Wants,
    ) -> Result<Option<TargetProduct>> {
        let (target, bakefile) = (&self.recipe.target, step.bakefile());
        let is_asked_for = bakefile
            .requested
            .iter()
            .any(|name| bakefile.expand(name).steps().contains(&self.recipe.name));
        let has_outputs = !target.tags.is_empty()
            || target.outputs.iter().any(|output| output.kind != "cacheonly");
        if is_asked_for || has_outputs || wants.files || step.node().rebuild {
            return Ok(None);
        }
        let mut standing = Vec::new();
        for build in self.builds.iter().filter(|build| build.image.is_some() || !wants.image) {
            if self.stands(step, &build.seen).await? {
                standing.push(build);
            }
        }
        let Some(newest) = standing.first() else { return Ok(None) };
        let identity = Some(newest.seen.identity(self.key));
        let parent = wants.parent.then(|| Parent { recipe: self.recipe.clone(), identity });
        let name = images::local_name("target", &self.recipe.name, step);
        let absent = |build: &Build| {
            Some(Image {
                name: name.clone(),
                pinned: String::new(),
                platform: None,
                content: build.image.clone()?,
            })
        };
        let recorded: Vec<Image> = standing.into_iter().filter_map(absent).collect();
        let image = recorded.first().cloned().map(|image| {
            let postponed =
                Postponed { recorded, portable: self.clone(), built: Default::default() };
            TargetImage { image, postponed: Some(Arc::new(postponed)) }
        });
        step.explain_hit(
            "the result cache knows its inputs, so it is built only if a job has to run",
        );
        Ok(Some(TargetProduct { files: Tree::default(), image, parent }))
    }

    async fn stands(&self, step: &Step, seen: &Seen) -> Result<bool> {
        let folders = folders(&self.recipe);
        let locate = |label: &PathBuf| folders.get(label.to_str()?.parse::<usize>().ok()?).cloned();
        let Some(Seen { mut reads, bases }) = moved(seen.clone(), locate) else { return Ok(false) };
        let bases = bases.iter().map(|proof| proof.holds(&self.builders, step.environment()));
        if join_all(Vec::from_iter(bases)).await.contains(&false) {
            return Ok(false);
        }
        let store = step.store().clone();
        blocking(move || Ok(reads.iter_mut().all(|read| matches!(read.change(&store), Ok(None)))))
            .await
    }

    fn knows(&self, build: &Build) -> bool {
        self.builds.iter().any(|known| self.is_same(known, build))
    }

    fn is_same(&self, one: &Build, other: &Build) -> bool {
        one.image == other.image && one.seen.identity(self.key) == other.seen.identity(self.key)
    }
}

impl Postponed {
    /// Builds it, once, as part of `step` and in that step's log.
    pub fn build<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, Result<Image>> {
        let Portable { recipe, builders, .. } = &self.portable;
        let building = async move {
            let _room = builders.room.acquire().await?;
            let _slot = step.reserve(super::demand(step, recipe, builders)).await?;
            step.reporter.activity(format!("building its image, {}", recipe.name));
            let make = async |work: Work| images::for_jobs(recipe, &work).await.cloned();
            let image = Work::on(step, builders, recipe, make).await?;
            self.portable.share(step, &Seen::of(recipe), Some(&image)).await?;
            anyhow::Ok(image)
        };
        step.unblock_scheduler();
        step.reporter.activity(format!("waiting for its image, {}", recipe.name));
        async move { self.built.get_or_try_init(|| building).await.cloned() }.boxed()
    }
}

/// As [`unchanged::key parts`], without paths, addresses, or caches, which differ by branch.
async fn key_parts(step: &Step, recipe: &Recipe, builders: &Builders) -> Result<KeyParts> {
    let (mut key_parts, inputs) = (KeyParts::new(METHOD), &recipe.inputs);
    let bare =
        Target { cache_from: Vec::new(), cache_to: Vec::new(), ..Target::clone(&recipe.target) };
    key_parts.add_attributes(&bare)?;
    if bare.platforms.is_empty() {
        key_parts.add("the platform", &builders.clients[0].platforms().await?.first());
    }
    key_parts.add("the environment", &recipe.ambient);
    key_parts.add_digest("the Dockerfile", Digest::of(&inputs.dockerfile.text));
    key_parts.add("the ignore files", &inputs.ignore_files);
    inputs.add_withheld(step, &mut key_parts);
    let made = inputs.contexts().map(|context| match context {
        Context::Folder(Folder::Made { identity, .. }) | Context::Layout(_, identity) => {
            Some(*identity)
        }
        Context::Parent(parent) => parent.identity,
        Context::Folder(Folder::Disk(_)) | Context::Remote(_) | Context::Image(_) => None,
    });
    key_parts.add("the contexts", &Vec::from_iter(made));
    Ok(key_parts)
}

fn folders(recipe: &Recipe) -> Vec<PathBuf> {
    let on_disk = recipe.inputs.folders().filter_map(|folder| match folder {
        Folder::Disk(path) => Some(path.clone()),
        Folder::Made { .. } => None,
    });
    on_disk.collect()
}

fn moved(mut seen: Seen, rename: impl Fn(&PathBuf) -> Option<PathBuf>) -> Option<Seen> {
    for read in &mut seen.reads {
        read.folder = rename(&read.folder)?;
    }
    Some(seen)
}
