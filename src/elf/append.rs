//! Writes a changed dynamic section back into its file.
//!
//! No loaded byte moves. One segment is appended, with new program headers, dynamic section,
//! version needs and strings; a later edit rewrites that segment.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::dynamic::{DT_STRSZ, DT_STRTAB, DT_VERNEED, DT_VERNEEDNUM, Dynamic};
use super::file::Elf;
use super::format::Format;
use super::header::{
    PT_DYNAMIC, PT_INTERP, PT_LOAD, PT_PHDR, SHT_DYNAMIC, SHT_GNU_VERNEED, SHT_STRTAB, Section,
    Segment,
};

/// The most zeros that are written to keep a program's headers where old kernels look for them.
const MOST_PADDING: u64 = 1 << 30;

/// A table in the appended segment.
#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    address: u64,
    size: u64,
}

impl Span {
    fn followed_by(self, size: u64) -> Self {
        Self { offset: self.offset + self.size, address: self.address + self.size, size }
    }

    fn place(self, segment: &mut Segment) {
        (segment.offset, segment.file_size, segment.memory_size) =
            (self.offset, self.size, self.size);
        (segment.address, segment.physical_address) = (self.address, self.address);
    }
}

struct Layout {
    entries: Span,
    versions: Span,
    strings: Span,
}

pub fn append_segment(file: &File, elf: &Elf, mut dynamic: Dynamic) -> Result<()> {
    const READ_WRITE: u32 = 6;
    let format = elf.format();
    let mut segments = elf.segments.clone();
    let last_load = segments.iter().rposition(|segment| segment.kind == PT_LOAD);
    let mut index = last_load.context("it has no PT_LOAD segment")?;
    let room = format.pick(u32::MAX.into(), u64::MAX) / 4 * 3;
    ensure!(segments[index].memory_end() < room, "it has no room for another segment");
    if !is_appended(elf, &dynamic, &segments[index]) {
        segments.insert(index + 1, new_load(elf, &segments[index])?);
        index += 1;
    }
    let Segment { offset, address, .. } = segments[index];
    let versions = encode_version_needs(format, &dynamic);
    let headers = Span { offset, address, size: segments.len() as u64 * format.segment_size() };
    let entries = headers.followed_by((dynamic.entries.len() as u64 + 1) * 2 * format.word_size());
    let versions_span = entries.followed_by(versions.len() as u64);
    let strings = versions_span.followed_by(dynamic.strings.bytes.len() as u64);
    let layout = Layout { entries, versions: versions_span, strings };

    let whole = Span { size: strings.offset + strings.size - offset, ..headers };
    whole.place(&mut segments[index]);
    segments[index].flags = READ_WRITE;
    let mut out = format.encoder();
    for segment in &mut segments {
        match segment.kind {
            PT_PHDR => headers.place(segment),
            PT_DYNAMIC => entries.place(segment),
            _ => {}
        }
        segment.encode(&mut out);
    }
    update_sections(file, elf, &dynamic, &layout)?;
    point_at_tables(&mut dynamic, &layout);
    for &(tag, value) in dynamic.entries.iter().chain(&[(0, 0)]) {
        out.word(tag).word(value);
    }
    out.bytes.extend(versions);
    out.bytes.extend(dynamic.strings.bytes);
    file.set_len(offset)?;
    file.write_all_at(&out.bytes, offset)?;

    let mut header = elf.header.clone();
    (header.segments_offset, header.segment_count) = (offset, segments.len() as u16);
    Ok(file.write_all_at(&header.encode(), 0)?)
}

