//! NVIDIA's fatbins, each of which holds one source file's cubins and PTX.
//!
//! The driver picks an entry by its header, so that is compared with the code that it stands for.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;

use super::code::CodeObject;
use super::cuda;
use super::sm::{Features, SmTarget};
use super::target::Target;
use crate::region::Region;

const MAGIC: &[u8] = b"\x50\xed\x55\xba";
const HEADER_LEN: u64 = 16;
const ENTRY_HEADER_LEN: usize = 64;

const PTX: u16 = 1;
const CUBIN: u16 = 2;
/// Several entries that are compressed together, by `nvcc --concat`.
const CONCATENATED: u16 = 0x100;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const SUFFIX_A: u64 = 0x10_0000;
const SUFFIX_F: u64 = 0x20_0000;

const MOST_ENTRIES: usize = 4096;
const LONGEST_ENTRY_HEADER: u64 = 1 << 20;
/// No byte of LZ4 stands for more.
const LZ4_RATIO: u64 = 255;

pub fn begins(head: &[u8]) -> bool {
    head.starts_with(MAGIC)
}

/// The code objects of the fatbin at the start of `region`, and the fatbin's length.
pub fn read(region: Region) -> Result<(Vec<CodeObject>, u64)> {
    let head = region.head(HEADER_LEN)?;
    ensure!(begins(&head), "it does not begin as a fatbin does");
    ensure!(head.len() as u64 == HEADER_LEN, "its header is cut short");
    let mut fields = &head[MAGIC.len()..];
    let (version, header_len, len) =
        (fields.get_u16_le(), u64::from(fields.get_u16_le()), fields.get_u64_le());
    ensure!(version == 1, "it has format {version}, which vbake does not know");
    ensure!(header_len >= HEADER_LEN, "its header is cut short");
    let left = region.after(header_len).len();
    ensure!(len <= left, "it is cut short: {left} of its {len} bytes are there");
    let mut rest = region.part(header_len, len, "it")?;
    let mut objects = Vec::new();
    for number in 1..=MOST_ENTRIES + 1 {
        if rest.len() == 0 {
            return Ok((objects, header_len + len));
        }
        let len = read_entry(rest, &mut objects).with_context(|| format!("entry {number}"))?;
        rest = rest.after(len);
    }
    bail!("it has more than {MOST_ENTRIES} entries")
}

struct Entry {
    kind: u16,
    /// From the start of the header. Within a concatenated entry, from the start of its payload.
    payload_offset: u64,
    payload_len: u64,
    /// Zero unless the payload is compressed.
    packed_len: u64,
    /// Where in the header the fields of this kind of entry are.
    details_offset: usize,
    number: u32,
    flags: u64,
    is_scrambled: bool,
    unpacked_len: u64,
}

