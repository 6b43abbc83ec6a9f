//! Which files a BuildKit daemon may have a wrong copy of.
//!
//! A daemon keeps the folders that it was sent, and does not ask again for a file whose path, mode,
//! size and time are those of its copy. So each file is noted here before it is sent, and one that
//! comes back with the same four and other bytes has to be sent whatever the daemon thinks.

use std::collections::HashMap;
use std::io;
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::folder::Entry;
use super::stamp::is_settled;
use crate::digest::Digest;

/// Past this many bytes that are sent every time, new copies are the cheaper way.
const MOST_RESENT: u64 = 16 << 20;
const SPARE_ENTRIES: usize = 10_000;

/// All the files of one folder that were listed to any daemon in one generation.
#[derive(Default, Serialize, Deserialize)]
pub struct SentFiles {
    /// Part of the name under which daemons keep their copies.
    pub generation: u64,
    /// By the digest of what the daemon compares.
    files: HashMap<u64, Version>,
    longest_listing: usize,
    resent: u64,
}

/// Where the [`SentFiles`] of a folder are kept between runs.
pub trait SentLog: Send + Sync {
    /// The generation that this run's sessions use.
    fn generation(&self) -> u64;

    fn read(&self) -> Result<SentFiles>;

    fn add(&self, listed: &[Listed]) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Version {
    /// By its inode and status time.
    Stamp(u64),
    /// By its bytes, while it is fresh enough to change unseen.
    Content(u64),
    Several,
}

/// A file as it is about to be listed.
pub struct Listed {
    compared: u64,
    size: u64,
    before: Option<Version>,
    version: Version,
}

impl Listed {
    /// Whether a copy that the daemon takes for this file is sure to be that.
    pub fn is_safe(&self) -> bool {
        self.version != Version::Several && self.before.is_some()
    }

    pub fn needs_recording(&self) -> bool {
        self.before != Some(self.version)
    }
}

impl SentFiles {
    /// Begins a generation, of which no daemon has a copy.
    pub fn new() -> Self {
        Self { generation: fastrand::u64(1..), ..Self::default() }
    }

    pub fn needs_new_generation(&self) -> bool {
        self.resent > MOST_RESENT || self.files.len() > 4 * self.longest_listing + SPARE_ENTRIES
    }

    /// Looks at a file of a listing that began at `began`.
    pub fn list(&self, entry: &Entry, began: SystemTime) -> io::Result<Listed> {
        let path = entry.path.as_os_str().as_encoded_bytes();
        let numbers = [entry.mode.into(), entry.size, entry.modified as u64].map(u64::to_le_bytes);
        let compared = short(Digest::of([path, numbers.as_flattened()].concat()));
        let stamp = [entry.inode.1, entry.changed as u64].map(u64::to_le_bytes);
        let stamp = Version::Stamp(short(Digest::of(stamp.as_flattened())));
        let content = || {
            let (bytes, _) = Digest::of_reader(entry.content.open()?)?;
            io::Result::Ok(Version::Content(short(Digest::of_json(&(bytes, &entry.attributes)))))
        };
        let (before, is_settled) =
            (self.files.get(&compared).copied(), is_settled(entry.changed, began));
        let version = match before {
            None if is_settled => stamp,
            None => content()?,
            Some(known @ Version::Content(_)) if known == content()? => {
                if is_settled {
                    stamp
                } else {
                    known
                }
            }
            Some(known) if known == stamp => stamp,
            Some(_) => Version::Several,
        };
        Ok(Listed { compared, size: entry.size, before, version })
    }

    pub fn add(&mut self, listed: &[Listed]) {
        self.longest_listing = self.longest_listing.max(listed.len());
        for file in listed.iter().filter(|file| file.needs_recording()) {
            let now = self.files.get(&file.compared).copied();
            // Another transfer may have noted the file since this one looked.
            let agrees = now == file.before || now == Some(file.version);
            let version = if agrees { file.version } else { Version::Several };
            if version == Version::Several && now != Some(version) {
                self.resent += file.size.max(4096);
            }
            self.files.insert(file.compared, version);
        }
    }
}

fn short(digest: Digest) -> u64 {
    u64::from_le_bytes(*digest.0.first_chunk().expect("a digest has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::files::Content;

    #[test]
    fn a_file_is_safe_while_its_size_and_time_have_meant_one_content() {
        let mut sent = SentFiles::new();
        let mut is_safe = |text: &'static str, modified, changed: u64, now| {
            let (content, changed) = (Content::Bytes(text.into()), changed as i64 * 1_000_000_000);
            let entry = Entry { modified, changed, content, ..Entry::default() };
            let listed =
                [sent.list(&entry, SystemTime::UNIX_EPOCH + Duration::from_secs(now)).unwrap()];
            sent.add(&listed);
            listed[0].is_safe()
        };
        assert!(!is_safe("a", 1, 10, 10), "it is new");
        assert!(is_safe("a", 1, 10, 20));
        assert!(is_safe("a", 1, 10, 21));
        assert!(!is_safe("b", 2, 30, 30));
        assert!(!is_safe("c", 2, 30, 30), "it changed within a tick");
        assert!(!is_safe("d", 1, 40, 50), "it has an earlier size and time");
        assert!(!is_safe("d", 1, 40, 60), "another copy may still hold `a`");
    }
}
