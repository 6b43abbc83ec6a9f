//! What a source takes from this machine: its `path`, and its `patches`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};

use crate::changes::hash_listing;
use crate::digest::Digest;
use crate::error::Problem;
use crate::files::{FileNode, KnownFiles, Listing, Node, Patterns, Selection, Tree};
use crate::steps::step::Step;
use crate::steps::{blocking, input_listing};
use crate::store::Store;

const RELATIVE: &str = "paths are relative to the working directory";

pub struct Folder {
    root: PathBuf,
    files: Tree,
    pub digest: Digest,
}

impl Folder {
    /// Its `.dockerignore` does not count, as it would not in an archive of the same folder.
    pub async fn scan(step: &Step, path: &Path, inputs: &[String]) -> Result<Self> {
        let include = Patterns::from_list(inputs)?;
        let inputs = inputs.to_vec();
        let (step, root) = (step.clone(), fs_err::canonicalize(step.path(path))?);
        blocking(move || {
            let selection = Selection { include, ..Selection::default() };
            let id = Digest::of_json(&("source", root.to_string_lossy(), &inputs));
            let listing = input_listing::list(&step, &root, selection, false)?;
            if let Some(pattern) = listing.unmatched.first() {
                let message = format!("`{}` matches nothing", inputs[pattern.position]);
                let problem = Problem::invalid(message).hint("patterns are relative to `path`");
                return Err(step.blame("inputs", problem).into());
            }
            let files = hash_listing(step.store(), id, &listing)?;
            Ok(Self { digest: step.store().save_tree(&files)?, root, files })
        })
        .await
    }

    pub async fn copy_to_store(self, step: &Step) -> Result<Tree> {
        step.with_store(move |store| {
            let files: Vec<_> = self.files.files().collect();
            files
                .par_iter()
                .try_for_each(|(path, file)| keep(store, &self.root.join(path), file))?;
            Ok(self.files)
        })
        .await
    }
}

pub async fn file(step: &Step, path: &Path) -> Result<FileNode> {
    let (step, path) = (step.clone(), path.to_owned());
    blocking(move || read(&step, "path", &path)).await
}

pub struct Patch {
    pub name: String,
    pub file: FileNode,
}

/// The files that the globs match: in the order of the globs, and sorted within each.
pub async fn patches(step: &Step, globs: &[String]) -> Result<Vec<Patch>> {
    let (step, globs) = (step.clone(), globs.to_vec());
    blocking(move || {
        let mut patches: Vec<Patch> = Vec::new();
        for glob in globs {
            for name in expand(&step, &glob)? {
                if patches.iter().all(|patch| patch.name != name) {
                    patches.push(Patch { file: read(&step, "patches", name.as_ref())?, name });
                }
            }
        }
        Ok(patches)
    })
    .await
}

fn expand(step: &Step, glob: &str) -> Result<Vec<String>> {
    let Some(wildcard) = glob.find(['*', '?', '[']) else { return Ok(vec![glob.to_owned()]) };
    let (folder, pattern) = glob.split_at(glob[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let root = step.path(folder);
    let mut names = Vec::new();
    if root.is_dir() {
        check_read(step, "patches", &root)?;
        let selection =
            Selection { include: Patterns::verbatim([pattern])?, ..Selection::default() };
        let found = Listing::of(&root, &selection)?.hash(&mut KnownFiles::default())?;
        let found = found.iter().filter(|(_, node)| **node != Node::Folder);
        names.extend(found.map(|(path, _)| format!("{folder}{path}")));
    }
    let problem = Problem::invalid(format!("no patch matches `{glob}`"));
    ensure!(!names.is_empty(), step.blame("patches", problem.hint(RELATIVE)));
    Ok(names)
}

fn read(step: &Step, attribute: &str, name: &Path) -> Result<FileNode> {
    let path = step.path(name);
    check_read(step, attribute, &path)?;
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file()).ok_or_else(|| {
        let problem = Problem::invalid(format!("there is no file `{}`", name.display()));
        step.blame(attribute, problem.hint(RELATIVE))
    })?;
    let executable = metadata.mode() & 0o100 != 0;
    let (sha256, size) = Digest::of_file(&path)?;
    let file = FileNode { sha256, size, executable };
    keep(step.store(), &path, &file)?;
    Ok(file)
}

fn check_read(step: &Step, attribute: &str, path: &Path) -> Result<(), Problem> {
    let checked = step.bakefile().entitlements.check_read(path);
    checked.map_err(|problem| step.blame(attribute, problem))
}

fn keep(store: &Store, path: &Path, file: &FileNode) -> Result<()> {
    if !store.has(file)? {
        let kept = store.put(fs_err::File::open(path)?, file.executable)?;
        ensure!(kept == *file, "`{}` changed while vbake read it; run again", path.display());
    }
    Ok(())
}
