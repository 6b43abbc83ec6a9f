//! Compresses entries on every core, into bytes that do not depend on how many cores there are.
//!
//! An entry is cut into chunks. Each is compressed alone, primed with the bytes before it, and
//! ends on a byte boundary, so that the chunks in a row are one deflate stream.

use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;

use anyhow::{Context, Result, ensure};
use flate2::{Compress, Compression, FlushCompress, Status};

use crate::wheel::contents::{Entry, Source};

const CHUNK: u64 = 1 << 20;
const WINDOW: u64 = 32 << 10;

/// How many finished chunks the workers may hold between them. It bounds memory, and keeps them
/// busy while the writer copies what needs no compressing.
const BACKLOG: usize = 16;

pub struct Chunk {
    /// The primer, and then the chunk's own bytes.
    input: Vec<u8>,
    primer_len: usize,
    pub packed: Vec<u8>,
}

impl Chunk {
    pub fn plain(&self) -> &[u8] {
        &self.input[self.primer_len..]
    }
}

/// The most that `size` bytes can become. At level 1, a byte may take nine bits.
pub fn bound(size: u64) -> u64 {
    size + size / 7 + 256
}

pub fn chunk_count(entry: &Entry) -> u64 {
    entry.file.size.div_ceil(CHUNK).max(1)
}

/// The chunks of some entries, in order. Dropping it stops the workers.
pub struct Chunks {
    workers: Vec<Receiver<Result<Chunk>>>,
    taken: usize,
}

impl Chunks {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        entries: &'scope [&Entry],
        level: u32,
        threads: usize,
    ) -> Self {
        let start_worker = |worker| {
            let (sender, receiver) = sync_channel(BACKLOG.div_ceil(threads));
            let all =
                entries.iter().flat_map(|entry| (0..chunk_count(entry)).map(move |n| (entry, n)));
            let mut mine = all.skip(worker).step_by(threads);
            scope.spawn(move || {
                mine.all(|(entry, n)| sender.send(compress(entry, n, level)).is_ok())
            });
            receiver
        };
        Self { workers: (0..threads).map(start_worker).collect(), taken: 0 }
    }

    pub fn take(&mut self) -> Result<Chunk> {
        let worker = &self.workers[self.taken % self.workers.len()];
        self.taken += 1;
        worker.recv().context("a compressing thread has stopped")?
    }
}

fn compress(entry: &Entry, number: u64, level: u32) -> Result<Chunk> {
    let start = number * CHUNK;
    let end = entry.file.size.min(start + CHUNK);
    let primer_len = start.min(WINDOW);
    let input = read(&entry.source, start - primer_len, end)?;
    let (primer, plain) = input.split_at(primer_len as usize);

    // A compressor that was used before can match against stale bytes, so each chunk has its own.
    let mut compressor = Compress::new(Compression::new(level), false);
    if !primer.is_empty() {
        compressor.set_dictionary(primer)?;
    }
    let is_last = end == entry.file.size;
    let flush = if is_last { FlushCompress::Finish } else { FlushCompress::Sync };
    let mut packed = Vec::with_capacity(bound(plain.len() as u64) as usize);
    let status = compressor.compress_vec(plain, &mut packed, flush)?;
    let is_whole = compressor.total_in() == plain.len() as u64
        && packed.len() < packed.capacity()
        && (status == Status::StreamEnd) == is_last;
    ensure!(is_whole, "the compressor stopped short");
    Ok(Chunk { input, primer_len: primer_len as usize, packed })
}

fn read(source: &Source, start: u64, end: u64) -> Result<Vec<u8>> {
    match source {
        Source::Bytes(bytes) => Ok(bytes[start as usize..end as usize].to_vec()),
        Source::File(path) => {
            let mut bytes = vec![0; (end - start) as usize];
            let read = fs_err::File::open(path)?.file().read_exact_at(&mut bytes, start);
            read.with_context(|| format!("cannot read all of `{}`", path.display()))?;
            Ok(bytes)
        }
    }
}
