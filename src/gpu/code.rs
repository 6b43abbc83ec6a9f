//! The GPU code in a file or a section, whichever format holds it.

use std::io;

use anyhow::{Context, Result, ensure};

use super::object_header::{EM_AMDGPU, EM_CUDA, ObjectHeader};
use super::sm::SmTarget;
use super::target::{Target, Vendor};
use super::{cuda, fatbin, offload};
use crate::region::Region;

/// How many bytes [`begins`] needs.
pub const MAGIC_LEN: usize = 32;
/// The sections of a library that [`read_section`] reads.
pub const SECTIONS: [&str; 2] = [".hip_fatbin", ".nv_fatbin"];

/// What the runtime loads as one: usually one source file's code, for each of its targets.
#[derive(Clone, Debug)]
pub struct Code {
    pub packaging: Packaging,
    pub objects: Vec<CodeObject>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packaging {
    /// A code object that is a file of its own.
    Lone,
    OffloadBundle,
    Fatbin,
}

#[derive(Clone, Debug)]
pub struct CodeObject {
    pub target: Target,
    /// Its size before any compression.
    pub size: u64,
    /// Whether it is known to hold no function.
    pub is_empty: bool,
}

impl Code {
    pub fn vendor(&self) -> Vendor {
        match (self.packaging, self.objects.first()) {
            (_, Some(object)) => object.target.vendor(),
            (Packaging::Fatbin, None) => Vendor::Nvidia,
            (_, None) => Vendor::Amd,
        }
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.objects.iter().map(|object| &object.target)
    }
}

/// Whether a file that begins with `head` is one for [`read_file`].
pub fn begins(head: &[u8]) -> bool {
    offload::begins(head) || fatbin::begins(head) || cuda::begins_ptx(head)
}

/// Reads a file of bundles, of fatbins or of PTX.
pub fn read_file(region: Region) -> Result<Vec<Code>> {
    let head = region.head(MAGIC_LEN as u64)?;
    if cuda::begins_ptx(&head) {
        return Ok(vec![lone_cuda_object(region, cuda::ptx)?]);
    }
    read_all(region, if fatbin::begins(&head) { Vendor::Nvidia } else { Vendor::Amd })
}

/// Reads the one of [`SECTIONS`] that has this `name`.
pub fn read_section(name: &str, region: Region) -> Result<Vec<Code>> {
    read_all(region, if name == ".nv_fatbin" { Vendor::Nvidia } else { Vendor::Amd })
}

/// Reads an ELF file, if it is for a GPU.
pub fn read_object(region: Region) -> Result<Option<Code>> {
    let header = ObjectHeader::decode(&region.head(ObjectHeader::LEN)?);
    Ok(match header.map(|header| header.machine) {
        Some(EM_AMDGPU) => {
            let objects = Vec::from_iter(offload::code_object(region, region.len())?);
            Some(Code { packaging: Packaging::Lone, objects })
        }
        Some(EM_CUDA) => Some(lone_cuda_object(region, cuda::cubin)?),
        _ => None,
    })
}

fn lone_cuda_object(region: Region, read: fn(&[u8]) -> Result<(SmTarget, bool)>) -> Result<Code> {
    let size = region.len();
    ensure!(size <= cuda::LARGEST, "it is larger than {} GiB", cuda::LARGEST >> 30);
    let (target, is_empty) = read(&region.head(size)?)?;
    let object = CodeObject { target: Target::Sm(target), size, is_empty };
    Ok(Code { packaging: Packaging::Lone, objects: vec![object] })
}

/// Reads the bundles or fatbins in `region`, which linkers pad with zeros.
fn read_all(mut region: Region, vendor: Vendor) -> Result<Vec<Code>> {
    let mut all = Vec::new();
    while skip_padding(&mut region)? {
        let (packaging, name, found) = match vendor {
            Vendor::Amd => (Packaging::OffloadBundle, "offload bundle", offload::read(region)),
            Vendor::Nvidia => (Packaging::Fatbin, "fatbin", fatbin::read(region)),
        };
        let (objects, len) = found.with_context(|| format!("{name} {}", all.len() + 1))?;
        all.push(Code { packaging, objects });
        region = region.after(len);
    }
    Ok(all)
}

/// Moves to the next byte that is not zero, and says whether there is one.
fn skip_padding(region: &mut Region) -> io::Result<bool> {
    while region.len() > 0 {
        let block = region.head(4096)?;
        let zeros = block.iter().take_while(|&&byte| byte == 0).count();
        *region = region.after(zeros as u64);
        if zeros < block.len() {
            return Ok(true);
        }
    }
    Ok(false)
}