impl Entry {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..ENTRY_HEADER_LEN)?;
        let at = |offset: usize| &bytes[offset..];
        Some(Self {
            kind: at(0).get_u16_le(),
            payload_offset: at(4).get_u32_le().into(),
            payload_len: at(8).get_u64_le(),
            packed_len: at(16).get_u32_le().into(),
            details_offset: at(20).get_u32_le() as usize,
            number: at(28).get_u32_le(),
            flags: at(40).get_u64_le(),
            is_scrambled: at(48).get_u64_le() != 0,
            unpacked_len: at(56).get_u64_le(),
        })
    }

    fn label(&self) -> SmTarget {
        let features = match self.flags {
            flags if flags & SUFFIX_A != 0 => Features::Architecture,
            flags if flags & SUFFIX_F != 0 => Features::Family,
            _ => Features::Baseline,
        };
        SmTarget { number: self.number, is_ptx: self.kind == PTX, features }
    }

    /// Nothing, if only NVIDIA's own tools can read it.
    fn unpack(&self, payload: Region) -> Result<Option<Vec<u8>>> {
        let is_packed = self.packed_len > 0 || self.flags & (LZ4 | ZSTD) != 0;
        let len = if is_packed { self.unpacked_len } else { self.payload_len };
        ensure!(len <= cuda::LARGEST, "it is larger than {} GiB", cuda::LARGEST >> 30);
        if self.is_scrambled || (is_packed && self.flags & (LZ4 | ZSTD) == 0) {
            return Ok(None);
        }
        if !is_packed {
            return Ok(Some(payload.head(len)?));
        }
        let packed = payload.table(0, self.packed_len, "its compressed code")?;
        let mut bytes = Vec::new();
        if self.flags & ZSTD != 0 {
            let mut decoder = zstd::Decoder::with_buffer(&packed[..])?.single_frame();
            decoder.window_log_max(30)?;
            decoder.take(len + 1).read_to_end(&mut bytes).context("cannot unpack it")?;
        } else if len <= self.packed_len * LZ4_RATIO {
            bytes =
                lz4_flex::block::decompress(&packed, len as usize).context("cannot unpack it")?;
        }
        ensure!(bytes.len() as u64 == len, "it does not unpack to the size that it states");
        Ok(Some(bytes))
    }

    fn code_object(&self, bytes: Option<&[u8]>) -> Result<CodeObject> {
        let label = self.label();
        let target = Target::Sm(label);
        let Some(bytes) = bytes else {
            let size = self.unpacked_len.max(self.payload_len);
            return Ok(CodeObject { target, size, is_empty: false });
        };
        let (found, is_empty) = if label.is_ptx { cuda::ptx(bytes)? } else { cuda::cubin(bytes)? };
        ensure!(found.number == label.number, "it is labelled {label}, and holds code for {found}");
        Ok(CodeObject { target, size: bytes.len() as u64, is_empty })
    }
}

/// Adds what the entry at the start of `region` holds to `objects`, and returns its length.
fn read_entry(region: Region, objects: &mut Vec<CodeObject>) -> Result<u64> {
    let entry = Entry::decode(&region.head(ENTRY_HEADER_LEN as u64)?).context("it is cut short")?;
    let is_sane = (ENTRY_HEADER_LEN as u64..=LONGEST_ENTRY_HEADER).contains(&entry.payload_offset);
    ensure!(is_sane, "its header has the wrong size");
    let payload = region.part(entry.payload_offset, entry.payload_len, "it");
    let payload = payload.ok().context("it runs past the end of the fatbin")?;
    match entry.kind {
        PTX | CUBIN => objects.push(entry.code_object(entry.unpack(payload)?.as_deref())?),
        CONCATENATED => {
            let (header, bytes) = (region.head(entry.payload_offset)?, entry.unpack(payload)?);
            let details = header.get(entry.details_offset..).unwrap_or_default();
            for (part, range) in parts(details).context("its list of parts is damaged")? {
                let bytes = bytes.as_ref().map(|bytes| bytes.get(range));
                let bytes = bytes.map(|it| it.context("a part runs past its end")).transpose()?;
                if matches!(part.kind, PTX | CUBIN) {
                    objects.push(part.code_object(bytes)?);
                }
            }
        }
        // Such as LTO IR, which has to be linked before a GPU can run it.
        _ => {}
    }
    Ok(entry.payload_offset + entry.payload_len)
}

/// The parts of a concatenated entry, and where each is in its unpacked payload.
fn parts(mut details: &[u8]) -> Option<Vec<(Entry, Range<usize>)>> {
    let (count, _list_len) = (details.try_get_u32_le().ok()?, details.try_get_u32_le().ok()?);
    let version = details.get(2..4)?;
    let mut parts = Vec::new();
    for _ in 0..count {
        // These headers do not state their length. Names and options may follow the fixed fields.
        while details.get(2..4)? != version {
            details = details.get(8..)?;
        }
        let part = Entry::decode(details)?;
        let start = part.payload_offset as usize;
        let end = start.checked_add(part.payload_len.try_into().ok()?)?;
        let follows = |(_, last): &(Entry, Range<usize>)| last.end <= start;
        parts.last().is_none_or(follows).then_some(())?;
        parts.push((part, start..end));
        details = &details[ENTRY_HEADER_LEN..];
    }
    Some(parts)
}
