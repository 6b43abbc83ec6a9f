//! AMD GPU code objects and the clang offload bundles, plain or compressed, that carry them.
//!
//! A target is read from the code object's own header. A bundle's label is only compared with it.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;

use super::code::CodeObject;
use super::gfx::{self, GfxTarget};
use super::object_header::{EM_AMDGPU, ObjectHeader};
use super::target::Target;
use crate::region::Region;

const PLAIN_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// What all spellings of the triple share. Before it is `amdgcn` or such as `amdgpu12.00`, and
/// after it an environment that is absent, empty or `unknown`.
const VENDOR_AND_OS: &str = "-amd-amdhsa-";

const MOST_ENTRIES: u64 = 1024;
const LONGEST_LABEL: u64 = 1024;
const LARGEST_UNPACKED: u64 = 16 << 30;

impl CodeObject {
    fn amd(target: GfxTarget, size: u64) -> Self {
        Self { target: Target::Gfx(target), size, is_empty: false }
    }
}

pub fn begins(head: &[u8]) -> bool {
    head.starts_with(PLAIN_MAGIC) || matches!(head.strip_prefix(COMPRESSED_MAGIC), Some([_, 0, ..]))
}

/// The code objects of the bundle at the start of `region`, and the bundle's length.
pub fn read(region: Region) -> Result<(Vec<CodeObject>, u64)> {
    let magic = region.head(PLAIN_MAGIC.len() as u64)?;
    if magic.starts_with(COMPRESSED_MAGIC) {
        return compressed_bundle(region);
    }
    ensure!(magic == PLAIN_MAGIC, "it does not begin as a bundle does");
    plain_bundle(region)
}

struct Entry {
    offset: u64,
    size: u64,
    label: String,
}

/// The entries that hold anything, in the order of their bytes, and the length of the index.
fn read_index(reader: &mut impl Read) -> Result<(Vec<Entry>, u64)> {
    let mut len = 0;
    let mut take = |count: u64| {
        let mut bytes = vec![0; count as usize];
        len += count;
        reader.read_exact(&mut bytes).map(|()| bytes).context("its index is cut short")
    };
    ensure!(take(PLAIN_MAGIC.len() as u64)? == PLAIN_MAGIC, "it does not begin as a bundle does");
    let count = take(8)?.as_slice().get_u64_le();
    ensure!(count <= MOST_ENTRIES, "it has more than {MOST_ENTRIES} entries");
    let mut entries = Vec::new();
    for _ in 0..count {
        let record = take(24)?;
        let mut fields = record.as_slice();
        let (offset, size, label_len) =
            (fields.get_u64_le(), fields.get_u64_le(), fields.get_u64_le());
        ensure!(label_len <= LONGEST_LABEL, "a label is longer than {LONGEST_LABEL} bytes");
        let label = String::from_utf8_lossy(&take(label_len)?).into_owned();
        entries.extend((size > 0).then_some(Entry { offset, size, label }));
    }
    entries.sort_by_key(|entry| entry.offset);
    let mut end = len;
    for entry in &entries {
        ensure!(entry.offset >= end, "its entries overlap");
        end = entry.offset.saturating_add(entry.size);
    }
    Ok((entries, len))
}

fn plain_bundle(region: Region) -> Result<(Vec<CodeObject>, u64)> {
    let (entries, mut end) = read_index(&mut BufReader::with_capacity(1024, region))?;
    let mut objects = Vec::new();
    for entry in &entries {
        objects.extend(read_entry(entry, region.part(entry.offset, entry.size, "an entry")?)?);
        end = entry.offset + entry.size;
    }
    Ok((objects, end))
}

fn compressed_bundle(region: Region) -> Result<(Vec<CodeObject>, u64)> {
    let mut head = region.head(32)?;
    head.resize(32, 0);
    let mut fields = &head[COMPRESSED_MAGIC.len()..];
    let (version, method) = (fields.get_u16_le(), fields.get_u16_le());
    let (header_len, total_len, unpacked_len) = match version {
        1 => (20, None, fields.get_uint_le(4)),
        2 => (24, Some(fields.get_uint_le(4)), fields.get_uint_le(4)),
        3 => (32, Some(fields.get_u64_le()), fields.get_u64_le()),
        _ => bail!("it is compressed in format {version}, which vbake does not know"),
    };
    ensure!(unpacked_len <= LARGEST_UNPACKED, "it unpacks to more than 16 GiB");
    let bundle = region.part(0, total_len.unwrap_or(region.len()), "it")?;
    let mut packed = BufReader::new(bundle.after(header_len));
    let objects = unpack_entries(decompressor(method, &mut packed)?, unpacked_len)?;
    let unread = packed.get_ref().len() + packed.buffer().len() as u64;
    Ok((objects, total_len.unwrap_or(bundle.len() - unread)))
}

