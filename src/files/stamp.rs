//! Telling that a file has not changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::folder::Entry;

/// The coarsest clock of a file system in use.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// The size, inode, and modification and status times. A program can put the modification time
/// back after an edit, but not the status time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let nanoseconds =
            |seconds: i64, part: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(part);
        Self(
            metadata.len(),
            metadata.ino(),
            nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        )
    }

    pub(super) fn of_entry(entry: &Entry) -> Self {
        Self(entry.size, entry.inode.1, entry.modified, entry.changed)
    }

    pub(super) fn size(&self) -> u64 {
        self.0
    }

    /// Whether an edit after `now` is sure to change the stamp. One that follows another within
    /// a tick of the clock might not.
    pub fn is_settled(&self, now: SystemTime) -> bool {
        is_settled(self.3, now)
    }

    pub(super) fn bytes(&self) -> [[u8; 8]; 4] {
        [self.0.to_le_bytes(), self.1.to_le_bytes(), self.2.to_le_bytes(), self.3.to_le_bytes()]
    }
}

/// As [`Stamp::is_settled`], for a status time in nanoseconds.
pub(super) fn is_settled(changed: i64, now: SystemTime) -> bool {
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i128::from(changed) < now.saturating_sub(CLOCK_TICK).as_nanos() as i128
}
