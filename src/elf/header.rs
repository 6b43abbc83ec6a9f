//! The file, program and section headers.

use anyhow::{Result, bail, ensure};

use super::format::{Encoder, Format};

pub const MAGIC: &[u8] = b"\x7fELF";

pub const ET_EXEC: u16 = 2;
pub const ET_DYN: u16 = 3;

pub const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
pub const PT_INTERP: u32 = 3;
pub const PT_PHDR: u32 = 6;
pub const PT_GNU_STACK: u32 = 0x6474_e551;
pub const PT_GNU_PROPERTY: u32 = 0x6474_e553;

pub const SHT_NULL: u32 = 0;
pub const SHT_SYMTAB: u32 = 2;
pub const SHT_STRTAB: u32 = 3;
pub const SHT_RELA: u32 = 4;
pub const SHT_DYNAMIC: u32 = 6;
pub const SHT_NOBITS: u32 = 8;
pub const SHT_REL: u32 = 9;
pub const SHT_DYNSYM: u32 = 11;
pub const SHT_SYMTAB_SHNDX: u32 = 18;
pub const SHT_GNU_VERNEED: u32 = 0x6fff_fffe;

/// Section indexes from here up have special meanings.
pub const SHN_LORESERVE: u16 = 0xff00;

#[derive(Clone, Debug)]
pub struct Header {
    pub format: Format,
    pub ident: [u8; 16],
    pub kind: u16,
    pub machine: u16,
    version: u32,
    entry: u64,
    pub segments_offset: u64,
    pub sections_offset: u64,
    pub flags: u32,
    size: u16,
    pub segment_size: u16,
    pub segment_count: u16,
    pub section_size: u16,
    pub section_count: u16,
    pub names_section: u16,
}

impl Header {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.starts_with(MAGIC), "it does not begin as an ELF file does");
        let Some((ident, rest)) = bytes.split_first_chunk::<16>() else {
            bail!("the ELF header is cut short");
        };
        let [_, _, _, _, class @ (1 | 2), order @ (1 | 2), 1, ..] = *ident else {
            bail!("the ELF header names an unknown class, byte order or version");
        };
        let format = Format { is_64_bit: class == 2, is_big_endian: order == 2 };
        ensure!(bytes.len() as u64 >= format.header_size(), "the ELF header is cut short");
        let mut fields = format.decoder(rest);
        Ok(Self {
            format,
            ident: *ident,
            kind: fields.u16(),
            machine: fields.u16(),
            version: fields.u32(),
            entry: fields.word(),
            segments_offset: fields.word(),
            sections_offset: fields.word(),
            flags: fields.u32(),
            size: fields.u16(),
            segment_size: fields.u16(),
            segment_count: fields.u16(),
            section_size: fields.u16(),
            section_count: fields.u16(),
            names_section: fields.u16(),
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = self.format.encoder();
        out.bytes.extend(self.ident);
        out.u16(self.kind).u16(self.machine).u32(self.version).word(self.entry);
        out.word(self.segments_offset).word(self.sections_offset).u32(self.flags).u16(self.size);
        out.u16(self.segment_size).u16(self.segment_count);
        out.u16(self.section_size).u16(self.section_count).u16(self.names_section);
        out.bytes
    }

    /// The processor as wheel tags spell it, unless the code is for a GPU or another device.
    pub fn host_machine(&self) -> Option<&'static str> {
        Some(match (self.machine, self.format.is_64_bit, self.format.is_big_endian) {
            (3, false, _) => "i686",
            (21, true, false) => "ppc64le",
            (21, true, true) => "ppc64",
            (22, true, _) => "s390x",
            (40, false, false) => "armv7l",
            (62, true, _) => "x86_64",
            (183, true, false) => "aarch64",
            (243, true, _) => "riscv64",
            (258, true, _) => "loongarch64",
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub align: u64,
}

impl Segment {
    pub fn decode(format: Format, bytes: &[u8]) -> Self {
        let mut fields = format.decoder(bytes);
        let kind = fields.u32();
        let wide_flags = format.is_64_bit.then(|| fields.u32());
        Self {
            kind,
            offset: fields.word(),
            address: fields.word(),
            physical_address: fields.word(),
            file_size: fields.word(),
            memory_size: fields.word(),
            flags: wide_flags.unwrap_or_else(|| fields.u32()),
            align: fields.word(),
        }
    }

    pub fn encode(&self, out: &mut Encoder) {
        out.u32(self.kind);
        if out.format.is_64_bit {
            out.u32(self.flags);
        }
        out.word(self.offset).word(self.address).word(self.physical_address);
        out.word(self.file_size).word(self.memory_size);
        if !out.format.is_64_bit {
            out.u32(self.flags);
        }
        out.word(self.align);
    }

    pub fn file_end(&self) -> u64 {
        self.offset.saturating_add(self.file_size)
    }

    pub fn memory_end(&self) -> u64 {
        self.address.saturating_add(self.memory_size)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Section {
    pub name: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub align: u64,
    entry_size: u64,
}

impl Section {
    pub fn decode(format: Format, bytes: &[u8]) -> Self {
        let mut fields = format.decoder(bytes);
        Self {
            name: fields.u32(),
            kind: fields.u32(),
            flags: fields.word(),
            address: fields.word(),
            offset: fields.word(),
            size: fields.word(),
            link: fields.u32(),
            info: fields.u32(),
            align: fields.word(),
            entry_size: fields.word(),
        }
    }

    pub fn encode(&self, out: &mut Encoder) {
        out.u32(self.name).u32(self.kind).word(self.flags).word(self.address).word(self.offset);
        out.word(self.size).u32(self.link).u32(self.info).word(self.align).word(self.entry_size);
    }

    pub fn is_loaded(&self) -> bool {
        const SHF_ALLOC: u64 = 2;
        self.flags & SHF_ALLOC != 0
    }

    pub fn has_bytes(&self) -> bool {
        !matches!(self.kind, SHT_NULL | SHT_NOBITS) && self.size > 0
    }
}
