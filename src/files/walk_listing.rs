//! The entries of one walk, and their digests.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use super::folder::{Content, Entry, Folder};
use super::known::{KnownFiles, ListedFile};
use super::stamp::{Stamp, is_settled};
use super::walk::{Filter, WalkStamp, walk};
use crate::digest::Digest;

/// What BuildKit would be sent of a folder, before any file is read.
pub struct WalkListing {
    entries: Vec<Entry>,
    taken: SystemTime,
    /// See [`WalkStamp`].
    pub stamp: Digest,
    is_settled: bool,
}

impl WalkListing {
    pub fn of(folder: &Path, filter: &Filter) -> Result<Self> {
        let taken = SystemTime::now();
        let (mut entries, mut stamp) = (Vec::new(), WalkStamp::default());
        walk(&Folder::Disk(folder.into()), filter, |entry| {
            stamp.add(&entry)?;
            entries.push(entry);
            Ok(())
        })?;
        let is_settled = is_settled(stamp.latest_change, taken);
        Ok(Self { entries, taken, stamp: stamp.finish(), is_settled })
    }

    /// As [`Listing::signature`](super::Listing::signature).
    pub fn signature(&self) -> Option<Digest> {
        self.is_settled.then_some(self.stamp)
    }

    /// For each path, the digest of its bytes, mode, link and attributes: all that an image takes
    /// from a file. It reads the files that `known` does not cover, and brings it up to date.
    pub fn hash(&self, known: &mut KnownFiles) -> Result<BTreeMap<String, Digest>> {
        let listed = |entry: &Entry| {
            let Content::File(location) = &entry.content else { return None };
            let (name, location, stamp) =
                (name_of(entry), location.clone(), Stamp::of_entry(entry));
            Some(ListedFile { name, location, stamp, executable: entry.mode & 0o100 != 0 })
        };
        let files = Vec::from_iter(self.entries.iter().filter_map(listed));
        let mut hashed = known.hash(&files, self.taken)?.into_iter();
        let describe = |entry: &Entry| {
            let file = matches!(entry.content, Content::File(_)).then(|| hashed.next()).flatten();
            let bytes = file.map_or_else(|| Digest::of(""), |file| file.sha256);
            let link = entry.link.as_ref().map(|link| link.as_os_str().as_encoded_bytes());
            let facts = (entry.mode, bytes, link, entry.device, &entry.attributes);
            (name_of(entry), Digest::of_json(&facts))
        };
        Ok(self.entries.iter().map(describe).collect())
    }
}

/// A path that is not UTF-8 is escaped behind a `/`, with which no other begins.
fn name_of(entry: &Entry) -> String {
    let escaped = || format!("/{}", entry.path.as_os_str().as_encoded_bytes().escape_ascii());
    entry.path.to_str().map_or_else(escaped, Into::into)
}
