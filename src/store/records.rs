//! Results and notes: JSON that carries its own digest, so that damage reads as absence.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Store, absent_as_none};
use crate::digest::Digest;
use crate::files::Tree;

pub(super) const RESULTS: &str = "results";
pub(super) const NOTES: &str = "notes";

/// What a step made from one set of key parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// The step that first made it, for listings.
    pub step: String,
    pub files: Tree,
    /// What the step learnt, in a shape of its kind's choosing.
    pub facts: serde_json::Value,
}

/// What a key leads to.
pub enum Lookup {
    Found(Stored),
    Absent,
    Damaged,
}

impl Lookup {
    pub fn found(self) -> Option<Stored> {
        match self {
            Self::Found(stored) => Some(stored),
            Self::Absent | Self::Damaged => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Checksummed<'a> {
    sha256: Digest,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl Store {
    /// The result for `key`, if all of its files are whole. From now on it is safe from pruning.
    pub fn result(&self, key: Digest) -> Result<Lookup> {
        let path = self.record_path(RESULTS, key);
        let _held = self.block_pruning()?;
        if !path.exists() {
            return Ok(Lookup::Absent);
        }
        let Some(stored) = self.read_whole(&path)? else { return Ok(Lookup::Damaged) };
        self.touch(&path);
        Ok(Lookup::Found(stored))
    }

    pub(super) fn read_whole(&self, path: &Path) -> Result<Option<Stored>> {
        let Some(stored) = read::<Stored>(path)? else { return Ok(None) };
        for (_, file) in stored.files.files() {
            if !self.has(file)? {
                return Ok(None);
            }
        }
        Ok(Some(stored))
    }

    /// Keeps a result whose files are already in the store.
    pub fn save_result(&self, key: Digest, stored: &Stored) -> Result<()> {
        let path = self.record_path(RESULTS, key);
        // Another process may still be using the result that this one replaces.
        let replaced = read::<Stored>(&path)?.unwrap_or_default();
        replaced.files.files().for_each(|(_, file)| self.mark_used(file));
        self.write(&path, stored)
    }

    /// Something that is slow to work out and safe to forget, such as what an image holds.
    pub fn note<T: DeserializeOwned>(&self, topic: &str, key: Digest) -> Result<Option<T>> {
        let path = self.note_path(topic, key);
        self.touch(&path);
        read(&path)
    }

    pub fn save_note(&self, topic: &str, key: Digest, note: &impl Serialize) -> Result<()> {
        self.write(&self.note_path(topic, key), note)
    }

    /// Marks a record as used now, if it is there. Unlike a given time, "now" needs only the
    /// right to write.
    pub(super) fn touch(&self, path: &Path) -> bool {
        if self.is_dry {
            return path.exists();
        }
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::empty()).is_ok()
    }

    pub(super) fn note_path(&self, topic: &str, key: Digest) -> PathBuf {
        self.record_path(&format!("{NOTES}/{topic}"), key)
    }

    pub(super) fn record_path(&self, folder: &str, key: Digest) -> PathBuf {
        self.to_read(self.root.join(folder).join(format!("{key}.json")))
    }

    pub(super) fn write(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let value = serde_json::value::to_raw_value(value)?;
        let record =
            serde_json::to_vec(&Checksummed { sha256: Digest::of(value.get()), value: &value })?;
        let mut draft = self.draft()?;
        draft.write_all(&record).with_context(|| self.cannot_write())?;
        let _held = self.block_pruning()?;
        self.install(draft, path)
    }
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = absent_as_none(fs_err::read(path))? else { return Ok(None) };
    let record = serde_json::from_slice::<Checksummed>(&bytes).ok();
    let whole = record.filter(|record| Digest::of(record.value.get()) == record.sha256);
    Ok(whole.and_then(|record| serde_json::from_str(record.value.get()).ok()))
}
