//! The one way that files reach a destination: a stored result, or what a builder has exported.
//!
//! Each kind of source claims its paths and stages its files beside them. [`Publisher::commit`]
//! then lists them in the folder's index and renames them into place. That index, in the store,
//! says which files are vbake's, so that stale ones go and the user's own stay.

mod content;
mod exported;
mod owners;
mod stored;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

pub use self::content::{Content, Placed, is_intact};
pub use self::owners::Owner;
use self::owners::Owners;
pub use self::stored::Replacing;
use crate::atomic::lock_folder;
use crate::digest::Digest;
use crate::files::Stamp;
use crate::paths::real_path;
use crate::store::{OutputIndex, Published, Store};

/// Writes the outputs of all the steps of one run.
pub struct Publisher {
    store: Arc<Store>,
    owners: Mutex<Owners>,
    /// Exports change the modes of folders, which they may share, so they take turns.
    exporting: Mutex<()>,
}

/// A file, link or folder that is being published.
struct Entry<'a> {
    /// Relative to the destination.
    path: &'a Path,
    content: Content,
    executable: bool,
    state: State,
}

enum State {
    /// With the stamp by which to recognise it next time.
    InPlace(Option<Stamp>),
    Staged {
        /// What to rename. A folder has nothing there.
        draft: PathBuf,
        /// Whether it overwrites an earlier output that the user has made a source by editing it.
        overwrites_edit: bool,
    },
}

/// The key of the store's lock on a destination.
pub fn lock_key(folder: &Path) -> Digest {
    Digest::of([b"destination ", real_path(folder).as_os_str().as_encoded_bytes()].concat())
}

impl Publisher {
    pub fn new(store: Arc<Store>, working_dir: &Path) -> Self {
        Self { store, owners: Mutex::new(Owners::new(working_dir)), exporting: Mutex::default() }
    }

    /// Whether a step of this run writes the real `path`.
    pub fn is_claimed(&self, path: &Path) -> bool {
        self.owners().content_at(path).is_some()
    }

    /// Lets a step that starts again give its own paths other content.
    pub fn release(&self, step: &str) {
        self.owners().release(step);
    }

    fn owners(&self) -> MutexGuard<'_, Owners> {
        self.owners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts `entries` in the real `folder`, once `clean_up` has removed what has to go from it and
    /// from its index. `index` spares reading that again.
    fn commit(
        &self,
        step: &str,
        folder: &Path,
        entries: &[Entry],
        index: Option<OutputIndex>,
        clean_up: impl FnOnce(&mut OutputIndex) -> Result<()>,
    ) -> Result<()> {
        // The store's lock does not reach a process with another store.
        let _alone = lock_folder(folder);
        let mut index = index.map_or_else(|| self.store.output_index(folder), Ok)?;
        // First, so that a kill cannot leave a file of ours that the index does not know.
        if add_to_index(&mut index, step, folder, entries) {
            self.store.save_output_index(folder, &index)?;
        }
        let listed = index.len();
        clean_up(&mut index)?;
        if index.len() != listed {
            self.store.save_output_index(folder, &index)?;
        }
        entries.iter().try_for_each(|entry| entry.put_in(folder))
    }
}

/// Says whether that changed the index. It cannot hold names that are not UTF-8.
fn add_to_index(index: &mut OutputIndex, step: &str, folder: &Path, entries: &[Entry]) -> bool {
    let mut has_changed = false;
    for entry in entries {
        let Some((path, node)) = entry.path.to_str().zip(entry.content.node(entry.executable))
        else {
            continue;
        };
        let (stamp, overwrites_edit) = match entry.state {
            State::InPlace(stamp) => (stamp, false),
            State::Staged { overwrites_edit, .. } => (None, overwrites_edit),
        };
        let known = index.get(path);
        let replaced = known.is_none_or(|known| known.replaced || overwrites_edit)
            && folder.join(path).symlink_metadata().is_ok();
        let published = Published { step: step.into(), node, stamp, replaced };
        if known != Some(&published) {
            index.insert(path.into(), published);
            has_changed = true;
        }
    }
    has_changed
}

impl Entry<'_> {
    fn put_in(&self, folder: &Path) -> Result<()> {
        let State::Staged { draft, .. } = &self.state else { return Ok(()) };
        let path = folder.join(self.path);
        if self.content == Content::Folder {
            return Ok(fs_err::create_dir_all(path)?);
        }
        match fs_err::rename(draft, &path) {
            // A result need not list the folders above its files.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                path.parent().map(fs_err::create_dir_all).transpose()?;
                Ok(fs_err::rename(draft, &path)?)
            }
            outcome => Ok(outcome?),
        }
    }
}
