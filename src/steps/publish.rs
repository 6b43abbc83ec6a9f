//! Writes a result into its destination folder.
//!
//! Every file is copied beside its place before any is renamed into it. A ledger in the store says
//! which files there are vbake's, so that stale ones go and the user's own stay.

use std::collections::HashMap;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::step::Step;
use crate::atomic::{DraftFolder, lock_folder};
use crate::bakefile::Body;
use crate::digest::Digest;
use crate::error::Problem;
use crate::event::Artifact;
use crate::files::{Node, Stamp, Tree};
use crate::paths::real_path;
use crate::store::{Ledger, Published, Store};

/// Which step of this run wrote what, by absolute path.
#[derive(Default)]
pub struct Claims(Mutex<HashMap<PathBuf, (String, Node)>>);

impl Claims {
    pub fn has(&self, path: &Path) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains_key(path)
    }

    /// Refuses a path that another step has given other bytes.
    pub fn claim(&self, step: &str, path: &Path, node: &Node) -> Result<(), Problem> {
        let mut claims = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (first, theirs) = claims.entry(path.to_owned()).or_insert((step.into(), node.clone()));
        if theirs == node {
            return Ok(());
        }
        let message =
            format!("{first} and {step} both write `{}`, with different bytes", path.display());
        Err(Problem::failed(message).hint("give each a `dest` of its own"))
    }
}

pub fn lock_key(folder: &Path) -> Digest {
    Digest::of([b"destination ", real_path(folder).as_os_str().as_encoded_bytes()].concat())
}

pub fn publish(step: &Step, files: &Tree, dest: &Path) -> Result<Vec<Artifact>> {
    let (store, folder) = (step.store(), real_path(&step.path(dest)));
    for (path, node) in files.iter() {
        let claimed = step.claims().claim(step.name(), &folder.join(path), node);
        claimed.map_err(|problem| step.blame("dest", problem))?;
    }
    if folder != step.path(dest) && store.ledger(&folder)?.is_empty() {
        // Version 1 of the store may have it under the folder's other spelling.
        store.save_ledger(&folder, &store.ledger(&step.path(dest))?)?;
    }
    let context = match &step.definition().body {
        Body::Job(job) => real_path(&step.path(&job.context)),
        _ => step.path(""),
    };
    let holds_sources = context.starts_with(&folder) || step.path("").starts_with(&folder);
    // One step name serves every release and Python that `vbake wheel` is run for.
    let is_merged = matches!(&step.definition().body, Body::Wheel(it) if !it.merge.is_empty());
    let wheel =
        files.files().next().filter(|_| is_merged).and_then(|(name, _)| name.rsplit_once('-'));
    let stale_prefix = wheel.map_or("", |(without_platform, _)| without_platform);
    let (name, claims) = (step.name(), &step.claims());
    write(&Writer { store, step: name, claims, holds_sources, stale_prefix }, files, &folder)
        .with_context(|| format!("cannot write to `{}`", dest.display()))?;
    let listed = files.files().map(|(path, file)| {
        let path = dest.join(path).to_string_lossy().into_owned();
        Artifact { path, sha256: file.sha256, size: file.size }
    });
    Ok(listed.collect())
}

/// Notes in the ledger of the real `folder` what a target is about to put there.
pub fn record(
    step: &Step,
    folder: &Path,
    nodes: impl Iterator<Item = (String, Node)>,
) -> Result<()> {
    let before = step.store().ledger(folder)?;
    let mut ledger = before.clone();
    for (path, node) in nodes {
        let known = before.get(&path);
        let replaced =
            known.is_none_or(|it| it.replaced) && folder.join(&path).symlink_metadata().is_ok();
        ledger.insert(path, Published { step: step.name().into(), node, stamp: None, replaced });
    }
    if ledger == before { Ok(()) } else { step.store().save_ledger(folder, &ledger) }
}

/// Whether the file at `path` is still what was published there.
pub fn is_intact(path: &Path, known: &Published) -> bool {
    inspect(path, &known.node, known.stamp).is_right
}

struct Writer<'a> {
    store: &'a Store,
    step: &'a str,
    claims: &'a Claims,
    /// Whether an output there that the user has edited is a source from then on.
    holds_sources: bool,
    /// Of what the step wrote before, only what begins so is removed.
    stale_prefix: &'a str,
}

