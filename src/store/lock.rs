//! Locks between processes, which end with their holder however it dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Store;
use crate::digest::Digest;

/// Held until it is dropped.
pub struct Lock {
    _file: File,
    /// Set for a lock whose file goes with it, so that keys do not leave one each.
    transient: Option<PathBuf>,
}

impl Lock {
    pub(super) fn exclusive(path: &Path) -> Result<Self> {
        Self::wait(path, File::lock)
    }

    pub(super) fn shared(path: &Path) -> Result<Self> {
        Self::wait(path, File::lock_shared)
    }

    fn wait(path: &Path, lock: fn(&File) -> std::io::Result<()>) -> Result<Self> {
        let file = open(path)?;
        lock(&file).with_context(|| cannot_lock(path))?;
        Ok(Self { _file: file, transient: None })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(path) = &self.transient {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Store {
    /// Claims the work named `key`, unless someone else is doing it.
    pub fn try_lock(&self, key: Digest) -> Result<Option<Lock>> {
        let path = self.root.join("locks").join(key.to_string());
        loop {
            let file = open(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).context(cannot_lock(&path)),
            }
            // The last holder may have removed the file between our opening and locking it.
            let locked = file.metadata()?.ino();
            if path.metadata().is_ok_and(|current| current.ino() == locked) {
                return Ok(Some(Lock { _file: file, transient: Some(path) }));
            }
        }
    }

    /// Blocks pruning for a moment, while something is looked up and marked as used.
    pub(super) fn block_pruning(&self) -> Result<Lock> {
        Lock::shared(&self.pruning_lock())
    }

    pub(super) fn pruning_lock(&self) -> PathBuf {
        self.root.join("prune.lock")
    }
}

fn open(path: &Path) -> Result<File> {
    fs_err::create_dir_all(path.parent().context("a lock has a folder")?)?;
    Ok(fs_err::OpenOptions::new().create(true).read(true).append(true).open(path)?.into_file())
}

fn cannot_lock(path: &Path) -> String {
    format!("cannot lock `{}`", path.display())
}
