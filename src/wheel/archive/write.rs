//! Writes an archive, copying the entries that an earlier one already holds compressed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::deflate::{self, Chunks};
use super::format::{self, Header};
use crate::digest::{Digest, Hashing};
use crate::error::Problem;
use crate::files::FileNode;
use crate::wheel::contents::Entry;

/// Within a few per cent of the size that Python's own level gives, at several times its speed.
pub const DEFAULT_LEVEL: u32 = 5;

/// Each thread holds a few chunks, so this bounds memory on a large machine.
const MOST_THREADS: usize = 8;

const BLOCK: usize = 1 << 18;

pub struct Packing {
    level: u32,
    pub(super) threads: usize,
    pub(super) zip64_from: u64,
    earlier: Option<(File, Index)>,
}

impl Packing {
    pub fn new(level: u32) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        Self { level, threads, zip64_from: format::ZIP64_FROM, earlier: None }
    }

    /// Takes what it can from an `archive` that this vbake wrote at the same level.
    pub fn reusing(self, archive: File, index: Index) -> Self {
        Self { earlier: Some((archive, index)), ..self }
    }

    /// Where `entry` already lies compressed. Damaged bytes are as good as none.
    fn find(&self, entry: &Entry) -> Option<(&File, Packed)> {
        let (archive, index) = self.earlier.as_ref()?;
        let packed = index.get(entry)?;
        (packed.copy(archive, &mut io::sink()).is_ok()).then_some((archive, packed))
    }
}

/// Where each content lies in an archive, by its digest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Index(BTreeMap<Digest, Packed>);

impl Index {
    fn get(&self, entry: &Entry) -> Option<Packed> {
        self.0.get(&entry.file.sha256).copied()
    }

    /// The bytes that the content with this digest takes in the archive.
    pub fn packed_size(&self, content: Digest) -> u64 {
        self.0.get(&content).map_or(0, |packed| packed.size)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Packed {
    offset: u64,
    size: u64,
    crc: u32,
    plain_crc: u32,
}

impl Packed {
    fn copy(&self, archive: &File, out: &mut impl Write) -> io::Result<()> {
        let mut crc = crc32fast::Hasher::new();
        read_blocks(archive, self.offset..self.offset + self.size, |block| {
            crc.update(block);
            out.write_all(block)
        })?;
        let is_whole = crc.finalize() == self.crc;
        is_whole.then_some(()).ok_or_else(|| io::Error::other("the earlier wheel is damaged"))
    }
}

fn read_blocks(
    file: &File,
    range: Range<u64>,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let left_at = |offset: u64| (range.end - offset).min(BLOCK as u64) as usize;
    let mut buffer = vec![0; left_at(range.start)];
    range.clone().step_by(BLOCK).try_for_each(|offset| {
        let block = &mut buffer[..left_at(offset)];
        file.read_exact_at(block, offset)?;
        take(block)
    })
}

pub struct Written {
    pub file: FileNode,
    pub index: Index,
    /// How many entries were not compressed again.
    pub reused: usize,
}

/// Writes `entries`, in this order, to an empty `file` that can also be read.
pub fn write(file: &File, entries: &[(&str, &Entry)], packing: &Packing) -> Result<Written> {
    let found: Vec<_> = entries.iter().map(|(_, entry)| packing.find(entry)).collect();
    let fresh = entries.iter().zip(&found).filter(|(_, found)| found.is_none());
    let fresh: Vec<&Entry> = fresh.map(|((_, entry), _)| *entry).collect();
    let mut writer = Writer {
        out: BufWriter::with_capacity(BLOCK, file),
        position: 0,
        headers: Vec::new(),
        settled: Hashing::new(io::sink()),
        index: Index::default(),
        packing,
    };
    std::thread::scope(|scope| {
        let mut chunks = Chunks::start(scope, &fresh, packing.level, packing.threads);
        let mut all = entries.iter().zip(found);
        all.try_for_each(|(&(path, entry), found)| writer.add(path, entry, found, &mut chunks))
    })?;
    writer.write_directory()?;
    let (_, sha256, size) = writer.settled.finish();
    let file = FileNode { sha256, size, executable: false };
    Ok(Written { file, index: writer.index, reused: entries.len() - fresh.len() })
}

struct Writer<'a> {
    out: BufWriter<&'a File>,
    position: u64,
    headers: Vec<Header<'a>>,
    /// The start of the archive, as far as it will not change again.
    settled: Hashing<io::Sink>,
    index: Index,
    packing: &'a Packing,
}

impl<'a> Writer<'a> {
    fn add(
        &mut self,
        path: &'a str,
        entry: &Entry,
        earlier: Option<(&File, Packed)>,
        chunks: &mut Chunks,
    ) -> Result<()> {
        let header = Header {
            path,
            mode: entry.file.mode(),
            offset: self.position,
            crc: 0,
            size: entry.file.size,
            packed_size: 0,
            has_wide_sizes: deflate::bound(entry.file.size) >= self.packing.zip64_from,
            has_wide_offset: self.position >= self.packing.zip64_from,
        };
        let placeholder = header.local();
        self.out.write_all(&placeholder)?;
        self.position += placeholder.len() as u64;
        let packed = match earlier {
            Some((archive, packed)) => {
                packed.copy(archive, &mut self.out)?;
                Packed { offset: self.position, ..packed }
            }
            None => self.compress(path, entry, chunks)?,
        };
        self.position += packed.size;
        self.index.0.insert(entry.file.sha256, packed);
        self.headers.push(Header { crc: packed.plain_crc, packed_size: packed.size, ..header });
        if self.position - self.settled.size() > BLOCK as u64 {
            self.checked_tag()?;
        }
        Ok(())
    }

