//! Moving a local export into its folder, which other targets of the run may share.

use std::collections::BTreeMap;
use std::fs::{Metadata, Permissions};
use std::io;
use std::ops::Bound;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::atomic::{DRAFT_PREFIX, lock_folder};
use crate::bakefile::{Kind, Writes};
use crate::digest::Digest;
use crate::engine::buildkit::{Arrival, ArrivalKind, Inbox};
use crate::error::Problem;
use crate::files::{FileNode, Node, Stamp, Tree};
use crate::steps::publish;
use crate::steps::step::Step;
use crate::store::Store;

/// What is at a path, as far as two targets must agree on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Folder,
    File { sha256: Digest, size: u64 },
    Link(PathBuf),
}

/// Something that an export has put in place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub path: PathBuf,
    pub content: Content,
    mode: u32,
    stamp: Stamp,
}

impl Placed {
    pub fn at(path: PathBuf, content: Content) -> io::Result<Self> {
        let found = fs_err::symlink_metadata(&path)?;
        Ok(Self { mode: found.permissions().mode(), stamp: Stamp::of(&found), path, content })
    }

    pub fn is_intact(&self) -> bool {
        let Ok(found) = self.path.symlink_metadata() else { return false };
        found.permissions().mode() == self.mode
            && match &self.content {
                Content::Folder => true,
                Content::Link(to) => self.path.read_link().is_ok_and(|found| found == *to),
                Content::File { sha256, size } => {
                    Stamp::of(&found) == self.stamp
                        || Digest::of_file(&self.path).is_ok_and(|found| found == (*sha256, *size))
                }
            }
    }
}

/// The folders of a run's local exports: which target has written what.
#[derive(Default)]
pub struct Folders(Mutex<Claimed>);

type Claimed = BTreeMap<PathBuf, (String, Content)>;

impl Folders {
    fn lock(&self) -> MutexGuard<'_, Claimed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Claims what an earlier run of `step` left, and removes the rest from each of `emptied`.
    pub fn keep(&self, step: &Step, placed: &[Placed], emptied: &[PathBuf]) -> Result<()> {
        let mut claimed = self.lock();
        claim(&mut claimed, step, placed.iter().map(|placed| (&placed.path, &placed.content)))?;
        // Version 1 of the store did not list a target's files in a ledger.
        if step.bakefile().steps.values().any(|other| other.kind() != Kind::Target) {
            let own = step.bakefile().paths.destinations.iter();
            for own in own.filter(|it| it.step == step.name() && it.writes == Writes::AnyFile) {
                if step.store().ledger(&own.path)?.is_empty() {
                    record(
                        step,
                        &own.path,
                        placed.iter().map(|it| (&it.path, &it.content, it.mode)),
                    )?;
                }
            }
        }
        emptied.iter().try_for_each(|folder| remove_unclaimed(&claimed, step, folder))
    }

    /// Moves all of `inbox` into `folder`, and with `delete` removes what no step has put there.
    /// The folder itself comes first in the list.
    pub fn publish(
        &self,
        step: &Step,
        inbox: &Inbox,
        folder: &Path,
        delete: bool,
    ) -> Result<Vec<Placed>> {
        fs_err::create_dir_all(folder)?;
        let root = fs_err::canonicalize(folder)?;
        let entries = prepare(inbox, &root, step)?;
        let mut claimed = self.lock();
        claim(&mut claimed, step, entries.iter().map(|entry| (&entry.path, &entry.content)))?;
        let _alone = lock_folder(&root);
        record(step, &root, entries.iter().map(|it| (&it.path, &it.content, it.arrival.mode)))?;
        if delete {
            remove_unclaimed(&claimed, step, &root)?;
        }
        entries.iter().try_for_each(Prepared::put_in_place)?;
        // Last, since a folder may be read-only, and writing in it moves its time.
        let mut folders = entries.iter().rev().filter(|entry| entry.content == Content::Folder);
        folders.try_for_each(|folder| dress(&folder.path, &folder.arrival))?;
        let top = Placed::at(root, Content::Folder);
        let placed = entries.into_iter().map(|entry| Placed::at(entry.path, entry.content));
        Ok([top].into_iter().chain(placed).collect::<io::Result<_>>()?)
    }
}

