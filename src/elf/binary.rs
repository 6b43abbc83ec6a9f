//! What a native file is, needs and holds: the summary that checks, tags and audits share.

use std::fs::File;

use anyhow::{Result, ensure};

use super::abi::{PythonImports, TorchImports};
use super::dynamic::{DT_INIT_ARRAYSZ, DT_SONAME, Dynamic};
use super::file::Elf;
use super::header::{self, ET_DYN, PT_GNU_PROPERTY, PT_GNU_STACK, PT_INTERP};
use super::links::Links;
use super::symbols::{self, Role};
use crate::gpu;
use crate::region::Region;

/// A well-formed ELF file, or a file of GPU code.
#[derive(Clone, Debug, Default)]
pub struct Binary {
    /// Present in a program or library for a CPU.
    pub host: Option<HostCode>,
    pub gpu: Vec<gpu::Code>,
}

#[derive(Clone, Debug, Default)]
pub struct HostCode {
    /// As wheel tags spell it.
    pub machine: &'static str,
    pub is_library: bool,
    pub links: Links,
    /// Libraries and the symbol versions needed of them.
    pub needed_versions: Vec<(String, String)>,
    /// 2 to 4 if the file says that it needs more than the first x86-64 processors had.
    pub x86_level: Option<u32>,
    pub python: PythonImports,
    pub torch: TorchImports,
    /// The extension modules that it can initialise.
    pub python_modules: Vec<String>,
    /// Whether it offers, calls and runs nothing, like a library linked from an empty object.
    pub is_empty: bool,
    pub glibc_refusal: Option<GlibcRefusal>,
}

impl HostCode {
    /// Whether it calls the CPython API, and so needs a Python ABI.
    pub fn uses_python(&self) -> bool {
        !self.python.is_empty()
    }
}

/// Why a current glibc does not load a file that an older one may have loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GlibcRefusal {
    ExecutableStack,
    /// It has packed relocations, and does not need the symbol version that stands for them.
    UnmarkedRelr,
}

impl Binary {
    /// How many bytes [`Binary::begins`] needs.
    pub const MAGIC_LEN: usize = gpu::MAGIC_LEN;

    /// Whether a file that begins with `head` is one that [`Binary::inspect`] describes.
    pub fn begins(head: &[u8]) -> bool {
        head.starts_with(header::MAGIC) || gpu::begins(head)
    }

    /// Describes `file`, unless it is of another kind. The error is the rule that it breaks.
    pub fn inspect(file: &File) -> Result<Option<Self>> {
        let region = Region::whole(file)?;
        let head = region.head(Self::MAGIC_LEN as u64)?;
        if !Self::begins(&head) {
            return Ok(None);
        }
        if !head.starts_with(header::MAGIC) {
            return Ok(Some(Self { host: None, gpu: gpu::read_file(region)? }));
        }
        let elf = Elf::open(file)?;
        if let Some(code) = gpu::read_object(region)? {
            return Ok(Some(Self { host: None, gpu: vec![code] }));
        }
        Ok(Some(Self { host: host_code(&elf)?, gpu: embedded_gpu_code(&elf)? }))
    }

    /// The host code alone, which spares unpacking the bundles of a large library.
    pub fn inspect_host(file: &File) -> Result<Option<HostCode>> {
        let is_elf = Region::whole(file)?.head(4)? == header::MAGIC;
        if is_elf { host_code(&Elf::open(file)?) } else { Ok(None) }
    }

    /// Like [`Binary::inspect`], for a file whose `name` may be that of a library or GPU code.
    pub fn inspect_named(file: &File, name: &str) -> Result<Option<Self>> {
        Self::require_as_named(file, name)?;
        Self::inspect(file)
    }

    /// Refuses a file that has the name of native code and begins as something else.
    pub fn require_as_named(file: &File, name: &str) -> Result<()> {
        if has_native_name(name) {
            let head = Region::whole(file)?.head(Self::MAGIC_LEN as u64)?;
            ensure!(!head.is_empty(), "it is empty");
            ensure!(Self::begins(&head), "it is not an ELF file");
        }
        Ok(())
    }
}

/// Whether `path` ends like `.so` or `.so.1.2`.
pub fn has_library_name(path: &str) -> bool {
    let versioned = path.rsplit_once(".so.").map(|(_, version)| version);
    let is_number = |version: &str| version.chars().all(|c| c.is_ascii_digit() || c == '.');
    path.ends_with(".so") || versioned.is_some_and(is_number)
}

/// Whether `path` is named like a library or like GPU code.
pub fn has_native_name(path: &str) -> bool {
    has_library_name(path) || [".co", ".hsaco", ".hipfb"].iter().any(|end| path.ends_with(end))
}

