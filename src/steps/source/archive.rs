//! Unpacks tar and zip archives into the store.
//!
//! Nothing is written under a name that the archive chose: contents become blobs, and names
//! become a [`Tree`], which no path can leave.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use rawzip::{CompressionMethod, ZipArchive};
use tar::EntryType;

use crate::files::{FileNode, Node, Tree};
use crate::store::Store;
use crate::units;

/// The most that one source may hold, packed or unpacked.
pub const MAX_SIZE: u64 = 64 << 30;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_PATH: usize = 4096;
/// The most that a tar may put between two contents: headers, long names and padding.
const MAX_HEADERS: u64 = 16 << 20;
const MAX_XZ_KILOBYTES: u32 = 2 << 20;

const EXTENSIONS: [&str; 11] = [
    ".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.bz2", ".tbz", ".tbz2", ".tar.zst", ".tzst",
    ".zip",
];

pub fn has_archive_extension(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    EXTENSIONS.iter().any(|extension| name.ends_with(extension))
}

/// Unpacks `archive`, whose format its first bytes give.
pub fn unpack(store: &Store, archive: &FileNode) -> Result<Tree> {
    let mut unpacked = Unpacked { store, nodes: BTreeMap::new(), entries: 0, size: 0 };
    let mut packed = BufReader::with_capacity(1 << 16, store.read(archive)?);
    match packed.fill_buf()? {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
            unpacked.read_zip(fs_err::File::open(store.verified_path(archive)?)?.into())
        }
        [0x1f, 0x8b, ..] => unpacked.read_tar(MultiGzDecoder::new(packed)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            unpacked.read_tar(lzma_rust2::XzReader::new_mem_limit(packed, true, MAX_XZ_KILOBYTES))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            unpacked.read_tar(bzip2::bufread::MultiBzDecoder::new(packed))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            unpacked.read_tar(zstd::Decoder::with_buffer(packed)?)
        }
        _ => unpacked.read_tar(packed),
    }?;
    unpacked.into_tree()
}

/// Whether it is a bare tar without the empty blocks that end one. A compressed one has a checksum.
pub fn lacks_end(store: &Store, archive: &FileNode) -> Result<bool> {
    let file = fs_err::File::open(store.blob_path(archive.sha256))?.into_file();
    let (mut magic, mut last) = ([0; 5], [0; 1024]);
    let is_bare = file.read_exact_at(&mut magic, 257).is_ok() && magic == *b"ustar";
    let start = archive.size.saturating_sub(last.len() as u64);
    Ok(is_bare && (file.read_exact_at(&mut last, start).is_err() || last != [0; 1024]))
}

struct Unpacked<'a> {
    store: &'a Store,
    /// A later entry replaces an earlier one, as it does for tar.
    nodes: BTreeMap<String, Node>,
    entries: usize,
    size: u64,
}

