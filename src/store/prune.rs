//! Listing the store, and shrinking it without harming a build that is using it.
//!
//! A process marks whatever it uses with the time. So all that was marked since the oldest live
//! process began is kept, and the rest goes, least recently used first.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::blobs::BLOBS;
use super::history::LOGS;
use super::lock::Lock;
use super::records::{self, NOTES, RESULTS, Stored};
use super::{Store, absent_as_none};
use crate::digest::Digest;

/// What to keep.
#[derive(Clone, Copy)]
pub struct Retention {
    pub max_size: u64,
    pub max_age: Option<Duration>,
}

pub struct Listed {
    pub key: Digest,
    pub step: String,
    pub size: u64,
    pub used: SystemTime,
}

/// A file of the store.
struct Item {
    path: PathBuf,
    size: u64,
    used: SystemTime,
}

impl Store {
    /// The results, most recently used first.
    pub fn results(&self) -> Result<Vec<Listed>> {
        let mut results = Vec::new();
        for item in self.items(&[RESULTS])?.into_iter().rev() {
            let key = item.path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if let Some((key, stored)) = key.zip(records::read::<Stored>(&item.path)?) {
                let size = stored.files.size();
                results.push(Listed { key, step: stored.step, size, used: item.used });
            }
        }
        Ok(results)
    }

    /// Counts the results that are no longer whole.
    pub fn verify(&self) -> Result<usize> {
        let _held = self.block_pruning()?;
        let mut damaged = 0;
        for item in self.items(&[RESULTS])? {
            damaged += usize::from(self.read_whole(&item.path)?.is_none());
        }
        Ok(damaged)
    }

    pub fn size(&self) -> Result<u64> {
        Ok(total(&self.items(&[BLOBS, RESULTS, NOTES, LOGS])?))
    }

    /// Removes what `retention` does not cover and was last used before `keep_since`, and
    /// returns the bytes freed.
    pub fn prune(&self, retention: Retention, keep_since: Option<SystemTime>) -> Result<u64> {
        let _alone = Lock::exclusive(&self.pruning_lock())?;
        // File times can lag the clock by a tick.
        let keep_since = keep_since.map(|time| time - Duration::from_millis(20));
        let busy_since = self.busy_since()?.into_iter().chain(keep_since).min();
        let is_idle = |item: &Item| busy_since.is_none_or(|since| item.used < since);
        let is_old = |item: &Item| {
            let age = item.used.elapsed().unwrap_or_default();
            retention.max_age.is_some_and(|limit| age > limit)
        };

        let (records, blobs) = (self.items(&[RESULTS, NOTES, LOGS])?, self.items(&[BLOBS])?);
        let before = total(&records) + total(&blobs);
        let blobs_by_record =
            records.iter().map(|record| self.blobs_of(record)).collect::<Result<Vec<_>>>()?;
        let mut reference_counts: HashMap<&Path, usize> = HashMap::new();
        blobs_by_record
            .iter()
            .flatten()
            .for_each(|blob| *reference_counts.entry(blob).or_default() += 1);
        let idle_blobs: HashMap<&Path, &Item> =
            blobs.iter().filter(|blob| is_idle(blob)).map(|blob| (&*blob.path, blob)).collect();

        let mut size = before;
        for orphan in idle_blobs.values().filter(|blob| !reference_counts.contains_key(&*blob.path))
        {
            size -= remove(orphan)?;
        }
        for (record, held) in records.iter().zip(&blobs_by_record) {
            if !is_idle(record) || (size <= retention.max_size && !is_old(record)) {
                break;
            }
            size -= remove(record)?;
            for blob in held {
                let left =
                    reference_counts.entry(blob).and_modify(|count| *count -= 1).or_default();
                if let (0, Some(orphan)) = (*left, idle_blobs.get(&**blob)) {
                    size -= remove(orphan)?;
                }
            }
        }
        Ok(before - size)
    }

    fn blobs_of(&self, record: &Item) -> Result<Vec<PathBuf>> {
        if !record.path.starts_with(self.root.join(RESULTS)) {
            return Ok(Vec::new());
        }
        let stored = records::read::<Stored>(&record.path)?.unwrap_or_default();
        Ok(stored.files.files().map(|(_, file)| self.blob_path(file.sha256)).collect())
    }

    /// The files below `folders`, least recently used first.
    fn items(&self, folders: &[&str]) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        let mut pending: Vec<PathBuf> = folders.iter().map(|name| self.root.join(name)).collect();
        while let Some(folder) = pending.pop() {
            for entry in absent_as_none(fs_err::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                let Some(metadata) = absent_as_none(entry.metadata())? else { continue };
                if metadata.is_dir() {
                    pending.push(entry.path());
                } else if is_ours(&entry.path()) {
                    // The status time, as a blob's modification time is fixed.
                    let since_epoch =
                        Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
                    let used = SystemTime::UNIX_EPOCH + since_epoch;
                    items.push(Item { path: entry.path(), size: metadata.len(), used });
                }
            }
        }
        items.sort_by_key(|item| item.used);
        Ok(items)
    }
}

/// Whether the name ends in a digest, as all ours do. A store may have been put in a folder that
/// already had, say, its own `logs`.
fn is_ours(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    matches!(stem.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count(), 12 | 64)
}

fn total(items: &[Item]) -> u64 {
    items.iter().map(|item| item.size).sum()
}

fn remove(item: &Item) -> Result<u64> {
    absent_as_none(fs_err::remove_file(&item.path))?;
    Ok(item.size)
}
