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
use super::blocking;
use super::step::{Product, Step};
use crate::bakefile::Source;
use crate::digest::Digest;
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

pub async fn run(step: &Step, source: &Source) -> Result<Product> {
    step.stand_aside();
    let patches = local::patches(step, &source.patches).await?;
    let (origin, shape) = identify(step, source).await?;

    // Neither `url` nor `path` is in the key: the same bytes give the same result.
    let mut key_parts = KeyParts::new(METHOD);
    match &origin {
        Origin::Pinned(_, sha256) | Origin::File(FileNode { sha256, .. }) => {
            key_parts.add_digest("the file", *sha256);
        }
        Origin::Folder(folder) => key_parts.add_digest("the folder", folder.digest),
    }
    key_parts.add("the way to unpack it", &shape);
    for (number, patch) in (1..).zip(&patches) {
        key_parts.add_digest(format!("patch {number}, `{}`,", patch.name), patch.file.sha256);
    }
    let stored = step.memoize(key_parts, build(step, origin, shape, patches)).await?;
    Ok(Product { files: stored.files, ..Product::default() })
}

async fn identify(step: &Step, source: &Source) -> Result<(Origin, Shape)> {
    let blame = |(attribute, problem)| step.blame(attribute, problem);
    let Some(path) = &source.path else {
        let download = Download::new(step, &source.urls)?;
        let shape = Shape::of_file(source, &download.file_name(), false).map_err(blame)?;
        let origin = match source.sha256 {
            Some(sha256) => Origin::Pinned(download, sha256),
            None => Origin::File(download.unpinned().await?),
        };
        return Ok((origin, shape));
    };
    if step.path(path).is_dir() {
        let shape = Shape::of_folder(source).map_err(blame)?;
        return Ok((Origin::Folder(Folder::scan(step, path, &source.inputs).await?), shape));
    }
    let file = local::file(step, path).await?;
    if let Some(expected) = source.sha256.filter(|&expected| expected != file.sha256) {
        let problem = wrong_digest(&path.to_string_lossy(), expected, file.sha256);
        return Err(step.blame("sha256", problem).into());
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok((Origin::File(file), Shape::of_file(source, &name, file.executable).map_err(blame)?))
}

async fn build(step: &Step, origin: Origin, shape: Shape, patches: Vec<Patch>) -> Result<Stored> {
    step.begin();
    let mut files = match origin {
        Origin::Pinned(download, sha256) => {
            lay_out(step, download.pinned(sha256).await?, shape).await?
        }
        Origin::File(file) => lay_out(step, file, shape).await?,
        Origin::Folder(folder) => {
            let files = folder.copy_to_store(step).await?;
            shape.strip(files).map_err(|problem| step.blame("strip", problem))?
        }
    };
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
    Ok(Stored { files, ..Stored::default() })
}

async fn lay_out(step: &Step, file: FileNode, shape: Shape) -> Result<Tree> {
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

fn wrong_digest(name: &str, expected: Digest, found: Digest) -> Problem {
    Problem::failed(format!("`{name}` has the wrong sha256: expected {expected}, found {found}"))
        .hint("if the file was meant to change, check it and pin the new digest")
}
