//! Publishes what a builder has exported, with the modes and times that it had in the build.

use std::fs::{Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::content::{Content, Placed, is_executable};
use super::owners::Owners;
use super::{Entry, Owner, Publisher, State};
use crate::atomic::{DRAFT_PREFIX, Draft};
use crate::digest::Digest;
use crate::engine::buildkit::{ReceivedEntry, ReceivedFiles, ReceivedKind};
use crate::error::Problem;
use crate::paths::real_path;

impl Publisher {
    /// Moves all of `received` into `folder`, and with `delete` removes what no step has put
    /// there. The folder itself comes first in the list.
    pub fn write_export(
        &self,
        owner: &Owner,
        received: &ReceivedFiles,
        folder: &Path,
        delete: bool,
    ) -> Result<Vec<Placed>> {
        fs_err::create_dir_all(folder)?;
        let (root, listed) = (fs_err::canonicalize(folder)?, received.entries());
        let mut entries = Vec::new();
        for (path, entry) in listed.iter() {
            let draft = received.bytes_of(path);
            let kind = match &entry.kind {
                ReceivedKind::HardLink(first) => {
                    fs_err::hard_link(received.bytes_of(first), &draft)?;
                    &listed[first].kind
                }
                kind => kind,
            };
            let Some(content) = stage(kind, entry, &draft)? else { continue };
            let state = State::Staged { draft, overwrites_edit: false };
            entries.push(Entry { path, content, executable: is_executable(entry.mode), state });
        }

        let _alone = self.exporting.lock().unwrap_or_else(PoisonError::into_inner);
        for entry in &entries {
            self.owners().claim(owner, &root.join(entry.path), &entry.content, None)?;
        }
        self.commit(owner.step, &root, &entries, None, |_| {
            if delete {
                remove_unclaimed(&self.owners(), &root)?;
            }
            entries.iter().try_for_each(|it| clear_path(&root.join(it.path), &it.content))
        })?;
        // Last, since a folder may be read-only, and writing in it moves its time.
        for folder in entries.iter().rev().filter(|entry| entry.content == Content::Folder) {
            set_mode_and_time(&root.join(folder.path), &listed[folder.path])?;
        }
        let top = Placed::at(root.clone(), Content::Folder);
        let placed = entries.into_iter().map(|it| Placed::at(root.join(it.path), it.content));
        Ok([top].into_iter().chain(placed).collect::<io::Result<_>>()?)
    }

    /// Renames `draft`, an exported archive, to the absolute `path`.
    pub fn write_archive(&self, owner: &Owner, draft: Draft, path: &Path) -> Result<Placed> {
        // From the draft, as another process may write the same path.
        let (sha256, size) = Digest::of_file(draft.path())?;
        let (folder, name) = path.parent().zip(path.file_name()).context("a file has a name")?;
        let (folder, content) = (real_path(folder), Content::File { sha256, size });
        self.owners().claim(owner, &folder.join(name), &content, None)?;
        let state = State::Staged { draft: draft.path().into(), overwrites_edit: false };
        let entry =
            Entry { path: name.as_ref(), content: content.clone(), executable: false, state };
        self.commit(owner.step, &folder, &[entry], None, |_| Ok(()))?;
        Ok(Placed::at(path.into(), content)?)
    }

    /// Claims what an earlier run exported, and removes the rest from each of `emptied`.
    pub fn keep_export(&self, owner: &Owner, placed: &[Placed], emptied: &[PathBuf]) -> Result<()> {
        let _alone = self.exporting.lock().unwrap_or_else(PoisonError::into_inner);
        let mut owners = self.owners();
        placed.iter().try_for_each(|it| owners.claim(owner, &it.path, &it.content, None))?;
        emptied.iter().try_for_each(|folder| remove_unclaimed(&owners, folder))
    }

    /// Gives `folder` an index of what is `placed` there, if it has none. Version 1 of the store
    /// kept none for exports.
    pub fn index_export(&self, step: &str, folder: &Path, placed: &[Placed]) -> Result<()> {
        if !self.store.output_index(folder)?.is_empty() {
            return Ok(());
        }
        let entries = placed.iter().filter(|it| it.path != folder).filter_map(|it| {
            let (content, executable) = (it.content.clone(), is_executable(it.mode));
            let path = it.path.strip_prefix(folder).ok()?;
            Some(Entry { path, content, executable, state: State::InPlace(None) })
        });
        self.commit(step, folder, &Vec::from_iter(entries), None, |_| Ok(()))
    }
}

/// Finishes a file or link at `draft`, so that only renaming is left. A device is left out.
fn stage(kind: &ReceivedKind, entry: &ReceivedEntry, draft: &Path) -> Result<Option<Content>> {
    let content = match *kind {
        ReceivedKind::Folder => return Ok(Some(Content::Folder)),
        ReceivedKind::HardLink(_) | ReceivedKind::Special => return Ok(None),
        ReceivedKind::File { sha256, size } => Content::File { sha256, size },
        ReceivedKind::Link(ref to) => {
            fs_err::os::unix::fs::symlink(to, draft)?;
            Content::Link(to.clone())
        }
    };
    set_mode_and_time(draft, entry).map(|()| Some(content))
}

/// Removes what is of another kind than `content`. A link is never followed: it may be from an
/// earlier export.
fn clear_path(path: &Path, content: &Content) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    match (found.is_dir(), *content == Content::Folder) {
        (true, true) => make_writable(path, &found)?,
        (false, true) => fs_err::remove_file(path)?,
        (true, false) => fs_err::remove_dir(path).map_err(|_| {
            Problem::failed(format!("a folder is in the way of the file `{}`", path.display()))
                .hint("remove it, or export with `mode=delete`")
        })?,
        (false, false) => {}
    }
    Ok(())
}

fn remove_unclaimed(owners: &Owners, folder: &Path) -> Result<()> {
    for child in fs_err::read_dir(folder)? {
        let child = child?;
        let (path, is_folder) = (child.path(), child.file_type()?.is_dir());
        if child.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
            continue;
        }
        let claimed = owners.content_at(&path);
        if is_folder {
            let found = child.metadata()?;
            make_writable(&path, &found)?;
            remove_unclaimed(owners, &path)?;
            if claimed == Some(&Content::Folder) || fs_err::read_dir(&path)?.next().is_some() {
                fs_err::set_permissions(&path, found.permissions())?;
            } else {
                fs_err::remove_dir(&path)?;
            }
        } else if claimed.is_none() && !owners.has_any_below(&path) {
            fs_err::remove_file(&path)?;
        }
    }
    Ok(())
}

fn make_writable(folder: &Path, found: &Metadata) -> io::Result<()> {
    match found.permissions().mode() {
        mode if mode & 0o700 == 0o700 => Ok(()),
        mode => fs_err::set_permissions(folder, Permissions::from_mode(mode | 0o700)),
    }
}

fn set_mode_and_time(path: &Path, entry: &ReceivedEntry) -> Result<()> {
    const NANOS: i64 = 1_000_000_000;
    if !path.is_symlink() {
        fs_err::set_permissions(path, Permissions::from_mode(entry.mode))?;
    }
    let (seconds, nanos) = (entry.modified.div_euclid(NANOS), entry.modified.rem_euclid(NANOS));
    let time = Timespec { tv_sec: seconds, tv_nsec: nanos as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
        .with_context(|| format!("cannot set the time of `{}`", path.display()))
}
