//! Writes an archive, copying the entries that an earlier one already holds compressed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::deflate::{self, Chunks};
use super::format::{self, Header};
use crate::digest::{Digest, Hashing};
use crate::error::Problem;
use crate::wheel::contents::Entry;

/// Within a few per cent of the size that Python's own level gives, at several times its speed.
pub const DEFAULT_LEVEL: u32 = 5;

/// Each thread holds a few chunks, so this bounds memory on a large machine.
const MOST_THREADS: usize = 8;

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
        let mut buffer = vec![0; self.size.min(1 << 18) as usize];
        let mut crc = crc32fast::Hasher::new();
        let mut done = 0;
        while done < self.size {
            let len = (self.size - done).min(buffer.len() as u64);
            let block = &mut buffer[..len as usize];
            archive.read_exact_at(block, self.offset + done)?;
            crc.update(block);
            out.write_all(block)?;
            done += len;
        }
        let is_whole = crc.finalize() == self.crc;
        is_whole.then_some(()).ok_or_else(|| io::Error::other("the earlier wheel is damaged"))
    }
}

/// Writes `entries`, in this order, to an empty `file`. Returns its index, and how many entries
/// were not compressed again.
pub fn write(file: &File, entries: &[(&str, &Entry)], packing: &Packing) -> Result<(Index, usize)> {
    let found: Vec<_> = entries.iter().map(|(_, entry)| packing.find(entry)).collect();
    let fresh = entries.iter().zip(&found).filter(|(_, found)| found.is_none());
    let fresh: Vec<&Entry> = fresh.map(|((_, entry), _)| *entry).collect();
    let out = BufWriter::with_capacity(1 << 18, file);
    let mut writer =
        Writer { out, position: 0, headers: Vec::new(), index: Index::default(), packing };
    std::thread::scope(|scope| {
        let mut chunks = Chunks::start(scope, &fresh, packing.level, packing.threads);
        let mut all = entries.iter().zip(found);
        all.try_for_each(|(&(path, entry), found)| writer.add(path, entry, found, &mut chunks))
    })?;
    Ok((writer.finish()?, entries.len() - fresh.len()))
}

struct Writer<'a> {
    out: BufWriter<&'a File>,
    position: u64,
    headers: Vec<Header<'a>>,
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
        Ok(())
    }

    fn compress(&mut self, path: &str, entry: &Entry, chunks: &mut Chunks) -> Result<Packed> {
        let (mut crc, mut plain_crc) = (crc32fast::Hasher::new(), crc32fast::Hasher::new());
        let mut hashing = Hashing::new(io::sink());
        let mut size = 0;
        for _ in 0..deflate::chunk_count(entry) {
            let chunk = chunks.take()?;
            hashing.write_all(chunk.plain())?;
            plain_crc.update(chunk.plain());
            crc.update(&chunk.packed);
            self.out.write_all(&chunk.packed)?;
            size += chunk.packed.len() as u64;
        }
        if hashing.finish().1 != entry.file.sha256 {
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

    fn finish(mut self) -> Result<Index> {
        let mut size = 0;
        for header in &self.headers {
            let record = header.central();
            self.out.write_all(&record)?;
            size += record.len() as u64;
        }
        let count = self.headers.len() as u64;
        self.out.write_all(&format::ending(count, self.position, size, self.packing.zip64_from))?;
        self.out.flush()?;
        for header in &self.headers {
            self.out.get_ref().write_all_at(&header.local(), header.offset)?;
        }
        Ok(self.index)
    }
}
