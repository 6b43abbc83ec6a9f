//! What a build read, so that a later run can tell whether it would give the same result.
//!
//! The frontend's definition lists every folder, image and address that a build reads, as a
//! compiler's dependency file does, so no Dockerfile is parsed here. Any doubt means building.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::export::images;
use super::node_build::NodeBuild;
use super::{Executor, ExpectedImage, ResolvedTarget};
use crate::blocking::blocking;
use crate::changes::FolderRead;
use crate::digest::Digest;
use crate::engine::buildkit::{Sessions, Solved, Source};
use crate::files::{Filter, Folder};
use crate::registry::Reference;

/// The reason to build a target when reads are not recorded.
pub const NOT_RECORDED: &str = "BuildKit decides what to redo";

/// The files and base images that a build read, by their content.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReadSet {
    pub reads: Vec<FolderRead>,
    pub bases: Vec<ExpectedImage>,
}

/// The folders and images that a build reads, by name.
#[derive(Default)]
pub struct Sources {
    pub folders: Vec<(PathBuf, Filter)>,
    pub images: Vec<String>,
}

impl ReadSet {
    pub fn sources(&self) -> Sources {
        let images = self.bases.iter().filter_map(|base| match base {
            ExpectedImage::Image { name, .. } | ExpectedImage::Pushed { name, .. } => {
                Some(name.clone())
            }
            ExpectedImage::Layout { .. } => None,
        });
        let folders = self.reads.iter().map(|read| (read.folder.clone(), read.filter.clone()));
        Sources { folders: folders.collect(), images: images.collect() }
    }

    /// The digest of all that went into the build, for the key of a target that builds on it.
    pub fn identity(&self, key: Digest) -> Digest {
        // Which folder held what matters only if there are several.
        if self.reads.iter().any(|read| read.folder != self.reads[0].folder) {
            let reads = self.reads.iter().map(|read| (read.folder.to_string_lossy(), read.content));
            return Digest::of_json(&(key, BTreeSet::from_iter(reads), &self.bases));
        }
        let reads = BTreeSet::from_iter(self.reads.iter().map(|read| read.content));
        Digest::of_json(&(key, reads, &self.bases))
    }
}

impl ResolvedTarget {
    /// What its builds on all nodes read, or why that cannot be known.
    pub fn read_set(&self) -> Result<ReadSet, String> {
        let mut all = ReadSet::default();
        for first in self.prepared().filter_map(|node_build| node_build.first.get()) {
            let read_set = first.read_set.clone()?;
            all.reads.extend(read_set.reads);
            all.bases.extend(read_set.bases);
        }
        Ok(all)
    }

    /// Unlike [`Self::read_set`], it is known whether or not reads are recorded.
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::default();
        let solves = self.prepared().flat_map(|it| it.solves(it.first.get().map(|it| &it.solved)));
        for (sessions, solved) in solves {
            for source in solved.sources().into_iter().flatten() {
                match source {
                    Source::Image(name) => sources.images.push(name),
                    Source::Folder { session, name, filter }
                        if let Some(Folder::Disk(folder)) =
                            sessions.by_id(&session).and_then(|it| it.folder(&name)) =>
                    {
                        sources.folders.push((folder, filter));
                    }
                    Source::Folder { .. } | Source::Remote { .. } => {}
                }
            }
        }
        sources
    }

    /// Why the target must be built whatever was recorded, if it must.
    pub fn why_never_skipped(&self) -> Option<String> {
        let (target, inputs) = (&self.target, &self.inputs);
        let is_dockerfile = |image: &String| {
            let repository =
                image.parse::<Reference>().map(|image| image.repository).unwrap_or_default();
            repository.trim_end_matches("-upstream").ends_with("docker/dockerfile")
        };
        let reasons = [
            (!self.workspace.records_reads, NOT_RECORDED),
            (target.pull, "it has `pull`"),
            (target.no_cache || !target.no_cache_filter.is_empty(), "it has `no-cache`"),
            (inputs.dockerfile.folder.is_none(), "its Dockerfile is in a remote context"),
            (
                inputs.frontend(target).is_some_and(|image| !is_dockerfile(&image)),
                "its frontend may read anything",
            ),
            (
                target.attest.iter().any(|attest| attest.kind == "sbom" && !attest.disabled),
                "its SBOM scanner may change",
            ),
            (
                inputs.parents().any(|(_, parent)| parent.identity.is_none()),
                "a target that it builds on is never skipped",
            ),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason.into())
    }
}

