//! What makes an ELF file's layout one that the kernel and the dynamic linker can map.

use anyhow::{Result, ensure};

use super::file::Elf;
use super::header::{PT_DYNAMIC, PT_LOAD, PT_PHDR, Segment};

const SMALLEST_PAGE: u64 = 4096;

pub fn check(elf: &Elf) -> Result<()> {
    for (index, section) in elf.sections.iter().enumerate() {
        if section.has_bytes() {
            elf.region.part(section.offset, section.size, &format!("section {index}"))?;
        }
    }
    if !elf.is_loadable() {
        return Ok(());
    }
    ensure!(elf.loads().next().is_some(), "it has no PT_LOAD segment");
    for (index, segment) in elf.segments.iter().enumerate() {
        match segment.kind {
            PT_LOAD => check_load(elf, segment, &format!("segment {index} (PT_LOAD)"))?,
            PT_PHDR => check_mapped(elf, segment, "PT_PHDR")?,
            PT_DYNAMIC => check_mapped(elf, segment, "PT_DYNAMIC")?,
            _ => {}
        }
    }
    if let Some(table) = elf.segment(PT_PHDR) {
        let is_the_table = table.offset == elf.header.segments_offset;
        ensure!(is_the_table, "PT_PHDR does not point at the program headers");
    }
    // Kernels and firmware order their segments as they please; the dynamic linker does not.
    if elf.segment(PT_DYNAMIC).is_some() {
        let mut pairs = elf.loads().zip(elf.loads().skip(1));
        let ascend = pairs.all(|(first, second)| first.memory_end() <= second.address);
        ensure!(ascend, "its PT_LOAD segments overlap or are out of order");
    }
    Ok(())
}

fn check_load(elf: &Elf, load: &Segment, what: &str) -> Result<()> {
    if load.file_size > 0 {
        elf.region.part(load.offset, load.file_size, what)?;
    }
    ensure!(load.file_size <= load.memory_size, "{what} is larger in the file than in memory");
    ensure!(load.memory_end() < u64::MAX, "{what} runs past the end of memory");
    let is_aligned = load.align == 0 || load.align.is_power_of_two();
    ensure!(is_aligned, "the alignment of {what} is not a power of two");
    let is_mapped = elf.header.host_machine().is_some() && elf.segment(PT_DYNAMIC).is_some();
    let page = load.align.max(if is_mapped { SMALLEST_PAGE } else { 1 });
    ensure!(
        load.offset % page == load.address % page,
        "{what} is not page-aligned: its offset {:#x} and address {:#x} differ modulo {page:#x}",
        load.offset,
        load.address
    );
    Ok(())
}

fn check_mapped(elf: &Elf, segment: &Segment, what: &str) -> Result<()> {
    let offset = elf.offset_of(segment.address, segment.file_size, what)?;
    ensure!(offset == segment.offset, "{what} disagrees with the PT_LOAD segment that holds it");
    Ok(())
}
