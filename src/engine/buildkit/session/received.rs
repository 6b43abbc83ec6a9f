//! Where the files of a local export arrive. The builder is not trusted with the file system.
//!
//! Only the bytes of plain files reach the disk, under names of our own. Paths, links and modes
//! stay data, checked here, until the export is published.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};

use crate::atomic::DraftFolder;
use crate::digest::Digest;
use crate::engine::buildkit::wire::{Stat, mode};

pub struct ReceivedFiles {
    scratch: DraftFolder,
    entries: Mutex<BTreeMap<PathBuf, ReceivedEntry>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReceivedEntry {
    pub kind: ReceivedKind,
    /// Permissions and the sticky bit. Nothing that arrives may run as the user who receives it.
    pub mode: u32,
    /// In nanoseconds.
    pub modified: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReceivedKind {
    Folder,
    File {
        sha256: Digest,
        size: u64,
    },
    /// Another name for a file that came earlier.
    HardLink(PathBuf),
    Link(PathBuf),
    /// A device, pipe or socket, which is not made.
    Special,
}

impl ReceivedFiles {
    /// Keeps the bytes inside the existing `folder`, so that its files can be renamed to near there.
    pub fn within(folder: &Path) -> Result<Self> {
        Ok(Self { scratch: DraftFolder::within(folder)?, entries: Mutex::default() })
    }

    /// All that has arrived, with each folder before what it holds.
    pub fn entries(&self) -> MutexGuard<'_, BTreeMap<PathBuf, ReceivedEntry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where the bytes of the file `path` are kept.
    pub fn bytes_of(&self, path: &Path) -> PathBuf {
        self.scratch.path().join(Digest::of(path.as_os_str().as_bytes()).to_string())
    }

    /// Checks and notes an entry. For a file whose bytes are needed, gives its path.
    pub(super) fn admit(&self, stat: Stat) -> Result<Option<PathBuf>> {
        let is_plain = !stat.path.contains(&0)
            && stat
                .path
                .split(|&byte| byte == b'/')
                .all(|part| !matches!(part, b"" | b"." | b".."));
        let [path, link] =
            [stat.path, stat.link].map(|bytes| PathBuf::from(OsString::from_vec(bytes)));
        let mut entries = self.entries();
        let kind_at = |path: &Path| entries.get(path).map(|entry| &entry.kind);
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        if !is_plain || parent.is_some_and(|parent| kind_at(parent) != Some(&ReceivedKind::Folder))
        {
            bail!("the builder sent `{}`, which could lie outside the export", path.display());
        }
        let kind = match (stat.mode & mode::TYPE, kind_at(&link)) {
            (mode::FOLDER, _) => ReceivedKind::Folder,
            (mode::LINK, _) => ReceivedKind::Link(link),
            (0, _) if link.as_os_str().is_empty() => {
                ReceivedKind::File { sha256: Digest::of(""), size: 0 }
            }
            (0, Some(ReceivedKind::File { .. })) => ReceivedKind::HardLink(link),
            (0, _) => {
                bail!("the builder linked `{}` to a file that it did not send", path.display())
            }
            _ => ReceivedKind::Special,
        };
        // The platforms of one export may each send the same folder.
        if kind_at(&path).is_some_and(|old| *old != ReceivedKind::Folder || kind != *old) {
            bail!("the builder sent `{}` twice", path.display());
        }
        let needs_bytes = matches!(kind, ReceivedKind::File { .. });
        let sticky = if stat.mode & mode::STICKY == 0 { 0 } else { 0o1000 };
        let entry =
            ReceivedEntry { kind, mode: stat.mode & 0o777 | sticky, modified: stat.modified };
        entries.insert(path.clone(), entry);
        Ok(needs_bytes.then_some(path))
    }

    pub(super) fn create(&self, path: &Path) -> std::io::Result<fs_err::File> {
        fs_err::File::create(self.bytes_of(path))
    }

    pub(super) fn complete(&self, path: &Path, sha256: Digest, size: u64) {
        if let Some(entry) = self.entries().get_mut(path) {
            entry.kind = ReceivedKind::File { sha256, size };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(entries: &[(&str, u32, &str)]) -> Result<ReceivedFiles> {
        let received = ReceivedFiles::within(&std::env::temp_dir())?;
        for &(path, mode, link) in entries {
            received.admit(Stat {
                path: path.into(),
                mode,
                link: link.into(),
                ..Stat::default()
            })?;
        }
        Ok(received)
    }

    #[test]
    fn nothing_can_be_placed_outside_the_export() {
        for entries in [
            &[("../a", 0, "")][..],
            &[("/a", 0, "")],
            &[("", mode::FOLDER, "")],
            &[("a", mode::FOLDER, ""), ("a/../../b", 0, "")],
            &[("a/b", 0, "")],
            &[("a", mode::LINK, "/tmp"), ("a/b", 0, "")],
            &[("a", mode::FOLDER, ""), ("a", mode::LINK, "/tmp")],
            &[("a", mode::LINK, "/tmp"), ("a", mode::FOLDER, "")],
            &[("a", 0, "/outside")],
            &[("a", mode::LINK, "/outside"), ("b", 0, "a")],
        ] {
            assert!(admit(entries).is_err(), "{entries:?}");
        }
    }

    #[test]
    fn privileges_do_not_arrive() {
        let received =
            admit(&[("su", mode::SET_USER | 0o755, ""), ("disk", mode::DEVICE, "")]).unwrap();
        assert_eq!(received.entries()[Path::new("su")].mode, 0o755);
        assert_eq!(received.entries()[Path::new("disk")].kind, ReceivedKind::Special);
    }
}
