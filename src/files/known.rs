//! Hashing files without reading those that were read before.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use serde::{Deserialize, Serialize};

use super::stamp::Stamp;
use super::tree::FileNode;
use crate::digest::Digest;

/// The digests of files as they once looked.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KnownFiles(HashMap<String, (Stamp, Digest)>);

/// A file that has been listed, and not yet read.
pub struct ListedFile {
    /// What it is known by from one run to the next.
    pub name: String,
    pub location: PathBuf,
    pub stamp: Stamp,
    pub executable: bool,
}

impl KnownFiles {
    /// Describes `files`, whose listing began at `listed`, and from then on knows only them.
    pub fn hash(&mut self, files: &[ListedFile], listed: SystemTime) -> io::Result<Vec<FileNode>> {
        let node = |file: &ListedFile| {
            let (sha256, size) = match self.0.get(&file.name) {
                Some(&(stamp, digest)) if stamp == file.stamp => (digest, stamp.size()),
                _ => Digest::of_file(&file.location)?,
            };
            Ok(FileNode { sha256, size, executable: file.executable })
        };
        let nodes: Vec<FileNode> = files.par_iter().map(node).collect::<io::Result<_>>()?;
        let settled = files.iter().zip(&nodes).filter(|(file, _)| file.stamp.is_settled(listed));
        self.0 =
            settled.map(|(file, node)| (file.name.clone(), (file.stamp, node.sha256))).collect();
        Ok(nodes)
    }
}
