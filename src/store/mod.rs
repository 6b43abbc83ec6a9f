//! What vbake remembers: files by their content, results by their key, and each step's history.
//!
//! Everything is published by rename and checked when it is read, so any number of processes can
//! share a store, and damage costs a rebuild but never a wrong result. `docs/formats.md` has the
//! layout.

mod blobs;
mod history;
mod ingredients;
mod lease;
mod lock;
mod prune;
mod records;
mod shared;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};

pub use self::history::{History, Ledger, Published, Throttle};
pub use self::ingredients::Ingredients;
use self::lease::Lease;
pub use self::lock::Lock;
pub use self::prune::Retention;
pub use self::records::{Lookup, Stored};
pub use self::shared::{CacheSpec, Existing, SharedCaches};
use crate::atomic;
use crate::digest::Digest;
use crate::environment::Environment;
use crate::error::Problem;

pub const FORMAT: u32 = 1;

/// One process's handle on the store. Its calls block.
pub struct Store {
    root: PathBuf,
    lease: Lease,
    /// The blobs that this process has itself hashed and written.
    fresh: Mutex<HashSet<Digest>>,
}

impl Store {
    /// `VBAKE_CACHE_DIR`, or else a folder in the user's cache folder.
    pub fn locate(environment: &Environment) -> Result<PathBuf, Problem> {
        let folder = |name| environment.non_empty(name).map(PathBuf::from);
        let root = folder("VBAKE_CACHE_DIR")
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("vbake")))
            .or_else(|| Some(environment.home()?.join(".cache/vbake")))
            .ok_or_else(|| {
                Problem::invalid("there is no home folder to keep the store in")
                    .hint("set VBAKE_CACHE_DIR")
            })?;
        Ok(environment.working_dir().join(root))
    }

    pub fn open(root: &Path) -> Result<Self> {
        let open = || {
            fs_err::create_dir_all(root)?;
            check_format(root)?;
            let root = fs_err::canonicalize(root)?;
            anyhow::Ok(Self { lease: Lease::take(&root)?, root, fresh: Mutex::default() })
        };
        open().with_context(|| format!("cannot open the store in `{}`", root.display()))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder for this process's unfinished files, on the store's file system. It is removed
    /// with the handle, or after a crash by the next process.
    pub fn scratch(&self) -> &Path {
        self.lease.folder()
    }
}

fn check_format(root: &Path) -> Result<()> {
    let marker = root.join("vbake-store");
    let found = absent_as_none(fs_err::read(&marker))?;
    match found.and_then(|text| String::from_utf8_lossy(&text).trim().parse::<u32>().ok()) {
        Some(FORMAT) => Ok(()),
        Some(other) => {
            let message = format!("it has format {other}, and this vbake reads format {FORMAT}");
            let hint = "upgrade vbake, or point VBAKE_CACHE_DIR at another folder";
            bail!(Problem::invalid(message).hint(hint))
        }
        None => atomic::write(&marker, format!("{FORMAT}\n")),
    }
}

fn absent_as_none<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Moves the finished `draft` to `destination`, making the folders above it.
fn install(draft: tempfile::NamedTempFile, destination: &Path) -> Result<()> {
    fs_err::create_dir_all(destination.parent().context("a store path has a parent")?)?;
    let renamed = draft.persist(destination).map_err(|failure| failure.error);
    renamed.map(drop).with_context(|| format!("cannot write `{}`", destination.display()))
}

#[cfg(test)]
mod tests;