/// Whether `load` ends the file and holds just the tables that an earlier edit put there.
fn is_appended(elf: &Elf, dynamic: &Dynamic, load: &Segment) -> bool {
    let Some(entries) = elf.segment(PT_DYNAMIC) else { return false };
    let headers_size = elf.segments.len() as u64 * elf.format().segment_size();
    let versions_size = encode_version_needs(elf.format(), dynamic).len() as u64;
    let strings = dynamic.value(DT_STRTAB).zip(dynamic.value(DT_STRSZ));
    let holds_other = |section: &Section| {
        section.has_bytes()
            && section.offset >= load.offset
            && !matches!(section.kind, SHT_DYNAMIC | SHT_STRTAB | SHT_GNU_VERNEED)
    };
    load.offset == elf.header.segments_offset
        && load.file_end() == elf.region.len()
        && entries.offset == load.offset + headers_size
        && strings.is_some_and(|(address, size)| {
            address >= entries.memory_end().saturating_add(versions_size)
                && address.checked_add(size) == Some(load.memory_end())
        })
        && !elf.sections.iter().any(holds_other)
}

/// An empty segment on pages of its own, past the end of both the file and its memory.
fn new_load(elf: &Elf, last: &Segment) -> Result<Segment> {
    let is_x86 = matches!(elf.header.host_machine(), Some("x86_64" | "i686"));
    let page = if is_x86 { 4 << 10 } else { 64 << 10 };
    let mut offset = elf.region.len().next_multiple_of(page);
    let mut address = last.memory_end().next_multiple_of(page);
    if elf.segment(PT_INTERP).is_some() {
        // Linux before 5.18 takes a program's headers to be as far from its start in memory as
        // they are in the file.
        let base = elf.loads().next().map_or(0, |first| first.address.saturating_sub(first.offset));
        let base = base - base % page;
        offset = offset.max(address - base);
        address = base + offset;
        ensure!(offset - elf.region.len() <= MOST_PADDING, "it would need over 1 GiB of padding");
    }
    Ok(Segment { kind: PT_LOAD, offset, address, align: page, ..Segment::default() })
}

fn encode_version_needs(format: Format, dynamic: &Dynamic) -> Vec<u8> {
    const RECORD: u32 = 16;
    let mut out = format.encoder();
    for (index, need) in dynamic.version_needs.iter().enumerate() {
        let count = need.versions.len();
        let is_last = index + 1 == dynamic.version_needs.len();
        let to_next = if is_last { 0 } else { RECORD * (1 + count as u32) };
        out.u16(1).u16(count as u16).u32(need.library).u32(RECORD).u32(to_next);
        for (index, version) in need.versions.iter().enumerate() {
            out.u32(version.hash).u16(version.flags).u16(version.index).u32(version.name);
            out.u32(if index + 1 == count { 0 } else { RECORD });
        }
    }
    out.bytes
}

fn point_at_tables(dynamic: &mut Dynamic, layout: &Layout) {
    for (tag, value) in &mut dynamic.entries {
        match *tag {
            DT_STRTAB => *value = layout.strings.address,
            DT_STRSZ => *value = layout.strings.size,
            DT_VERNEED => *value = layout.versions.address,
            DT_VERNEEDNUM => *value = dynamic.version_needs.len() as u64,
            _ => {}
        }
    }
}

/// The dynamic linker ignores sections, but linkers and debuggers go by them.
fn update_sections(file: &File, elf: &Elf, dynamic: &Dynamic, layout: &Layout) -> Result<()> {
    let mut out = elf.format().encoder();
    for mut section in elf.sections.iter().copied() {
        let span = match section.kind {
            SHT_DYNAMIC => Some(layout.entries),
            SHT_STRTAB if Some(section.address) == dynamic.value(DT_STRTAB) => Some(layout.strings),
            SHT_GNU_VERNEED => {
                section.info = dynamic.version_needs.len() as u32;
                Some(layout.versions)
            }
            _ => None,
        };
        if let Some(span) = span {
            (section.offset, section.address, section.size) =
                (span.offset, span.address, span.size);
        }
        section.encode(&mut out);
    }
    Ok(file.write_all_at(&out.bytes, elf.header.sections_offset)?)
}
