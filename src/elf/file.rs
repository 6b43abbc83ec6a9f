//! An open ELF file whose headers obey the [`rules`].

use std::fs::File;

use anyhow::{Context, Result, ensure};

use super::format::Format;
use super::header::{ET_DYN, ET_EXEC, Header, PT_LOAD, SHT_NOBITS, Section, Segment};
use super::rules;
use crate::region::Region;

pub struct Elf<'a> {
    pub region: Region<'a>,
    pub header: Header,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    section_names: Vec<u8>,
}

impl<'a> Elf<'a> {
    pub fn open(file: &'a File) -> Result<Self> {
        let region = Region::whole(file)?;
        let header = Header::decode(&region.head(64)?)?;
        let segments = read_segments(region, &header)?;
        let sections = read_sections(region, &header)?;
        let section_names = read_section_names(region, &header, &sections)?;
        let elf = Self { region, header, segments, sections, section_names };
        rules::check(&elf)?;
        Ok(elf)
    }

    pub fn format(&self) -> Format {
        self.header.format
    }

    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == PT_LOAD)
    }

    /// Whether the name of `section` begins with `prefix`. End it with NUL to match a whole name.
    pub fn is_named(&self, section: &Section, prefix: &str) -> bool {
        let name = self.section_names.get(section.name as usize..);
        name.is_some_and(|name| name.starts_with(prefix.as_bytes()))
    }

    /// Whether this is a program or library, rather than an object file or detached debug data.
    pub fn is_loadable(&self) -> bool {
        let is_detached = |section: &Section| {
            section.kind == SHT_NOBITS
                && (self.is_named(section, ".text\0") || self.is_named(section, ".dynamic\0"))
        };
        matches!(self.header.kind, ET_EXEC | ET_DYN) && !self.sections.iter().any(is_detached)
    }

    /// Where in the file the `len` bytes that are loaded at `address` come from.
    pub fn offset_of(&self, address: u64, len: u64, what: &str) -> Result<u64> {
        let found = self.loads().find_map(|load| {
            let within = address.checked_sub(load.address)?;
            (within.checked_add(len)? <= load.file_size).then(|| load.offset.checked_add(within))?
        });
        found.with_context(|| format!("{what} lies outside every PT_LOAD segment"))
    }

    pub fn loaded_bytes(&self, address: u64, len: u64, what: &str) -> Result<Vec<u8>> {
        self.region.table(self.offset_of(address, len, what)?, len, what)
    }
}

fn read_segments(region: Region, header: &Header) -> Result<Vec<Segment>> {
    // The kernel refuses a program with about as many, and every address is sought among them.
    const MOST_SEGMENTS: u64 = 1024;
    let (size, count) = (header.format.segment_size(), u64::from(header.segment_count));
    if count == 0 {
        return Ok(Vec::new());
    }
    ensure!(count <= MOST_SEGMENTS, "it has more than {MOST_SEGMENTS} program headers");
    ensure!(u64::from(header.segment_size) == size, "its program headers have the wrong size");
    let table = region.table(header.segments_offset, size * count, "the program header table")?;
    Ok(table.chunks(size as usize).map(|bytes| Segment::decode(header.format, bytes)).collect())
}

fn read_sections(region: Region, header: &Header) -> Result<Vec<Section>> {
    let size = header.format.section_size();
    if header.sections_offset == 0 {
        return Ok(Vec::new());
    }
    ensure!(u64::from(header.section_size) == size, "its section headers have the wrong size");
    let read = |len| region.table(header.sections_offset, len, "the section header table");
    // A count that does not fit the file header is kept in the first section.
    let count = match header.section_count {
        0 => Section::decode(header.format, &read(size)?).size,
        count => count.into(),
    };
    let table = read(size.saturating_mul(count))?;
    Ok(table.chunks(size as usize).map(|bytes| Section::decode(header.format, bytes)).collect())
}

fn read_section_names(region: Region, header: &Header, sections: &[Section]) -> Result<Vec<u8>> {
    let index = match (header.names_section, sections.first()) {
        (0, _) | (_, None) => return Ok(Vec::new()),
        (u16::MAX, Some(first)) => first.link as usize,
        (index, _) => index.into(),
    };
    let names = sections.get(index).context("the table of section names does not exist")?;
    region.table(names.offset, names.size, "the table of section names")
}
