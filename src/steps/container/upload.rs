//! Copies trees into a container's working folder, as one archive.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use futures::StreamExt;
use tar::{EntryType, Header};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::blocking::blocking;
use crate::digest::Hashing;
use crate::engine::host::Container;
use crate::error::Problem;
use crate::files::{FileNode, Node, Tree};
use crate::store::Store;

const BUFFER: usize = 1 << 18;

/// Files to send.
pub struct FileSet {
    pub files: Arc<Tree>,
    /// The folder that holds them, or none if the store does.
    pub folder: Option<PathBuf>,
}

impl FileSet {
    pub fn stored(files: Tree) -> Self {
        Self { files: Arc::new(files), folder: None }
    }
}

/// In seconds, by this machine's clock.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The files bear the present time, as after a checkout.
pub async fn upload(
    store: &Arc<Store>,
    container: &dyn Container,
    sets: Vec<FileSet>,
) -> Result<()> {
    upload_dated(store, container, sets, now()).await
}

pub async fn upload_dated(
    store: &Arc<Store>,
    container: &dyn Container,
    sets: Vec<FileSet>,
    modified: u64,
) -> Result<()> {
    upload_into(store, container, container.workdir(), sets, modified).await
}

/// As [`upload_dated`], into any `folder` that exists.
pub async fn upload_into(
    store: &Arc<Store>,
    container: &dyn Container,
    folder: &str,
    sets: Vec<FileSet>,
    modified: u64,
) -> Result<()> {
    if sets.iter().all(|set| set.files.is_empty()) {
        return Ok(());
    }
    sets.iter().try_for_each(|set| refuse_host_folders(container, folder, &set.files))?;
    let (sending, receiving) = tokio::io::duplex(BUFFER);
    let sending = BufWriter::with_capacity(BUFFER, SyncIoBridge::new(sending));
    let (store, owner) = (store.clone(), container.owner());
    let packing = blocking(move || Ok(pack(&store, &sets, owner, modified, sending)));
    let tar = ReaderStream::with_capacity(receiving, BUFFER).boxed();
    let (packed, sent) = tokio::join!(packing, container.upload(folder, tar));
    match packed? {
        // The engine hung up, and its own reason is the better one.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => sent.and(Err(error.into())),
        packed => packed.map_err(anyhow::Error::from).and(sent),
    }
}

/// Copying into a mount would overwrite the user's own files.
fn refuse_host_folders(container: &dyn Container, top: &str, files: &Tree) -> Result<(), Problem> {
    for folder in container.host_folders() {
        let mut paths = files.iter().map(|(path, _)| Path::new(top).join(path));
        if let Some(path) = paths.find(|path| path.starts_with(folder)) {
            let message =
                format!("`{}` would be copied into the mounted folder `{folder}`", path.display());
            return Err(Problem::invalid(message)
                .hint("set `inputs = []`, or use a `workdir` outside the mount"));
        }
    }
    Ok(())
}

fn pack(
    store: &Store,
    sets: &[FileSet],
    owner: (u32, u32),
    modified: u64,
    out: impl Write,
) -> io::Result<()> {
    let header = |kind, mode, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(owner.0.into());
        header.set_gid(owner.1.into());
        header.set_mtime(modified);
        header
    };
    let mut archive = tar::Builder::new(out);
    let mut folders = BTreeSet::new();
    for set in sets {
        for (path, node) in set.files.iter() {
            // The engine would make a missing folder root's.
            let above = path.match_indices('/').map(|(end, _)| &path[..end]);
            for folder in above.chain((*node == Node::Folder).then_some(path)) {
                if folders.insert(folder) {
                    let mut header = header(EntryType::Directory, 0o755, 0);
                    archive.append_data(&mut header, folder, io::empty())?;
                }
            }
            match node {
                Node::Folder => {}
                Node::Link(target) => {
                    archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?
                }
                Node::File(file) => {
                    let mut header = header(EntryType::Regular, file.mode(), file.size);
                    archive.append_data(&mut header, path, open(store, set, path, file)?)?;
                }
            }
        }
    }
    archive.into_inner()?.flush()
}

/// The bytes are checked as they go, or an edit since the scan would be stored under the old key.
fn open(store: &Store, set: &FileSet, path: &str, file: &FileNode) -> io::Result<Box<dyn Read>> {
    let Some(folder) = &set.folder else {
        return Ok(Box::new(store.read(file).map_err(io::Error::other)?));
    };
    let changed = format!("the input `{path}` changed while vbake was running; run again");
    let content = Hashing::new(fs_err::File::open(folder.join(path))?);
    Ok(Box::new(content.expecting(file.sha256, file.size, move || changed.clone())))
}
