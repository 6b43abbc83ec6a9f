//! A wheel's entries, collected and checked for collisions before any is written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::digest::{Digest, Hashing};
use crate::elf::{Binary, HostCode};
use crate::error::Problem;
use crate::files::{FileNode, Node, Stamp, Tree};
use crate::paths::name_of;
use crate::units;

/// The longest name that Linux gives a file. The zip format allows more.
const LONGEST_PATH: usize = 4096;
const LARGEST_READ: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Entry {
    pub file: FileNode,
    pub source: Source,
    /// How the source looked before it was hashed, if any edit since would show in that.
    pub stamp: Option<Stamp>,
    /// The digest that it had in its step's result, if it has been edited since.
    pub edited_from: Option<Digest>,
    /// Where it came from, to follow "from" in a message.
    pub origin: Arc<str>,
}

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

impl Entry {
    pub fn on_disk(path: PathBuf, file: FileNode, origin: &Arc<str>) -> Self {
        Self {
            file,
            source: Source::File(path),
            stamp: None,
            edited_from: None,
            origin: origin.clone(),
        }
    }

    pub fn generated(bytes: impl Into<Vec<u8>>, origin: &str) -> Self {
        let bytes: Vec<u8> = bytes.into();
        let file =
            FileNode { sha256: Digest::of(&bytes), size: bytes.len() as u64, executable: false };
        Self {
            file,
            source: Source::Bytes(bytes.into()),
            stamp: None,
            edited_from: None,
            origin: origin.into(),
        }
    }

    pub fn open(&self) -> Result<Box<dyn Read>> {
        let content: Box<dyn Read> = match &self.source {
            Source::File(path) => Box::new(fs_err::File::open(path)?),
            Source::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
        };
        let changed = format!("a file from {} changed after it was hashed; run again", self.origin);
        let FileNode { sha256, size, .. } = self.file;
        Ok(Box::new(Hashing::new(content).expecting(sha256, size, move || changed.clone())))
    }

    /// For a small file, such as metadata or Python source.
    pub fn read(&self) -> Result<Vec<u8>> {
        let limit = units::size(LARGEST_READ);
        ensure!(self.file.size <= LARGEST_READ, "a text from {} is over {limit}", self.origin);
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Whether the source is sure to hold what was hashed, without reading it.
    pub fn is_untouched(&self) -> bool {
        let (Source::File(path), Some(stamp)) = (&self.source, self.stamp) else { return false };
        path.metadata().is_ok_and(|now| Stamp::of(&now) == stamp)
    }

    /// The host code that it holds, if any. With `is_built`, a library's `name` requires some.
    pub fn inspect(&self, name: &str, is_built: bool) -> Result<Option<HostCode>> {
        let Source::File(path) = &self.source else { return Ok(None) };
        let file: File = fs_err::File::open(path)?.into_file();
        let binary = if is_built { Binary::require_as_named(&file, name) } else { Ok(()) }
            .and_then(|()| Binary::inspect_host(&file));
        binary.map_err(|rule| {
            let origin = &self.origin;
            Problem::failed(format!("`{name}` from {origin} is malformed: {rule:#}")).into()
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Contents(BTreeMap<String, Entry>);

impl Contents {
    pub fn add(&mut self, path: String, entry: Entry) -> Result<(), Problem> {
        if !is_safe_path(&path) {
            let origin = &entry.origin;
            return Err(Problem::failed(format!(
                "{path:?} from {origin} cannot be a path in a wheel"
            ))
            .hint("use a relative path without backslashes or control characters"));
        }
        if let Some((clash, other)) = self.clash(&path) {
            let (first, second) = (&other.origin, &entry.origin);
            return Err(Problem::failed(format!(
                "two entries would be `{clash}` in the wheel: one from {first}, and one from {second}"
            ))
            .hint("remove or rename one of them"));
        }
        self.0.insert(path, entry);
        Ok(())
    }

    /// Adds all of `other` below `folder`, which is `.` for the top.
    pub fn graft(&mut self, folder: &str, other: Self) -> Result<(), Problem> {
        other.0.into_iter().try_for_each(|(path, entry)| self.add(join(folder, &path), entry))
    }

    /// The entry that is `path`, is a file above it or lies below it, and the name that they share.
    fn clash<'a>(&self, path: &'a str) -> Option<(&'a str, &Entry)> {
        let above = path.match_indices('/').map(|(end, _)| &path[..end]);
        let mut files = above.chain([path]).filter_map(|name| Some((name, self.0.get(name)?)));
        files.next().or_else(|| {
            let folder = format!("{path}/");
            let (next, entry) = self.0.range::<String, _>(&folder..).next()?;
            next.starts_with(&folder).then_some((path, entry))
        })
    }

    pub fn set_origin(&mut self, origin: &str) {
        let origin: Arc<str> = origin.into();
        self.0.values_mut().for_each(|entry| entry.origin = origin.clone());
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.0.get(path)
    }

    pub fn remove(&mut self, path: &str) -> Option<Entry> {
        self.0.remove(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().map(|(path, entry)| (path.as_str(), entry))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn tree(&self) -> Result<Tree, Problem> {
        let nodes = self.0.iter().map(|(path, entry)| (path.clone(), Node::File(entry.file)));
        Tree::try_from(nodes.collect::<BTreeMap<_, _>>())
    }
}

/// Whether every installer would put `path` inside the folder that it installs to.
pub fn is_safe_path(path: &str) -> bool {
    path.len() <= LONGEST_PATH
        && !path.contains(|c: char| c == '\\' || c.is_control())
        && !path.split('/').any(|part| matches!(part, "" | "." | ".."))
}

pub fn join(folder: &str, path: &str) -> String {
    if matches!(folder, "" | ".") { path.to_owned() } else { format!("{folder}/{path}") }
}

/// The path before the first dot of its name, and the rest.
pub fn split_extensions(path: &str) -> (&str, &str) {
    let name = name_of(path);
    let dot = name.find('.').filter(|&dot| dot > 0).unwrap_or(name.len());
    path.split_at(path.len() - name.len() + dot)
}