fn embedded_gpu_code(elf: &Elf) -> Result<Vec<gpu::Code>> {
    let mut found = Vec::new();
    for name in gpu::SECTIONS {
        let (whole_name, mut end) = (format!("{name}\0"), 0);
        for section in &elf.sections {
            if section.has_bytes() && elf.is_named(section, &whole_name) {
                ensure!(section.offset >= end, "its {name} sections overlap");
                found.extend(gpu::read_section(
                    name,
                    elf.region.part(section.offset, section.size, name)?,
                )?);
                end = section.offset + section.size;
            }
        }
    }
    Ok(found)
}

fn host_code(elf: &Elf) -> Result<Option<HostCode>> {
    /// What linkers and start-up files define in any library.
    const BOILERPLATE: [&str; 8] = [
        "_init",
        "_fini",
        "_end",
        "_edata",
        "__bss_start",
        "__bss_start__",
        "__bss_end__",
        "__end__",
    ];
    let Some(machine) = elf.header.host_machine().filter(|_| elf.is_loadable()) else {
        return Ok(None);
    };
    let mut host = HostCode { machine, x86_level: x86_level(elf)?, ..HostCode::default() };
    let Some(dynamic) = Dynamic::read(elf)? else { return Ok(Some(host)) };
    // Older linkers do not flag a position-independent program, and libc has an interpreter.
    let is_program = dynamic.is_program()
        || (elf.segment(PT_INTERP).is_some() && dynamic.value(DT_SONAME).is_none());
    host.is_library = elf.header.kind == ET_DYN && !is_program;
    host.links = dynamic.links()?;
    host.needed_versions = dynamic.needed_versions()?;
    host.glibc_refusal = glibc_refusal(elf, &dynamic, &host);
    // The compiler's start-up file brings one constructor of its own.
    let constructors = dynamic.value(DT_INIT_ARRAYSZ).unwrap_or(0) / elf.format().word_size();
    host.is_empty = host.is_library && constructors <= 1;
    symbols::visit(elf, &dynamic, |symbol| {
        host.is_empty &= BOILERPLATE.contains(&&*symbol.name);
        match symbol.role {
            Role::Import => {
                host.python.add(&symbol.name);
                host.torch.add(&symbol.name);
            }
            Role::Export => {
                let hooks = ["PyInit_", "PyModExport_"];
                let module = hooks.iter().find_map(|hook| symbol.name.strip_prefix(hook));
                host.python_modules.extend(module.map(str::to_owned));
            }
        }
    })?;
    Ok(Some(host))
}

fn glibc_refusal(elf: &Elf, dynamic: &Dynamic, host: &HostCode) -> Option<GlibcRefusal> {
    const PF_X: u32 = 1;
    const DT_RELR: u64 = 36;
    let has_executable_stack = match elf.segment(PT_GNU_STACK) {
        Some(stack) => stack.flags & PF_X != 0,
        None => matches!(host.machine, "x86_64" | "i686" | "s390x" | "armv7l"),
    };
    // The kernel, not glibc, gives a program its stack.
    if host.is_library && has_executable_stack {
        return Some(GlibcRefusal::ExecutableStack);
    }
    let versions = &host.needed_versions;
    let is_unmarked = dynamic.value(DT_RELR).is_some()
        && host.links.needed.iter().any(|name| name.starts_with("libc.so."))
        && !versions.is_empty()
        && !versions.iter().any(|(_, version)| version == "GLIBC_ABI_DT_RELR");
    is_unmarked.then_some(GlibcRefusal::UnmarkedRelr)
}

fn x86_level(elf: &Elf) -> Result<Option<u32>> {
    const GNU_PROPERTY_X86_ISA_1_NEEDED: u32 = 0xc000_8002;
    const NOTE_HEADER: usize = 16;
    let is_x86_64 = elf.header.host_machine() == Some("x86_64");
    let Some(segment) = elf.segment(PT_GNU_PROPERTY).filter(|_| is_x86_64) else { return Ok(None) };
    let note = elf.region.after(segment.offset).head(segment.file_size.min(4096))?;
    let mut properties = note.get(NOTE_HEADER..).unwrap_or_default();
    while !properties.is_empty() {
        let mut fields = elf.format().decoder(properties);
        let (kind, size, levels) = (fields.u32(), fields.u32() as usize, fields.u32());
        if kind == GNU_PROPERTY_X86_ISA_1_NEEDED {
            let highest = (levels & 0xf).checked_ilog2().map(|bit| bit + 1);
            return Ok(highest.filter(|&level| level > 1));
        }
        properties = properties.get(8 + size.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(None)
}