fn write(writer: &Writer, files: &Tree, folder: &Path) -> Result<()> {
    let Writer { store, step, holds_sources, .. } = *writer;
    let before = store.ledger(folder)?;
    let mut own = Ledger::new();
    let mut missing = Vec::new();
    for (path, node) in files.iter() {
        let (place, known) = (folder.join(path), before.get(path));
        let Finding { is_right, stamp } = match known {
            Some(known) if known.node != *node => Finding::default(),
            known => inspect(&place, node, known.and_then(|known| known.stamp)),
        };
        if !is_right {
            missing.push((path, node));
        }
        let is_edited = |known| holds_sources && !is_right && !is_intact(&place, known);
        let replaced = known.is_none_or(|known| known.replaced || is_edited(known))
            && place.symlink_metadata().is_ok();
        own.insert(
            path.into(),
            Published { step: step.into(), node: node.clone(), stamp, replaced },
        );
    }

    let staging = (!missing.is_empty()).then(|| stage(store, &missing, folder)).transpose()?;
    // The store's lock does not reach a process with another store.
    let _alone = lock_folder(folder);
    // A target may have exported into the folder meanwhile.
    let before = if staging.is_some() { store.ledger(folder)? } else { before };
    let mut ledger = before.clone();
    ledger.extend(own);
    // First, so that a kill cannot leave a file of ours that the ledger does not know.
    if ledger != before {
        store.save_ledger(folder, &ledger)?;
    }
    if remove_stale(writer, &mut ledger, files, folder)? {
        store.save_ledger(folder, &ledger)?;
    }
    staging.map_or(Ok(()), |staging| install(&missing, staging.path(), folder))
}

#[derive(Default)]
struct Finding {
    is_right: bool,
    /// By which to know a right file next time, once it has settled.
    stamp: Option<Stamp>,
}

/// Whether `node` is what lies at `path`. A file that still has its `known` stamp is not read.
fn inspect(path: &Path, node: &Node, known: Option<Stamp>) -> Finding {
    let now = SystemTime::now();
    let Ok(metadata) = path.symlink_metadata() else { return Finding::default() };
    let stamp = Stamp::of(&metadata);
    let is_right = match node {
        Node::Folder => return Finding { is_right: path.is_dir(), stamp: None },
        Node::Link(target) => path.read_link().is_ok_and(|found| found == Path::new(target)),
        Node::File(_) if known == Some(stamp) => true,
        Node::File(file) => {
            metadata.is_file()
                && metadata.len() == file.size
                && (metadata.permissions().mode() & 0o100 != 0) == file.executable
                && Digest::of_file(path).is_ok_and(|(found, _)| found == file.sha256)
        }
    };
    Finding { is_right, stamp: (is_right && stamp.is_settled(now)).then_some(stamp) }
}

fn stage(store: &Store, missing: &[(&str, &Node)], folder: &Path) -> Result<DraftFolder> {
    fs_err::create_dir_all(folder)?;
    let staging = DraftFolder::within(folder)?;
    for (number, (_, node)) in missing.iter().enumerate() {
        let draft = staging.path().join(number.to_string());
        match node {
            Node::Folder => {}
            Node::Link(target) => fs_err::os::unix::fs::symlink(target, draft)?,
            Node::File(file) => {
                let mode = if file.executable { 0o777 } else { 0o666 };
                let copy =
                    std::fs::File::options().write(true).create_new(true).mode(mode).open(draft)?;
                store.copy(file, &copy)?;
            }
        }
    }
    Ok(staging)
}

/// Removes what the step once wrote and no longer does, unless the user has since changed it.
fn remove_stale(writer: &Writer, ledger: &mut Ledger, files: &Tree, folder: &Path) -> Result<bool> {
    let is_stale = |path: &String, known: &mut Published| {
        known.step == writer.step
            && files.get(path).is_none()
            && path.starts_with(writer.stale_prefix)
    };
    let stale: Vec<_> = ledger.extract_if(.., is_stale).collect();
    for (path, known) in stale.iter().rev() {
        let place = folder.join(path);
        // Another step may have just written it, by way of a `dest` above or below this one.
        if known.node != Node::Folder && !writer.claims.has(&place) && is_intact(&place, known) {
            fs_err::remove_file(&place)?;
        }
        let above = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        let is_wanted = |path: &&str| files.get(path) == Some(&Node::Folder);
        for unwanted in [path.as_str()].into_iter().chain(above).take_while(|path| !is_wanted(path))
        {
            // Only an empty folder can be removed.
            let _ = std::fs::remove_dir(folder.join(unwanted));
        }
    }
    Ok(!stale.is_empty())
}

fn install(missing: &[(&str, &Node)], staging: &Path, folder: &Path) -> Result<()> {
    for (number, &(path, node)) in missing.iter().enumerate() {
        let path = folder.join(path);
        if *node == Node::Folder {
            fs_err::create_dir_all(path)?;
            continue;
        }
        path.parent().map(fs_err::create_dir_all).transpose()?;
        fs_err::rename(staging.join(number.to_string()), path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_the_result_outlives_its_last_file() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::open(&scratch.path().join("store")).unwrap();
        let dest = scratch.path().join("dest");
        let mut files = Tree::default();
        files.insert("kept".into(), Node::Folder).unwrap();
        let file = Node::File(store.put(&b"old"[..], false).unwrap());
        files.insert("kept/gone/file".into(), file).unwrap();
        let writer = Writer {
            store: &store,
            step: "j",
            claims: &Claims::default(),
            holds_sources: false,
            stale_prefix: "",
        };
        write(&writer, &files, &dest).unwrap();

        files.remove("kept/gone/file");
        write(&writer, &files, &dest).unwrap();
        assert_eq!(dest.join("kept").read_dir().unwrap().count(), 0);
    }
}
