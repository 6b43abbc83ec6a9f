//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

/// How the name of an unfinished file begins.
pub const DRAFT_PREFIX: &str = ".vbake-draft-";

/// A file being written beside its destination. Dropping it leaves the destination as it was.
pub struct Draft {
    file: NamedTempFile,
    destination: PathBuf,
}

impl Draft {
    /// Starts a file with `mode`, less the umask, and makes the folders above it.
    pub fn new(destination: &Path, mode: u32) -> Result<Self> {
        let parent = destination.parent().filter(|parent| !parent.as_os_str().is_empty());
        let folder = parent.unwrap_or(Path::new("."));
        fs_err::create_dir_all(folder)?;
        let file = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)
            .with_context(|| cannot_write(destination))?;
        Ok(Self { file, destination: destination.to_owned() })
    }

    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Renames the file into place.
    pub fn publish(self) -> Result<()> {
        let renamed = self.file.persist(&self.destination);
        renamed.map(drop).map_err(|failure| failure.error).context(cannot_write(&self.destination))
    }
}

/// A folder of unfinished files, which is this process's own and goes when it is dropped.
pub struct DraftFolder {
    folder: TempDir,
    _alive: File,
}

impl DraftFolder {
    /// Makes one in the existing `parent`, and removes those that killed processes left there.
    pub fn within(parent: &Path) -> Result<Self> {
        const ALIVE: &str = ".alive";
        for child in parent.read_dir().into_iter().flatten().flatten() {
            if child.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
                && let Ok(alive) = File::open(child.path().join(ALIVE))
                && alive.try_lock_shared().is_ok()
            {
                let _ = std::fs::remove_dir_all(child.path());
            }
        }
        let make = || {
            let folder = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(parent)?;
            // It gets its name once it is locked. Where there are no locks, nobody can take one.
            let alive = NamedTempFile::new_in(&folder)?;
            let _ = alive.as_file().lock();
            anyhow::Ok(Self { _alive: alive.persist(folder.path().join(ALIVE))?, folder })
        };
        make().with_context(|| format!("cannot write in `{}`", parent.display()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Waits until no other process is renaming files into `folder`, where the file system can tell.
pub fn lock_folder(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.lock().is_ok())
}

/// Replaces the file at `path` with `bytes`.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut draft = Draft::new(path, 0o666)?;
    draft.file().write_all(bytes.as_ref()).with_context(|| cannot_write(path))?;
    draft.publish()
}

/// As [`write`], for a path from the command line, which may be a pipe or `/dev/stdout`. A rename
/// would replace that with a file.
pub fn write_or_stream(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    if !is_stream(path) {
        return write(path, bytes);
    }
    let written = File::options()
        .append(true)
        .open(path)
        .and_then(|mut stream| stream.write_all(bytes.as_ref()));
    written.with_context(|| cannot_write(path))
}

pub fn is_stream(path: &Path) -> bool {
    // These lead to a regular file when the output is redirected to one.
    let is_descriptor =
        ["/dev/fd", "/dev/stdout", "/dev/stderr"].iter().any(|it| path.starts_with(it));
    is_descriptor || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write `{}`", path.display())
}