impl Unpacked<'_> {
    fn read_tar(&mut self, stream: impl Read) -> Result<()> {
        let allowance = Cell::new(MAX_HEADERS);
        let mut archive = tar::Archive::new(LimitedReader { inner: stream, allowance: &allowance });
        for entry in archive.entries()? {
            let mut entry = match entry {
                Err(_) if self.entries == 0 => bail!("it is not a whole tar or zip archive"),
                entry => entry?,
            };
            let size = entry.size();
            self.count_entry(size)?;
            allowance.set(size + MAX_HEADERS);
            if entry.header().entry_type() == EntryType::XGlobalHeader {
                continue;
            }
            let path = clean(&entry.path_bytes())?;
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            let node = match entry.header().entry_type() {
                EntryType::Directory => Node::Folder,
                // Before tar had a type for folders, it marked them like this.
                EntryType::Regular if entry.path_bytes().ends_with(b"/") => Node::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let mode = entry.header().mode()?;
                    self.keep(&path, &mut entry, size, mode)?
                }
                EntryType::Symlink => link(&path, target)?,
                EntryType::Link => {
                    let original = self.nodes.get(&clean(&target)?).cloned();
                    let original = original
                        .with_context(|| format!("`{path}` is a hard link to a missing file"))?;
                    self.count_entry(if let Node::File(file) = original { file.size } else { 0 })?;
                    original
                }
                _ => bail!("`{path}` is not a file, folder or link"),
            };
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(MAX_HEADERS);
            self.nodes.insert(path, node);
        }
        // The checksum of a compressed stream comes last.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(())
    }

    fn read_zip(&mut self, file: File) -> Result<()> {
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let archive = ZipArchive::from_file(file, &mut buffer)?;
        let mut headers = archive.entries(&mut buffer);
        while let Some(header) = headers.next_entry()? {
            let size = header.uncompressed_size_hint();
            self.count_entry(size)?;
            // Some Windows tools write their own separator.
            let name = text(header.file_path().as_bytes())?.replace('\\', "/");
            let path = clean(name.as_bytes())?;
            if name.ends_with('/') {
                self.nodes.insert(path, Node::Folder);
                continue;
            }
            ensure!(!header.flags().is_encrypted(), "`{path}` is encrypted");
            let entry = archive.get_entry(header.wayfinder())?;
            let packed = BufReader::new(entry.reader());
            let content: Box<dyn Read> = match header.compression_method() {
                CompressionMethod::STORE => Box::new(packed),
                CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(packed)),
                other => bail!("`{path}` is compressed with {other}, which vbake does not read"),
            };
            let content = entry.verifying_reader(content);
            let node = if header.mode().is_symlink() {
                let mut target = Vec::new();
                content.take(MAX_PATH as u64 + 1).read_to_end(&mut target)?;
                link(&path, target)?
            } else {
                self.keep(&path, content, size, header.mode().permissions())?
            };
            self.nodes.insert(path, node);
        }
        // Without zip64, some writers let the count wrap around.
        ensure!(self.entries as u16 == archive.entries_hint() as u16, "its index is incomplete");
        Ok(())
    }

    /// Counts an entry against the limits, before any of it is read.
    fn count_entry(&mut self, size: u64) -> Result<()> {
        self.entries += 1;
        self.size = self.size.saturating_add(size);
        ensure!(self.entries <= MAX_ENTRIES, "it has over {MAX_ENTRIES} entries, the limit");
        ensure!(self.size <= MAX_SIZE, "it unpacks to over {}, the limit", units::size(MAX_SIZE));
        Ok(())
    }

    fn keep(&self, path: &str, content: impl Read, size: u64, mode: u32) -> Result<Node> {
        let file = self.store.put(content.take(size + 1), mode & 0o100 != 0);
        let file = file.with_context(|| format!("at `{path}`"))?;
        ensure!(file.size == size, "`{path}` does not have the {size} bytes that it claims");
        Ok(Node::File(file))
    }

    fn into_tree(mut self) -> Result<Tree> {
        self.nodes.remove("");
        ensure!(!self.nodes.is_empty(), "it is empty");
        Ok(self.nodes.try_into()?)
    }
}

/// The path without `.` and doubled separators. The top of the archive is the empty path.
fn clean(name: &[u8]) -> Result<String> {
    let name = text(name)?;
    let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    ensure!(!name.starts_with('/') && !parts.contains(&".."), "`{name}` leads out of the archive");
    Ok(parts.join("/"))
}

fn link(path: &str, target: Vec<u8>) -> Result<Node> {
    ensure!(!target.is_empty() && !target.contains(&0), "the link `{path}` has no valid target");
    Ok(Node::Link(text(&target)?.to_owned()))
}

fn text(name: &[u8]) -> Result<&str> {
    ensure!(name.len() <= MAX_PATH, "it has a name of over {MAX_PATH} bytes, the limit");
    str::from_utf8(name).with_context(|| format!("the name `{}` is not UTF-8", name.escape_ascii()))
}

/// The tar crate reads a long name into memory whole, however long it claims to be.
struct LimitedReader<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64).ok_or_else(|| {
            io::Error::other(format!("it has over {} of headers", units::size(MAX_HEADERS)))
        })?;
        self.allowance.set(left);
        Ok(count)
    }
}
