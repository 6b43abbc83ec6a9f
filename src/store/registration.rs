//! Which processes are using the store. Each holds a lock that the kernel drops when it dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::Store;
use super::lock::Lock;
use crate::digest::Digest;

const RUNS: &str = "runs";
const ALIVE: &str = "alive";
const ID_DIGITS: usize = 16;

pub(super) struct Registration {
    id: String,
    folder: PathBuf,
    _alive: Lock,
}

impl Registration {
    /// Registers this process, and clears away the scratch folders of dead ones.
    pub(super) fn new(root: &Path) -> Result<Self> {
        // Without this lock, a run that is still registering would look dead.
        let _exclusive = Lock::exclusive(&root.join("runs.lock"))?;
        let id = format!("{:0ID_DIGITS$x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let folder = root.join(RUNS).join(&id);
        let alive = Lock::exclusive(&folder.join(ALIVE))?;
        for dead in runs(root)?.into_iter().filter(|run| !is_live(run)) {
            // It may be another user's, and it is in nobody's way.
            let _ = std::fs::remove_dir_all(dead);
        }
        Ok(Self { id, folder, _alive: alive })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

impl Store {
    /// Names this process among the store's users.
    pub fn run_id(&self) -> &str {
        &self.registration.id
    }

    pub fn run_is_live(&self, id: &str) -> bool {
        is_live(&self.root.join(RUNS).join(id))
    }

    /// Names this very store. A copy, such as a restored CI cache, cannot see the original's
    /// locks, and so must get another name.
    pub fn identity(&self) -> Result<String> {
        let runs = fs_err::metadata(self.root.join(RUNS))?;
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(Digest::of_json(&(machine, runs.ino(), runs.created().ok())).short())
    }

    /// When the oldest other live process opened the store.
    pub(super) fn busy_since(&self) -> Result<Option<SystemTime>> {
        let others = runs(&self.root)?.into_iter().filter(|run| *run != self.registration.folder);
        let started = |run: PathBuf| run.join(ALIVE).metadata().ok()?.modified().ok();
        Ok(others.filter(|run| is_live(run)).filter_map(started).min())
    }
}

/// Only those that are named like ours: the store's folder may already have had its own `runs`.
fn runs(root: &Path) -> Result<Vec<PathBuf>> {
    let mut runs = Vec::new();
    for entry in fs_err::read_dir(root.join(RUNS))? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if name.len() == ID_DIGITS && name.iter().all(u8::is_ascii_hexdigit) {
            runs.push(entry.path());
        }
    }
    Ok(runs)
}

fn is_live(run: &Path) -> bool {
    match File::open(run.join(ALIVE)) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    }
}