fn decompressor<'a>(method: u16, packed: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match method {
        0 => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        1 => {
            let mut decoder = zstd::Decoder::with_buffer(packed)?.single_frame();
            // clang's long-distance matching can ask for more than the default window.
            decoder.window_log_max(30)?;
            Box::new(decoder)
        }
        _ => bail!("it is compressed by method {method}, which vbake does not know"),
    })
}

/// Reads a bundle that can only be read forwards, to its end so that damage shows.
fn unpack_entries(reader: impl Read, len: u64) -> Result<Vec<CodeObject>> {
    let mut reader = reader.take(len + 1);
    let (entries, _) = read_index(&mut reader)?;
    let mut objects = Vec::new();
    for entry in &entries {
        ensure!(entry.offset.saturating_add(entry.size) <= len, "an entry runs past its end");
        let gap = entry.offset - (len + 1 - reader.limit());
        io::copy(&mut reader.by_ref().take(gap), &mut io::sink()).context("cannot unpack it")?;
        objects.extend(read_entry(entry, reader.by_ref().take(entry.size))?);
    }
    io::copy(&mut reader, &mut io::sink()).context("cannot unpack it")?;
    ensure!(reader.limit() == 1, "it does not unpack to the size that it states");
    Ok(objects)
}

/// The runtime picks an entry by its label, so a false label hides good code or serves bad code.
fn read_entry(entry: &Entry, bytes: impl Read) -> Result<Option<CodeObject>> {
    let Some(mut found) = target_of(bytes, entry.size)? else { return Ok(None) };
    let rest = entry.label.split_once(VENDOR_AND_OS).map(|(_, rest)| rest);
    let id = rest.map(|rest| rest.trim_start_matches("unknown").trim_start_matches('-'));
    let label = id.and_then(|id| id.parse::<GfxTarget>().ok());
    let Some(label) = label.filter(|l| l.processor == found.processor && l.can_run(&found)) else {
        bail!("the entry labelled `{}` holds code for {found}", id.unwrap_or(&entry.label));
    };
    found.sramecc = found.sramecc.or(label.sramecc);
    found.xnack = found.xnack.or(label.xnack);
    Ok(Some(CodeObject::amd(found, entry.size)))
}

pub fn code_object(bytes: impl Read, size: u64) -> Result<Option<CodeObject>> {
    Ok(target_of(bytes, size)?.map(|target| CodeObject::amd(target, size)))
}

/// The target of `size` bytes, unless they are something else, such as host code or bitcode.
fn target_of(mut bytes: impl Read, size: u64) -> Result<Option<GfxTarget>> {
    let mut head = Vec::new();
    let read = bytes.by_ref().take(ObjectHeader::LEN).read_to_end(&mut head);
    read.context("cannot read a code object")?;
    let is_whole = head.len() as u64 == ObjectHeader::LEN;
    ensure!(is_whole || !head.starts_with(b"\x7fELF"), "a code object is cut short");
    let Some(header) = ObjectHeader::decode(&head).filter(|it| it.machine == EM_AMDGPU) else {
        return Ok(None);
    };
    ensure!(header.sections_end() <= size, "a code object is cut short");
    let processor = match gfx::processor_numbered(header.flags as u8) {
        Some(processor) => processor,
        None => processor_in_metadata(bytes)?,
    };
    let (xnack, sramecc) = features(&header);
    // On gfx12.5 xnack is always on. LLVM says so in the flags, and no target id does.
    let is_always_on = processor.starts_with("gfx125") || processor == "gfx12-5-generic";
    let xnack = xnack.filter(|&is_on| !(is_on && is_always_on));
    Ok(Some(GfxTarget { processor, sramecc, xnack }))
}

/// The xnack and sramecc settings.
fn features(header: &ObjectHeader) -> (Option<bool>, Option<bool>) {
    let flags = header.flags;
    // Before version 4 a code object could not say "off" apart from "not supported".
    let is_before_version_4 = header.abi_version < 2;
    if is_before_version_4 {
        return ((flags & 0x100 != 0).then_some(true), (flags & 0x200 != 0).then_some(true));
    }
    let setting = |bits: u32| (bits & 2 != 0).then_some(bits & 1 != 0);
    (setting(flags >> 8), setting(flags >> 10))
}

/// A processor newer than our table is still named in the note at the start of its code object.
fn processor_in_metadata(bytes: impl Read) -> Result<String> {
    let mut start = Vec::new();
    bytes.take(16 << 20).read_to_end(&mut start)?;
    let pattern =
        regex::bytes::Regex::new(&format!("{VENDOR_AND_OS}(?:unknown)?-(gfx[0-9a-z-]+)"))?;
    let found = pattern.captures(&start).context("a code object names no processor")?;
    Ok(String::from_utf8_lossy(&found[1]).into_owned())
}
