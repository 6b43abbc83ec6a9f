//! A folder that a build can read: one on disk, or one made up from stored files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Cursor, Read};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use rustix::fs::FileType;

use super::{FileNode, Node, Tree};
use crate::atomic::DRAFT_PREFIX;
use crate::digest::Digest;

/// The time of every stored file: 1980, the earliest that a zip can hold.
const STORED_TIME: i64 = 315_532_800 * NANOS;
const NANOS: i64 = 1_000_000_000;

#[derive(Clone)]
pub enum Folder {
    Disk(PathBuf),
    Made { identity: Digest, entries: Arc<BTreeMap<PathBuf, Entry>> },
}

#[derive(Clone, Default)]
pub struct Entry {
    pub path: PathBuf,
    /// The type and permissions, as `stat` gives them.
    pub mode: u32,
    pub size: u64,
    /// In nanoseconds, as is `changed`.
    pub modified: i64,
    pub changed: i64,
    /// The device and inode of an entry on disk.
    pub inode: (u64, u64),
    pub has_other_names: bool,
    /// What a symbolic link points to, or an earlier name of the same file.
    pub link: Option<PathBuf>,
    pub device: u64,
    pub attributes: BTreeMap<String, Vec<u8>>,
    pub content: Content,
}

#[derive(Clone, Default)]
pub enum Content {
    #[default]
    Empty,
    File(PathBuf),
    Bytes(Bytes),
    Stored(FileNode, Opener),
}

/// Opens a stored file, with a reader that fails if the bytes are not the right ones.
pub type Opener = Arc<dyn Fn(&FileNode) -> io::Result<Box<dyn Read>> + Send + Sync>;

impl Entry {
    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    fn made(path: &Path, mode: u32) -> Self {
        Self { path: path.into(), mode, modified: STORED_TIME, ..Self::default() }
    }
}

impl Content {
    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Empty => Box::new(io::empty()),
            Self::File(path) => Box::new(fs_err::File::open(path)?),
            Self::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
            Self::Stored(file, open) => open(file)?,
        })
    }
}

impl Folder {
    /// The files of `tree`, whose bytes `open` gives.
    pub fn of_tree(tree: &Tree, open: &Opener) -> Self {
        let mut entries = BTreeMap::new();
        for (path, node) in tree.iter().map(|(path, node)| (Path::new(path), node)) {
            for above in path.ancestors().skip(1).filter(|above| above.parent().is_some()) {
                entries.entry(above.into()).or_insert_with(|| Entry::made(above, 0o40_755));
            }
            let entry = match node {
                Node::Folder => Entry::made(path, 0o40_755),
                Node::Link(to) => Entry {
                    link: Some(to.into()),
                    size: to.len() as u64,
                    ..Entry::made(path, 0o120_777)
                },
                Node::File(file) => Entry {
                    size: file.size,
                    content: Content::Stored(*file, open.clone()),
                    ..Entry::made(path, 0o100_000 | file.mode())
                },
            };
            entries.insert(path.into(), entry);
        }
        Self::Made { identity: Digest::of_json(tree), entries: Arc::new(entries) }
    }

    /// A folder that holds just `files`.
    pub fn of_files(files: &[(&str, &[u8])]) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let entry = |&(name, bytes): &(&str, &[u8])| Entry {
            size: bytes.len() as u64,
            modified: now.as_nanos() as i64,
            content: Content::Bytes(Bytes::copy_from_slice(bytes)),
            ..Entry::made(Path::new(name), 0o100_644)
        };
        let entries = files.iter().map(entry).map(|entry| (entry.path.clone(), entry)).collect();
        Self::Made { identity: Digest::of_json(&files), entries: Arc::new(entries) }
    }

    /// Stands for the place of a folder on disk, and for the content of a made one.
    pub fn identity(&self) -> Digest {
        match self {
            Self::Disk(root) => Digest::of(root.as_os_str().as_bytes()),
            Self::Made { identity, .. } => *identity,
        }
    }

    /// Those of the absolute `paths` that lie in it, from its top.
    pub fn relative(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let Self::Disk(root) = self else { return Vec::new() };
        paths.iter().filter_map(|path| Some(path.strip_prefix(root).ok()?.into())).collect()
    }

    /// The bytes of the file at `path`, if there is one.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
        let content = match self {
            Self::Disk(root) => {
                Some(root.join(path)).filter(|path| path.is_file()).map(Content::File)
            }
            Self::Made { entries, .. } => entries.get(path.as_ref()).map(|e| e.content.clone()),
        };
        let Some(content) = content else { return Ok(None) };
        let mut bytes = Vec::new();
        content.open()?.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// The names in `folder`, sorted bytewise, each with whether it is itself a folder.
    pub(super) fn children(&self, folder: &Path) -> io::Result<Vec<(OsString, bool)>> {
        match self {
            Self::Disk(root) => {
                let mut children = Vec::new();
                for child in unless_gone(fs_err::read_dir(root.join(folder)))?.into_iter().flatten()
                {
                    let child = child?;
                    let name = child.file_name();
                    if !name.as_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                        children.push((name, child.file_type()?.is_dir()));
                    }
                }
                children.sort_unstable();
                Ok(children)
            }
            Self::Made { entries, .. } => Ok(entries
                .range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded))
                .take_while(|(path, _)| path.starts_with(folder))
                .filter(|(path, _)| path.parent() == Some(folder))
                .filter_map(|(path, entry)| {
                    Some((path.file_name()?.into(), entry.file_type() == FileType::Directory))
                })
                .collect()),
        }
    }

    /// Describes `path` without following a link.
    pub(super) fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        match self {
            Self::Disk(root) => unless_gone(entry_on_disk(root.join(path), path)),
            Self::Made { entries, .. } => Ok(entries.get(path).cloned()),
        }
    }
}

fn entry_on_disk(location: PathBuf, path: &Path) -> io::Result<Entry> {
    let metadata = fs_err::symlink_metadata(&location)?;
    let nanos = |seconds: i64, rest| seconds.saturating_mul(NANOS).saturating_add(rest);
    Ok(Entry {
        path: path.into(),
        mode: metadata.mode(),
        size: if metadata.is_dir() { 0 } else { metadata.len() },
        modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
        changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
        inode: (metadata.dev(), metadata.ino()),
        has_other_names: metadata.is_file() && metadata.nlink() > 1,
        link: metadata.is_symlink().then(|| fs_err::read_link(&location)).transpose()?,
        device: metadata.rdev(),
        attributes: extended_attributes(&location),
        content: if metadata.is_file() { Content::File(location) } else { Content::Empty },
    })
}

fn extended_attributes(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let names = xattr::list(path).into_iter().flatten().filter_map(|name| name.into_string().ok());
    names
        .filter(|name| !name.starts_with("com.apple."))
        .filter_map(|name| xattr::get(path, &name).ok().flatten().map(|value| (name, value)))
        .collect()
}

/// A file may vanish between being listed and being looked at.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}