/// Lists `entries`, each with its mode, in the ledger of `folder`, so that no job takes them in.
pub fn record<'a>(
    step: &Step,
    folder: &Path,
    entries: impl Iterator<Item = (&'a PathBuf, &'a Content, u32)>,
) -> Result<()> {
    let nodes = entries.filter_map(|(path, content, mode)| {
        let node = match *content {
            Content::Folder => Node::Folder,
            Content::Link(ref to) => Node::Link(to.to_str()?.into()),
            Content::File { sha256, size } => {
                Node::File(FileNode { sha256, size, executable: mode & 0o100 != 0 })
            }
        };
        let path = path.strip_prefix(folder).ok()?.to_str().filter(|path| !path.is_empty())?;
        Some((path.to_owned(), node))
    });
    publish::record(step, folder, nodes)
}

/// Keeps all of `inbox` in the store.
pub fn into_store(inbox: &Inbox, store: &Store) -> Result<Tree> {
    let text = |path: &Path| {
        let refusal = || Problem::failed(format!("the name `{}` is not UTF-8", path.display()));
        path.to_str().map(String::from).ok_or_else(refusal)
    };
    let mut tree = Tree::default();
    for (path, arrival) in inbox.arrivals().iter() {
        let node = match &arrival.kind {
            ArrivalKind::Folder => Node::Folder,
            ArrivalKind::Link(to) => Node::Link(text(to)?),
            ArrivalKind::HardLink(first) => {
                tree.get(&text(first)?).cloned().context("a link is out of order")?
            }
            &ArrivalKind::File { sha256, size } => {
                let file = FileNode { sha256, size, executable: arrival.mode & 0o100 != 0 };
                let draft = store.draft()?;
                fs_err::rename(inbox.bytes_of(path), draft.path())?;
                let (_, name) = draft.into_parts();
                store.adopt_hashed(
                    NamedTempFile::from_parts(std::fs::File::open(&name)?, name),
                    &file,
                )?;
                Node::File(file)
            }
            ArrivalKind::Special => continue,
        };
        tree.insert(text(path)?, node)?;
    }
    Ok(tree)
}

/// An inbox on the file system of `destination`, which need not exist yet.
pub fn inbox_for(destination: &Path) -> Result<Inbox> {
    Inbox::within(destination.ancestors().find(|above| above.is_dir()).unwrap_or(destination))
}

fn claim<'a>(
    claimed: &mut Claimed,
    step: &Step,
    wanted: impl Iterator<Item = (&'a PathBuf, &'a Content)> + Clone,
) -> Result<(), Problem> {
    let target = step.name();
    for (path, content) in wanted.clone() {
        let exact = claimed.get(path).filter(|(_, other)| other != content);
        let below = first_below(claimed, path).filter(|_| *content != Content::Folder);
        if let Some((other, _)) = exact.or(below) {
            let message = format!(
                "`{other}` and `{target}` both write `{}`, with different bytes",
                step.shown(path)
            );
            return Err(step
                .blame("output", Problem::failed(message).hint("give each a `dest` of its own")));
        }
        if let Content::File { sha256, size } = *content {
            step.claims().claim(
                target,
                path,
                &Node::File(FileNode { sha256, size, executable: false }),
            )?;
        }
    }
    claimed.extend(wanted.map(|(path, content)| (path.clone(), (target.into(), content.clone()))));
    Ok(())
}

fn first_below<'a>(claimed: &'a Claimed, folder: &Path) -> Option<&'a (String, Content)> {
    let next = claimed.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded)).next();
    next.filter(|(path, _)| path.starts_with(folder)).map(|(_, claim)| claim)
}

