//! What was published at a path, and whether it is still there.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::files::{FileNode, Node, Stamp};
use crate::store::Published;

/// What is at a path, apart from its mode and times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Folder,
    File { sha256: Digest, size: u64 },
    Link(PathBuf),
}

impl Content {
    /// Also says whether it is an executable file.
    pub(super) fn of(node: &Node) -> (Self, bool) {
        match *node {
            Node::Folder => (Self::Folder, false),
            Node::Link(ref to) => (Self::Link(to.into()), false),
            Node::File(FileNode { sha256, size, executable }) => {
                (Self::File { sha256, size }, executable)
            }
        }
    }

    /// Nothing for a link whose target is not UTF-8.
    pub(super) fn node(&self, executable: bool) -> Option<Node> {
        Some(match *self {
            Self::Folder => Node::Folder,
            Self::Link(ref to) => Node::Link(to.to_str()?.into()),
            Self::File { sha256, size } => Node::File(FileNode { sha256, size, executable }),
        })
    }

    /// A file that still has its `known` stamp is not read.
    fn is_at(&self, path: &Path, found: &Metadata, known: Option<Stamp>) -> bool {
        match self {
            Self::Folder => path.is_dir(),
            Self::Link(to) => path.read_link().is_ok_and(|found| found == *to),
            Self::File { .. } if known == Some(Stamp::of(found)) => true,
            Self::File { sha256, size } => {
                found.is_file()
                    && found.len() == *size
                    && Digest::of_file(path).is_ok_and(|(found, _)| found == *sha256)
            }
        }
    }
}

/// The stamp of what is at `path`, if that is `node`.
pub(super) fn find(node: &Node, path: &Path, known: Option<Stamp>) -> Option<Stamp> {
    let ((content, executable), found) = (Content::of(node), path.symlink_metadata().ok()?);
    let has_mode = !found.is_file() || is_executable(found.permissions().mode()) == executable;
    (has_mode && content.is_at(path, &found, known)).then(|| Stamp::of(&found))
}

/// Whether the file at `path` is still what its folder's index says.
pub fn is_intact(path: &Path, known: &Published) -> bool {
    find(&known.node, path, known.stamp).is_some()
}

pub(super) fn is_executable(mode: u32) -> bool {
    mode & 0o100 != 0
}

/// Something that an export has put in place. Unlike a stored result, it has an exact mode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub path: PathBuf,
    pub content: Content,
    pub(super) mode: u32,
    stamp: Stamp,
}

impl Placed {
    pub(super) fn at(path: PathBuf, content: Content) -> io::Result<Self> {
        let found = fs_err::symlink_metadata(&path)?;
        Ok(Self { mode: found.permissions().mode(), stamp: Stamp::of(&found), path, content })
    }

    pub fn is_intact(&self) -> bool {
        let Ok(found) = self.path.symlink_metadata() else { return false };
        found.permissions().mode() == self.mode
            && self.content.is_at(&self.path, &found, Some(self.stamp))
    }
}