/// What the images that `solved` starts from are at this moment.
pub(super) async fn base_images(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    solved: &Solved,
    executor: &Executor,
) -> Result<Vec<ExpectedImage>, String> {
    resolved.why_never_skipped().map_or(Ok(()), Err)?;
    // The frontend has just read them, and the key holds what they were when the step began.
    if !resolved.inputs.is_current(&executor.workspace, &resolved.definition) {
        return Err("its Dockerfile or an ignore file changed while it was being built".into());
    }
    let mut sources =
        BTreeSet::from_iter(resolved.inputs.frontend(&resolved.target).map(Source::Image));
    for (_, solved) in node_build.solves(Some(solved)) {
        sources.extend(solved.sources().map_err(|problem| problem.message)?);
    }
    for (_, parent) in resolved.inputs.parents() {
        let built = parent.resolved.prepared().filter_map(|it| it.first.get());
        for inherited in built.flat_map(|first| first.solved.sources()).flatten() {
            sources.remove(&inherited);
        }
    }
    let mut bases = Vec::new();
    for source in sources {
        match source {
            Source::Image(name) if !node_build.context_stages.includes(&name) => {
                let found = base(&name, resolved, node_build, executor).await;
                bases.extend(
                    found.map_err(|_| format!("the base image `{name}` cannot be checked"))?,
                );
            }
            Source::Remote { pinned: false, .. } => {
                return Err("it reads an address that no checksum or commit pins".into());
            }
            _ => {}
        }
    }
    Ok(bases)
}

async fn base(
    name: &str,
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    executor: &Executor,
) -> Result<Vec<ExpectedImage>> {
    let mut reference: Reference = name.parse()?;
    // The frontend adds the digest that it found to a name that had none.
    let found = reference.digest.take();
    let written = (
        String::from_utf8_lossy(&resolved.inputs.dockerfile.text),
        serde_json::to_string(&*resolved.target)?,
    );
    if found
        .map(|digest| digest.to_string())
        .is_some_and(|hex| written.0.contains(&hex) || written.1.contains(&hex))
    {
        return Ok(Vec::new());
    }
    let name = reference.or_latest().to_string();
    let mut bases = Vec::new();
    if let Some(engine) = node_build.client.node().engine() {
        let id = images::id_of(engine, &name).await?;
        bases.push(ExpectedImage::Image { context: None, name: name.clone(), id: id.clone() });
        if id.is_some() {
            return Ok(bases);
        }
    }
    let digest = match found {
        Some(digest) => digest,
        None => executor.builders.registry.resolve(&name.parse()?).await?,
    };
    bases.push(ExpectedImage::Pushed { name, digest, insecure: false });
    Ok(bases)
}

/// Completes `bases` with the files that were sent for `solved`, now that it is built.
pub(super) async fn with_files(
    node_build: &NodeBuild,
    solved: &Solved,
    bases: Result<Vec<ExpectedImage>, String>,
    executor: &Executor,
) -> Result<ReadSet, String> {
    let mut read_set = ReadSet { bases: bases?, reads: Vec::new() };
    for (sessions, solved) in Vec::from_iter(node_build.solves(Some(solved))) {
        let reads = reads(sessions, solved, executor).await;
        read_set
            .reads
            .extend(reads.ok().flatten().ok_or("its files changed while it was being built")?);
    }
    Ok(read_set)
}

async fn reads(
    sessions: &Sessions,
    solved: &Solved,
    executor: &Executor,
) -> Result<Option<Vec<FolderRead>>> {
    let mut reads = Vec::new();
    for source in solved.sources()? {
        let Source::Folder { session, name, mut filter } = source else { continue };
        // Another session's folder is a parent's, and a made one is among the key parts.
        let Some(session) = sessions.by_id(&session) else { continue };
        let Some(Folder::Disk(folder)) = session.folder(&name) else { continue };
        let Some(sent) = session.listing(&name, &filter) else { return Ok(None) };
        filter.omit = Folder::Disk(folder.clone()).relative(&executor.workspace.withheld());
        let store = executor.workspace.store.clone();
        let Some(read) = blocking(move || FolderRead::of(folder, filter, sent, &store)).await?
        else {
            return Ok(None);
        };
        reads.push(read);
    }
    Ok(Some(reads))
}
