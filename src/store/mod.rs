//! What vbake remembers: files by their content, results by their key, and each step's history.
//!
//! Everything is published by rename and checked when it is read, so any number of processes can
//! share a store, and damage costs a rebuild but never a wrong result. `docs/formats.md` has the
//! layout.

mod blobs;
mod history;
mod key_parts;
mod lock;
mod prune;
mod records;
mod registration;
mod sent;
mod shared;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};

pub use self::history::{History, JobLimit, OutputIndex, Published};
pub use self::key_parts::KeyParts;
pub use self::lock::Lock;
pub use self::prune::Retention;
pub use self::records::{Lookup, Stored};
use self::registration::Registration;
pub use self::shared::{CacheSpec, Existing, SharedCaches};
use crate::atomic;
use crate::digest::Digest;
use crate::environment::Environment;
use crate::error::Problem;
use crate::files::Stamp;

pub const FORMAT: u32 = 1;

/// One process's handle on the store. Its calls block.
pub struct Store {
    root: PathBuf,
    registration: Registration,
    /// The blobs that this process has itself hashed, as they looked then.
    verified: Mutex<HashMap<Digest, Stamp>>,
    /// Whether what is written goes to the scratch folder, and so ends with the handle.
    is_dry: bool,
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
            let registration = Registration::new(&root)?;
            anyhow::Ok(Self { registration, root, verified: Mutex::default(), is_dry: false })
        };
        open().with_context(|| format!("cannot open the store in `{}`", root.display()))
    }

    /// A handle that sees its own writes, and leaves the store as it was.
    pub fn for_dry_run(self) -> Self {
        Self { is_dry: true, ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder for this process's unfinished files, on the store's file system. It is removed
    /// with the handle, or after a crash by the next process.
    pub fn scratch(&self) -> &Path {
        self.registration.folder()
    }

    /// Where this handle writes the store's file `path`.
    fn to_write(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.root) {
            Ok(inside) if self.is_dry && !path.starts_with(self.scratch()) => {
                self.scratch().join(inside)
            }
            _ => path.to_owned(),
        }
    }

    /// Where this handle reads the store's file `path`.
    fn to_read(&self, path: PathBuf) -> PathBuf {
        self.is_dry.then(|| self.to_write(&path)).filter(|own| own.exists()).unwrap_or(path)
    }

    /// Moves the finished `draft` to `destination`, making the folders above it.
    fn install(&self, draft: tempfile::NamedTempFile, destination: &Path) -> Result<()> {
        let destination = self.to_write(destination);
        fs_err::create_dir_all(destination.parent().context("a store path has a parent")?)?;
        let renamed = draft.persist(&destination).map_err(|failure| failure.error);
        renamed.map(drop).with_context(|| format!("cannot write `{}`", destination.display()))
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

#[cfg(test)]
mod tests;
