//! The GPU code in a file or a section, whichever format holds it.

use std::io;

use anyhow::{Context, Result};

use super::object_header::{EM_AMDGPU, ObjectHeader};
use super::offload;
use super::target::Target;
use crate::region::Region;

/// How many bytes [`begins`] needs.
pub const MAGIC_LEN: usize = offload::PLAIN_MAGIC.len();
/// The sections of a library that [`read_all`] reads.
pub const SECTIONS: [&str; 1] = [".hip_fatbin"];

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
}

#[derive(Clone, Debug)]
pub struct CodeObject {
    pub target: Target,
    /// Its size before any compression.
    pub size: u64,
}

impl Code {
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.objects.iter().map(|object| &object.target)
    }
}

/// Whether a file that begins with `head` is one for [`read_all`].
pub fn begins(head: &[u8]) -> bool {
    offload::begins(head)
}

/// Reads an ELF file, if it is for a GPU.
pub fn read_object(region: Region) -> Result<Option<Code>> {
    let object = match ObjectHeader::decode(&region.head(ObjectHeader::LEN)?) {
        Some(header) if header.machine == EM_AMDGPU => offload::code_object(region, region.len())?,
        _ => return Ok(None),
    };
    Ok(Some(Code { packaging: Packaging::Lone, objects: object.into_iter().collect() }))
}

/// Reads the bundles in `region`, which linkers pad with zeros.
pub fn read_all(mut region: Region) -> Result<Vec<Code>> {
    let mut all = Vec::new();
    while skip_padding(&mut region)? {
        let (objects, len) =
            offload::read(region).with_context(|| format!("offload bundle {}", all.len() + 1))?;
        all.push(Code { packaging: Packaging::OffloadBundle, objects });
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
