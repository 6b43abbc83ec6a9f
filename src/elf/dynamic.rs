//! The dynamic section: which libraries a file needs, at which versions, and where it looks.

use anyhow::{Context, Result, ensure};

use super::file::Elf;
use super::header::PT_DYNAMIC;
use super::links::Links;
use super::strings::Strings;

pub const DT_NEEDED: u64 = 1;
pub const DT_HASH: u64 = 4;
pub const DT_STRTAB: u64 = 5;
pub const DT_SYMTAB: u64 = 6;
pub const DT_STRSZ: u64 = 10;
pub const DT_SONAME: u64 = 14;
pub const DT_RPATH: u64 = 15;
pub const DT_INIT_ARRAYSZ: u64 = 27;
pub const DT_RUNPATH: u64 = 29;
pub const DT_GNU_HASH: u64 = 0x6fff_fef5;
pub const DT_VERSYM: u64 = 0x6fff_fff0;
pub const DT_FLAGS_1: u64 = 0x6fff_fffb;
pub const DT_VERDEF: u64 = 0x6fff_fffc;
pub const DT_VERNEED: u64 = 0x6fff_fffe;
pub const DT_VERNEEDNUM: u64 = 0x6fff_ffff;

/// Version indexes have 15 bits, so no file has more records than this.
const MOST_VERSIONS: usize = 1 << 15;

/// The versions that a file needs from one library. Names are offsets into the string table.
#[derive(Clone, PartialEq, Eq)]
pub struct VersionNeed {
    pub library: u32,
    pub versions: Vec<Version>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Version {
    pub hash: u32,
    pub flags: u16,
    /// The number by which symbols refer to it.
    pub index: u16,
    pub name: u32,
}

pub struct Dynamic {
    /// Tags and values, without the closing DT_NULL.
    pub entries: Vec<(u64, u64)>,
    pub strings: Strings,
    pub version_needs: Vec<VersionNeed>,
}

impl Dynamic {
    /// The dynamic section, unless the file is static or not loadable.
    pub fn read(elf: &Elf) -> Result<Option<Self>> {
        let Some(segment) = elf.segment(PT_DYNAMIC).filter(|_| elf.is_loadable()) else {
            return Ok(None);
        };
        let table = elf.region.table(segment.offset, segment.file_size, "PT_DYNAMIC")?;
        let records = table.chunks_exact(2 * elf.format().word_size() as usize);
        let slots = records.len();
        let entries: Vec<_> = records
            .map(|bytes| elf.format().decoder(bytes))
            .map(|mut fields| (fields.word(), fields.word()))
            .take_while(|&(tag, _)| tag != 0)
            .collect();
        ensure!(entries.len() < slots, "the dynamic section does not end with DT_NULL");

        let value = |tag| value_of(&entries, tag);
        let place = value(DT_STRTAB).zip(value(DT_STRSZ));
        let (address, size) = place.context("the dynamic section names no string table")?;
        let strings = Strings::new(elf.loaded_bytes(address, size, "the dynamic string table")?);
        let version_needs = read_version_needs(elf, value(DT_VERNEED))?;
        Ok(Some(Self { entries, strings, version_needs }))
    }

    pub fn value(&self, tag: u64) -> Option<u64> {
        value_of(&self.entries, tag)
    }

    /// Whether the file is a position-independent program, which has a library's ELF type.
    pub fn is_program(&self) -> bool {
        const DF_1_PIE: u64 = 0x0800_0000;
        self.value(DT_FLAGS_1).is_some_and(|flags| flags & DF_1_PIE != 0)
    }

    pub fn text(&self, offset: impl Into<u64>) -> Result<String> {
        Ok(self.strings.get(offset.into())?.into_owned())
    }

    pub fn links(&self) -> Result<Links> {
        let text_of = |tag| self.value(tag).map(|offset| self.text(offset)).transpose();
        let needed = self.entries.iter().filter(|(tag, _)| *tag == DT_NEEDED);
        let (runpath, rpath) = (text_of(DT_RUNPATH)?, text_of(DT_RPATH)?);
        let is_rpath = runpath.is_none() && rpath.is_some();
        let folders = runpath.or(rpath).unwrap_or_default();
        Ok(Links {
            soname: text_of(DT_SONAME)?,
            needed: needed.map(|&(_, offset)| self.text(offset)).collect::<Result<_>>()?,
            runpath: Links::split_runpath(&folders),
            is_rpath,
        })
    }

    /// Each library and version, such as `libc.so.6` and `GLIBC_2.34`, that must be there.
    pub fn needed_versions(&self) -> Result<Vec<(String, String)>> {
        const VER_FLG_WEAK: u16 = 2;
        let mut needed = Vec::new();
        for need in &self.version_needs {
            for version in need.versions.iter().filter(|v| v.flags & VER_FLG_WEAK == 0) {
                needed.push((self.text(need.library)?, self.text(version.name)?));
            }
        }
        Ok(needed)
    }

    pub fn defined_versions(&self, elf: &Elf) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for (address, record) in chain(elf, self.value(DT_VERDEF), 20)? {
            let to_name = elf.format().decoder(&record[12..]).u32();
            let name = elf.loaded_bytes(address.wrapping_add(to_name.into()), 4, "a version")?;
            names.push(self.text(elf.format().decoder(&name).u32())?);
        }
        Ok(names)
    }
}

fn value_of(entries: &[(u64, u64)], wanted: u64) -> Option<u64> {
    entries.iter().rev().find(|(tag, _)| *tag == wanted).map(|&(_, value)| value)
}

fn read_version_needs(elf: &Elf, first: Option<u64>) -> Result<Vec<VersionNeed>> {
    let mut needs = Vec::new();
    let mut total = 0;
    for (address, record) in chain(elf, first, 16)? {
        let mut fields = elf.format().decoder(&record[4..]);
        let (library, to_versions) = (fields.u32(), fields.u32());
        let records = chain(elf, Some(address.wrapping_add(to_versions.into())), 16)?;
        total += records.len();
        ensure!(total <= MOST_VERSIONS, "its table of versions has no end");
        let versions = records.iter().map(|(_, record)| {
            let mut fields = elf.format().decoder(record);
            Version {
                hash: fields.u32(),
                flags: fields.u16(),
                index: fields.u16(),
                name: fields.u32(),
            }
        });
        needs.push(VersionNeed { library, versions: versions.collect() });
    }
    Ok(needs)
}

/// The addresses and bytes of version records, each of which ends with the distance to the next.
fn chain(elf: &Elf, mut next: Option<u64>, size: usize) -> Result<Vec<(u64, Vec<u8>)>> {
    let mut records = Vec::new();
    while let Some(address) = next {
        ensure!(records.len() < MOST_VERSIONS, "its table of versions has no end");
        let record = elf.loaded_bytes(address, size as u64, "the table of versions")?;
        let distance = elf.format().decoder(&record[size - 4..]).u32();
        next = (distance != 0).then(|| address.wrapping_add(distance.into()));
        records.push((address, record));
    }
    Ok(records)
}
