//! A `source`: a download, or a local file or folder, unpacked and patched.

mod archive;
mod download;
mod local;
mod shape;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::download::Download;
use self::local::{Folder, Patch};
use self::shape::Shape;
use super::step::{CacheLookup, OrSkipped, Step, or_skip};
use crate::bakefile::Source;
use crate::blocking::blocking;
use crate::digest::Digest;
use crate::download::wrong_digest;
use crate::error::Problem;
use crate::files::{FileNode, Tree};
use crate::patch;
use crate::store::{KeyParts, Stored};

const METHOD: &str = "source 1";

/// What a source starts from, known by its content before any work is done on it.
enum Origin {
    /// A file that need not be downloaded while the result is stored.
    Pinned(Download, Digest),
    File(FileNode),
    Folder(Folder),
}

pub async fn run(step: &Step, source: &Source) -> Result<OrSkipped<Tree>> {
    // Plan: find out what it starts from, and how that is unpacked.
    step.unblock_scheduler();
    let patches = local::patches(step, &source.patches).await?;
    let (origin, shape) = or_skip!(identify(step, source).await?);

    // Key, and look up.
    let stored = match or_skip!(step.look_up(key_parts(&origin, &shape, &patches)).await?) {
        CacheLookup::Hit(stored) => stored,
        CacheLookup::Miss(miss) => {
            // Run, and store.
            step.announce_start();
            let files = unpack(step, origin, shape).await?;
            let files = apply_patches(step, files, patches).await?;
            miss.store(Stored { files, ..Stored::default() }).await?
        }
    };
    Ok(OrSkipped::Done(stored.files))
}

fn key_parts(origin: &Origin, shape: &Shape, patches: &[Patch]) -> KeyParts {
    // Neither `url` nor `path` is in the key: the same bytes give the same result.
    let mut key_parts = KeyParts::new(METHOD);
    match origin {
        Origin::Pinned(_, sha256) | Origin::File(FileNode { sha256, .. }) => {
            key_parts.add_digest("the file", *sha256);
        }
        Origin::Folder(folder) => key_parts.add_digest("the folder", folder.digest),
    }
    key_parts.add("the way to unpack it", shape);
    for (number, patch) in (1..).zip(patches) {
        key_parts.add_digest(format!("patch {number}, `{}`,", patch.name), patch.file.sha256);
    }
    key_parts
}

async fn identify(step: &Step, source: &Source) -> Result<OrSkipped<(Origin, Shape)>> {
    let blame = |(attribute, problem)| step.blame(attribute, problem);
    let Some(path) = &source.path else {
        let download = Download::new(step, &source.urls)?;
        let shape = Shape::of_file(source, &download.file_name(), false).map_err(blame)?;
        let origin = match source.sha256 {
            Some(sha256) => Origin::Pinned(download, sha256),
            None => {
                if step.is_dry_run() {
                    or_skip!(step.may_work("it has no `sha256`, so its address must be checked"));
                }
                Origin::File(download.unpinned().await?)
            }
        };
        return Ok(OrSkipped::Done((origin, shape)));
    };
    if step.path(path).is_dir() {
        let shape = Shape::of_folder(source).map_err(blame)?;
        let folder = Folder::scan(step, path, &source.inputs).await?;
        return Ok(OrSkipped::Done((Origin::Folder(folder), shape)));
    }
    let file = local::file(step, path).await?;
    if let Some(expected) = source.sha256.filter(|&expected| expected != file.sha256) {
        let problem = wrong_digest(&path.to_string_lossy(), expected, file.sha256);
        return Err(step.blame("sha256", problem).into());
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let shape = Shape::of_file(source, &name, file.executable).map_err(blame)?;
    Ok(OrSkipped::Done((Origin::File(file), shape)))
}

async fn unpack(step: &Step, origin: Origin, shape: Shape) -> Result<Tree> {
    Ok(match origin {
        Origin::Pinned(download, sha256) => {
            unpack_file(step, download.pinned(sha256).await?, shape).await?
        }
        Origin::File(file) => unpack_file(step, file, shape).await?,
        Origin::Folder(folder) => {
            let files = folder.copy_to_store(step).await?;
            shape.strip(files).map_err(|problem| step.blame("strip", problem))?
        }
    })
}

async fn apply_patches(step: &Step, mut files: Tree, patches: Vec<Patch>) -> Result<Tree> {
    for Patch { name, file } in patches {
        step.reporter.line(format!("applying {name}")).await?;
        let step = step.clone();
        files = blocking(move || {
            let warnings = patch::apply(step.store(), &mut files, &name, &file)?;
            warnings.into_iter().for_each(|warning| step.reporter.warn(warning));
            Ok(files)
        })
        .await?;
    }
    Ok(files)
}

async fn unpack_file(step: &Step, file: FileNode, shape: Shape) -> Result<Tree> {
    if let Some(files) = shape.single(file) {
        return Ok(files?);
    }
    step.reporter.activity("unpacking");
    let unpacked = step.with_store(move |store| archive::unpack(store, &file)).await;
    let files = unpacked.map_err(|error| {
        let mut problem = Problem::flatten(&error.context("cannot unpack the archive"));
        problem.hint.get_or_insert("to take the file as it is, set `extract = false`".into());
        step.blame("extract", problem)
    })?;
    if step.with_store(move |store| archive::lacks_end(store, &file)).await? {
        let problem = Problem::failed("the archive has no end, so files may be missing from it");
        step.reporter.warn(step.blame("extract", problem.hint("check that it was copied whole")));
    }
    Ok(shape.strip(files).map_err(|problem| step.blame("strip", problem))?)
}