    /// Fills in the latest headers and hashes up to here, while the next entry is compressed.
    fn checked_tag(&mut self) -> io::Result<()> {
        self.out.flush()?;
        let (file, start) = (self.out.get_ref(), self.settled.size());
        for header in self.headers.iter().rev().take_while(|header| header.offset >= start) {
            file.write_all_at(&header.local(), header.offset)?;
        }
        read_blocks(file, start..self.position, |block| self.settled.write_all(block))
    }

    fn compress(&mut self, path: &str, entry: &Entry, chunks: &mut Chunks) -> Result<Packed> {
        let (mut crc, mut plain_crc) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
        let mut hashing = (!entry.is_untouched()).then(|| Hashing::new(io::sink()));
        let mut size = 0;
        for _ in 0..deflate::chunk_count(entry) {
            let chunk = chunks.take()?;
            hashing.as_mut().map(|hashing| hashing.write_all(chunk.plain())).transpose()?;
            plain_crc.update(chunk.plain());
            crc.update(&chunk.packed);
            self.out.write_all(&chunk.packed)?;
            size += chunk.packed.len() as u64;
        }
        let is_as_hashed = match hashing {
            Some(hashing) => hashing.finish().1 == entry.file.sha256,
            None => entry.is_untouched(),
        };
        if !is_as_hashed {
            let changed = format!("`{path}` from {} changed while it was packed", entry.origin);
            return Err(Problem::failed(changed).hint("run the build again").into());
        }
        Ok(Packed {
            offset: self.position,
            size,
            crc: crc.finalize(),
            plain_crc: plain_crc.finalize(),
        })
    }

    fn write_directory(&mut self) -> io::Result<()> {
        let mut size = 0;
        for header in &self.headers {
            let record = header.central();
            self.out.write_all(&record)?;
            size += record.len() as u64;
        }
        let count = self.headers.len() as u64;
        let ending = format::ending(count, self.position, size, self.packing.zip64_from);
        self.out.write_all(&ending)?;
        self.position += size + ending.len() as u64;
        self.checked_tag()
    }
}
