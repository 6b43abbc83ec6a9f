//! The dynamic symbols that a file takes from others and offers them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};

use super::dynamic::{DT_GNU_HASH, DT_HASH, DT_SYMTAB, DT_VERSYM, Dynamic};
use super::file::Elf;
use super::header::SHT_DYNSYM;

/// A symbol without which a file cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    pub name: String,
    /// The library that must define it, if it has a version.
    pub library: Option<String>,
}

#[derive(Debug, Default)]
pub struct Symbols {
    pub imports: Vec<Import>,
    /// One name a line: torch has some hundred thousand.
    pub exports: String,
    /// The versions that the file defines, such as `GLIBCXX_3.4.30`.
    pub versions: Vec<String>,
}

impl Symbols {
    pub fn read(file: &File) -> Result<Self> {
        let elf = Elf::open(file)?;
        let Some(dynamic) = Dynamic::read(&elf)? else { return Ok(Self::default()) };
        let mut symbols = Self { versions: dynamic.defined_versions(&elf)?, ..Self::default() };
        let mut libraries = HashMap::new();
        for need in &dynamic.version_needs {
            let library = dynamic.text(need.library)?;
            libraries.extend(need.versions.iter().map(|version| (version.index, library.clone())));
        }
        visit(&elf, &dynamic, |symbol| match symbol.role {
            Role::Export => symbols.exports.extend([&*symbol.name, "\n"]),
            Role::Import => symbols.imports.push(Import {
                name: symbol.name.into_owned(),
                library: libraries.get(&symbol.version).cloned(),
            }),
        })?;
        Ok(symbols)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Import,
    Export,
}

pub struct Symbol<'a> {
    pub name: Cow<'a, str>,
    pub role: Role,
    version: u16,
}

/// Shows `visitor` every export and import. Weak imports may stay undefined, and are left out.
pub fn visit(elf: &Elf, dynamic: &Dynamic, mut visitor: impl FnMut(Symbol)) -> Result<()> {
    const LOCAL: u64 = 0;
    const WEAK: u64 = 2;
    let Some(address) = dynamic.value(DT_SYMTAB) else { return Ok(()) };
    let (format, count) = (elf.format(), count(elf, dynamic)?);
    let size = format.symbol_size();
    let table = elf.loaded_bytes(address, count.saturating_mul(size), "the symbol table")?;
    let versions = version_table(elf, dynamic)?.map(|(_, bytes)| bytes).unwrap_or_default();
    let mut versions = format.decoder(&versions);
    for record in table.chunks(size as usize) {
        let mut fields = format.decoder(&record[format.pick(12, 4) as usize..]);
        let (binding, _visibility, section) =
            (fields.number(1) >> 4, fields.number(1), fields.u16());
        let version = versions.u16() & 0x7fff;
        let role = match (binding, section) {
            (LOCAL, _) | (WEAK, 0) => continue,
            (_, 0) => Role::Import,
            _ => Role::Export,
        };
        let name = dynamic.strings.get(format.decoder(record).u32().into())?;
        visitor(Symbol { name, role, version });
    }
    Ok(())
}

/// The offset and bytes of the table that gives each symbol's version index.
pub fn version_table(elf: &Elf, dynamic: &Dynamic) -> Result<Option<(u64, Vec<u8>)>> {
    let Some(address) = dynamic.value(DT_VERSYM) else { return Ok(None) };
    let (len, what) = (count(elf, dynamic)?.saturating_mul(2), "the table of symbol versions");
    Ok(Some((elf.offset_of(address, len, what)?, elf.loaded_bytes(address, len, what)?)))
}

/// The dynamic section does not say how many symbols there are; a section or a hash table does.
fn count(elf: &Elf, dynamic: &Dynamic) -> Result<u64> {
    if let Some(section) = elf.sections.iter().find(|section| section.kind == SHT_DYNSYM) {
        return Ok(section.size / elf.format().symbol_size());
    }
    if let Some(address) = dynamic.value(DT_HASH) {
        let header = elf.loaded_bytes(address, 8, "the hash table")?;
        return Ok(elf.format().decoder(&header[4..]).u32().into());
    }
    count_by_gnu_hash(elf, dynamic.value(DT_GNU_HASH).context("it has no hash table")?)
}

/// The last symbol ends the chain that begins furthest on.
fn count_by_gnu_hash(elf: &Elf, address: u64) -> Result<u64> {
    const WHAT: &str = "the hash table";
    let format = elf.format();
    let table = elf.region.after(elf.offset_of(address, 16, WHAT)?);
    let header = table.table(0, 16, WHAT)?;
    let mut fields = format.decoder(&header);
    let (bucket_count, first_hashed, filter_words) =
        (fields.number(4), fields.number(4), fields.number(4));
    let buckets_offset = 16 + filter_words * format.word_size();
    let buckets = table.table(buckets_offset, 4 * bucket_count, WHAT)?;
    let furthest = buckets.chunks(4).map(|bytes| format.decoder(bytes).number(4)).max();
    let Some(mut index) = furthest.filter(|&index| index >= first_hashed) else {
        return Ok(first_hashed);
    };
    let chain_offset = buckets_offset + 4 * (bucket_count + index - first_hashed);
    let mut chain = BufReader::new(table.after(chain_offset));
    loop {
        let mut hash = [0; 4];
        chain.read_exact(&mut hash).context("the hash table has no end")?;
        index += 1;
        if format.decoder(&hash).u32() & 1 == 1 {
            return Ok(index);
        }
    }
}

/// A symbol as it was written in C++, or as it is if it is not a C++ name.
pub fn demangle(symbol: &str) -> String {
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok());
    parsed.flatten().and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.to_owned())
}
