//! Removes symbol tables and debug data. No loaded byte moves, so BOLT's output survives it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

use super::file::Elf;
use super::header::{
    SHN_LORESERVE, SHT_DYNSYM, SHT_REL, SHT_RELA, SHT_STRTAB, SHT_SYMTAB, SHT_SYMTAB_SHNDX,
    Section, Segment,
};

/// Strips `file` in place. If it is already stripped, no byte changes.
pub fn strip(file: &File) -> Result<()> {
    let elf = Elf::open(file)?;
    ensure!(elf.is_loadable(), "it is neither a program nor a library");
    ensure!(elf.sections.len() < SHN_LORESERVE.into(), "it has too many sections");
    let numbering = Numbering::of(&elf);
    if numbering.0.iter().all(Option::is_some) {
        return Ok(());
    }
    renumber_symbols(file, &elf, &numbering)?;
    let (sections, end) = compact(file, &elf, &numbering)?;

    let mut header = elf.header.clone();
    header.sections_offset = end.next_multiple_of(elf.format().word_size());
    header.section_count = sections.len() as u16;
    header.names_section = numbering.get(header.names_section.into()) as u16;
    let mut table = elf.format().encoder();
    for section in &sections {
        numbering.relink(section).encode(&mut table);
    }
    file.set_len(end)?;
    file.write_all_at(&table.bytes, header.sections_offset)?;
    file.write_all_at(&header.encode(), 0)?;
    Elf::open(file).map(drop)
}

/// The new index of each section that stays.
struct Numbering(Vec<Option<u32>>);

impl Numbering {
    fn of(elf: &Elf) -> Self {
        let mut next = 0..;
        let stays = |(index, section): (usize, &Section)| {
            index == 0
                || index == usize::from(elf.header.names_section)
                || !is_removable(elf, section)
        };
        let stays = elf.sections.iter().enumerate().map(stays);
        Self(stays.map(|stays| if stays { next.next() } else { None }).collect())
    }

    fn get(&self, old: u32) -> u32 {
        self.0.get(old as usize).copied().flatten().unwrap_or(0)
    }

    fn relink(&self, section: &Section) -> Section {
        const SHF_INFO_LINK: u64 = 0x40;
        let mut section = *section;
        section.link = self.get(section.link);
        if matches!(section.kind, SHT_REL | SHT_RELA) || section.flags & SHF_INFO_LINK != 0 {
            section.info = self.get(section.info);
        }
        section
    }
}

fn is_removable(elf: &Elf, section: &Section) -> bool {
    const DEBUG_PREFIXES: [&str; 4] = [".debug", ".zdebug", ".gdb_index", ".stab"];
    let is_for_linking =
        matches!(section.kind, SHT_SYMTAB | SHT_SYMTAB_SHNDX | SHT_STRTAB | SHT_REL | SHT_RELA);
    !section.is_loaded()
        && (is_for_linking || DEBUG_PREFIXES.iter().any(|prefix| elf.is_named(section, prefix)))
}

/// Dynamic symbols name their section by index, and `--emit-relocs` interleaves sections that go.
fn renumber_symbols(file: &File, elf: &Elf, numbering: &Numbering) -> Result<()> {
    let format = elf.format();
    let Some(section) = elf.sections.iter().find(|section| section.kind == SHT_DYNSYM) else {
        return Ok(());
    };
    let mut table = elf.region.table(section.offset, section.size, "the symbol table")?;
    for record in table.chunks_exact_mut(format.symbol_size() as usize) {
        let field = &mut record[format.pick(14, 6) as usize..][..2];
        let index = numbering.get(format.decoder(field).u16().into());
        if index != 0 {
            field.copy_from_slice(&format.encoder().u16(index as u16).bytes);
        }
    }
    Ok(file.write_all_at(&table, section.offset)?)
}

/// Closes the gaps after the last loaded byte. Returns the sections that stay, and their end.
fn compact(file: &File, elf: &Elf, numbering: &Numbering) -> Result<(Vec<Section>, u64)> {
    let mut end = fixed_end(elf);
    let fixed = end;
    let mut sections = elf.sections.clone();
    let mut by_offset: Vec<_> = sections.iter_mut().zip(&numbering.0).collect();
    by_offset.retain(|(section, _)| !section.is_loaded());
    by_offset.sort_by_key(|(section, _)| section.offset);
    let mut previous_end = 0;
    for (section, index) in by_offset {
        if !section.has_bytes() {
            section.offset = section.offset.min(fixed);
            continue;
        }
        ensure!(section.offset >= previous_end, "its sections overlap");
        previous_end = section.offset + section.size;
        if index.is_some() && section.offset >= fixed {
            let aligned = end.next_multiple_of(section.align.clamp(1, 64)).min(section.offset);
            write_at(file, end, io::repeat(0).take(aligned - end))?;
            write_at(file, aligned, elf.region.part(section.offset, section.size, "a section")?)?;
            section.offset = aligned;
            end = aligned + section.size;
        } else if index.is_some() {
            end = end.max(previous_end);
        } else if previous_end <= fixed && !elf.segments.iter().any(|s| overlaps(s, section)) {
            // An earlier edit put a segment after it. Zeros, at least, compress to nothing.
            write_at(file, section.offset, io::repeat(0).take(section.size))?;
        }
    }
    let kept = sections.into_iter().zip(&numbering.0).filter(|(_, index)| index.is_some());
    Ok((kept.map(|(section, _)| section).collect(), end))
}

/// Where the bytes that cannot move end.
fn fixed_end(elf: &Elf) -> u64 {
    let headers_size = elf.segments.len() as u64 * elf.format().segment_size();
    let segments = elf.segments.iter().filter(|segment| segment.file_size > 0);
    let sections = elf.sections.iter().filter(|section| section.is_loaded() && section.has_bytes());
    (segments.map(Segment::file_end))
        .chain(sections.map(|section| section.offset + section.size))
        .fold(elf.header.segments_offset + headers_size, u64::max)
        .min(elf.region.len())
}

fn overlaps(segment: &Segment, section: &Section) -> bool {
    segment.offset < section.offset + section.size && section.offset < segment.file_end()
}

fn write_at(file: &File, mut offset: u64, mut bytes: impl Read) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = bytes.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        file.write_all_at(&buffer[..count], offset)?;
        offset += count as u64;
    }
}
