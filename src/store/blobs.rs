//! Files kept under their digests.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::{Store, absent_as_none};
use crate::digest::{Digest, Hashing};
use crate::error::Problem;
use crate::files::{FileNode, Stamp};

pub(super) const BLOBS: &str = "blobs";

/// Every blob has this modification time, so one `stat` shows that nothing has written to it since.
fn blob_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

impl Store {
    /// Where a blob lies, for readers that verify it themselves. Never write to it.
    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        let name = digest.to_string();
        self.to_read(self.root.join(BLOBS).join(&name[..2]).join(name))
    }

    /// Where a blob lies whose bytes are right, for readers that seek or map.
    pub fn verified_path(&self, file: &FileNode) -> Result<PathBuf> {
        if !self.is_verified(file) {
            let mut content = io::BufReader::with_capacity(1 << 16, self.read(file)?);
            io::copy(&mut content, &mut io::sink())?;
            self.note_verified(file)?;
        }
        Ok(self.blob_path(file.sha256))
    }

    fn note_verified(&self, file: &FileNode) -> Result<()> {
        let stamp = Stamp::of(&fs_err::metadata(self.blob_path(file.sha256))?);
        self.verified.lock().unwrap_or_else(PoisonError::into_inner).insert(file.sha256, stamp);
        Ok(())
    }

    fn is_verified(&self, file: &FileNode) -> bool {
        let Ok(found) = self.blob_path(file.sha256).metadata() else { return false };
        let verified = self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        verified.get(&file.sha256) == Some(&Stamp::of(&found))
    }

    /// A file in the scratch folder, which [`Store::adopt`] can keep.
    pub fn draft(&self) -> Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        let draft = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(self.scratch());
        draft.with_context(|| self.cannot_write())
    }

    /// Keeps all that `content` yields.
    pub fn put(&self, mut content: impl Read, executable: bool) -> Result<FileNode> {
        let mut writer = BufWriter::with_capacity(1 << 18, Hashing::new(self.draft()?));
        io::copy(&mut content, &mut writer).and_then(|_| writer.flush()).map_err(|error| {
            let is_full = error.kind() == io::ErrorKind::StorageFull;
            let error = anyhow::Error::new(error);
            if is_full { error.context(self.cannot_write()) } else { error }
        })?;
        let (draft, sha256, size) = writer.into_parts().0.finish();
        let file = FileNode { sha256, size, executable };
        self.adopt_hashed(draft, &file)?;
        Ok(file)
    }

    /// Keeps a finished draft without copying it.
    pub fn adopt(&self, draft: NamedTempFile, executable: bool) -> Result<FileNode> {
        let (sha256, size) = Digest::of_file(draft.path())?;
        let file = FileNode { sha256, size, executable };
        self.adopt_hashed(draft, &file)?;
        Ok(file)
    }

    /// As [`Store::adopt`], for a draft that was hashed as it was written.
    pub fn adopt_hashed(&self, draft: NamedTempFile, file: &FileNode) -> Result<()> {
        draft.as_file().set_modified(blob_time())?;
        let _held = self.block_pruning()?;
        self.install(draft, &self.blob_path(file.sha256))?;
        self.note_verified(file)
    }

    /// Reads a blob. The read that reaches its end fails if the bytes were not the right ones.
    pub fn read(&self, file: &FileNode) -> Result<impl Read + Send + use<>> {
        let (path, is_dry) = (self.blob_path(file.sha256), self.is_dry);
        let content = fs_err::File::open(&path)?;
        Ok(Hashing::new(content).expecting(file.sha256, file.size, move || {
            if !is_dry {
                let _ = std::fs::remove_file(&path);
            }
            format!(
                "the store's file `{}` was damaged; the next run builds it again",
                path.display()
            )
        }))
    }

    /// Copies a blob into `copy`, which must not be used if this fails. The kernel does the
    /// copying, or shares the blocks, while another core checks any bytes not yet verified.
    pub fn copy(&self, file: &FileNode, mut copy: &File) -> Result<()> {
        let mut blob = fs_err::File::open(self.blob_path(file.sha256))?.into_file();
        if self.is_verified(file) {
            return Ok(io::copy(&mut blob, &mut copy).map(drop)?);
        }
        let mut checking = io::BufReader::with_capacity(1 << 16, self.read(file)?);
        let (copied, checked) = rayon::join(
            || io::copy(&mut blob, &mut copy),
            || io::copy(&mut checking, &mut io::sink()),
        );
        Ok(checked.and(copied).map(drop)?)
    }

    /// Whether the blob is there and whole. One that is not is removed.
    pub fn has(&self, file: &FileNode) -> Result<bool> {
        let path = self.blob_path(file.sha256);
        let Some(metadata) = absent_as_none(fs_err::metadata(&path))? else { return Ok(false) };
        if metadata.len() == file.size && metadata.modified()? == blob_time() {
            return Ok(true);
        }
        if Digest::of_file(&path)?.0 != file.sha256 {
            absent_as_none(fs_err::remove_file(self.to_write(&path)))?;
            return Ok(false);
        }
        try_to_set_blob_time(&self.to_write(&path));
        Ok(metadata.len() == file.size)
    }

    /// Marks a whole blob as used now, by way of its status time.
    pub(super) fn mark_used(&self, file: &FileNode) {
        if self.has(file).unwrap_or(false) {
            try_to_set_blob_time(&self.to_write(&self.blob_path(file.sha256)));
        }
    }

    pub fn cannot_write(&self) -> Problem {
        Problem::failed(format!("cannot write to the store in `{}`", self.root.display()))
            .hint("make room with `vbake cache prune`, or point VBAKE_CACHE_DIR at another disk")
    }
}

/// Only its owner may set a blob's time; anyone else just checks it each time.
fn try_to_set_blob_time(path: &Path) {
    let _ = File::open(path).and_then(|blob| blob.set_modified(blob_time()));
}