fn remove_unclaimed(claimed: &Claimed, step: &Step, folder: &Path) -> Result<()> {
    for child in fs_err::read_dir(folder)? {
        let child = child?;
        let (path, is_folder) = (child.path(), child.file_type()?.is_dir());
        if child.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
            continue;
        }
        let claim = claimed.get(&path).map(|(_, content)| content);
        if is_folder {
            let found = child.metadata()?;
            make_writable(&path, &found)?;
            remove_unclaimed(claimed, step, &path)?;
            if claim == Some(&Content::Folder) || fs_err::read_dir(&path)?.next().is_some() {
                fs_err::set_permissions(&path, found.permissions())?;
            } else {
                fs_err::remove_dir(&path)?;
            }
        } else if claim.is_none()
            && first_below(claimed, &path).is_none()
            && !step.claims().has(&path)
        {
            fs_err::remove_file(&path)?;
        }
    }
    Ok(())
}

struct Prepared {
    path: PathBuf,
    draft: PathBuf,
    content: Content,
    arrival: Arrival,
}

/// Finishes every file and link inside the inbox, so that only renaming is left.
fn prepare(inbox: &Inbox, root: &Path, step: &Step) -> Result<Vec<Prepared>> {
    let arrivals = inbox.arrivals();
    let mut entries = Vec::new();
    for (path, arrival) in arrivals.iter() {
        let draft = inbox.bytes_of(path);
        let kind = match &arrival.kind {
            ArrivalKind::HardLink(first) => {
                fs_err::hard_link(inbox.bytes_of(first), &draft)?;
                &arrivals[first].kind
            }
            kind => kind,
        };
        let content = match *kind {
            ArrivalKind::File { sha256, size } => Content::File { sha256, size },
            ArrivalKind::Folder => Content::Folder,
            ArrivalKind::Link(ref to) => {
                fs_err::os::unix::fs::symlink(to, &draft)?;
                Content::Link(to.clone())
            }
            ArrivalKind::HardLink(_) | ArrivalKind::Special => {
                step.reporter.record(
                    format!("left out the device or pipe {}\n", path.display()).as_bytes(),
                )?;
                continue;
            }
        };
        if content != Content::Folder {
            dress(&draft, arrival)?;
        }
        entries.push(Prepared { path: root.join(path), draft, content, arrival: arrival.clone() });
    }
    Ok(entries)
}

impl Prepared {
    /// Whatever was there is replaced, never followed: it may be a link from an earlier export.
    fn put_in_place(&self) -> Result<()> {
        let found = self.path.symlink_metadata().ok();
        match (found, self.content == Content::Folder) {
            (Some(found), true) if found.is_dir() => return Ok(make_writable(&self.path, &found)?),
            (Some(_), true) => fs_err::remove_file(&self.path)?,
            (Some(found), false) if found.is_dir() => {
                fs_err::remove_dir(&self.path).map_err(|_| {
                    Problem::failed(format!(
                        "a folder is in the way of the file `{}`",
                        self.path.display()
                    ))
                    .hint("remove it, or export with `mode=delete`")
                })?
            }
            _ => {}
        }
        match self.content {
            Content::Folder => Ok(fs_err::create_dir(&self.path)?),
            _ => Ok(fs_err::rename(&self.draft, &self.path)?),
        }
    }
}

fn make_writable(folder: &Path, found: &Metadata) -> io::Result<()> {
    match found.permissions().mode() {
        mode if mode & 0o700 == 0o700 => Ok(()),
        mode => fs_err::set_permissions(folder, Permissions::from_mode(mode | 0o700)),
    }
}

/// Gives `path` the mode and time that it had in the build.
fn dress(path: &Path, arrival: &Arrival) -> Result<()> {
    const NANOS: i64 = 1_000_000_000;
    if !path.is_symlink() {
        fs_err::set_permissions(path, Permissions::from_mode(arrival.mode))?;
    }
    let (seconds, nanos) = (arrival.modified.div_euclid(NANOS), arrival.modified.rem_euclid(NANOS));
    let time = Timespec { tv_sec: seconds, tv_nsec: nanos as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
        .with_context(|| format!("cannot set the time of `{}`", path.display()))
}
