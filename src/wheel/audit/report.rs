//! What an audit finds, in the shape of its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::stable_abi::AbiReport;
use crate::elf::Binary;
use crate::gpu::{Target, Vendor};

const VERSION: u32 = 1;

/// The bytes of GPU code for each target, before compression.
#[derive(Default, Serialize)]
pub struct GpuSizes {
    pub gfx: BTreeMap<Target, u64>,
    pub sm: BTreeMap<Target, u64>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Audit {
    version: u32,
    pub file: String,
    pub size: u64,
    /// Absent for a library.
    pub tag: Option<TagReport>,
    pub record_is_true: Option<bool>,
    /// Its `Requires-Dist` lines for torch.
    pub requires_torch: Vec<String>,
    pub variants: Vec<VariantReport>,
    #[serde(flatten)]
    pub gpu: GpuSizes,
    /// The libraries that it needs and does not hold.
    pub needed: Vec<String>,
    pub binaries: Vec<BinaryReport>,
    pub faults: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TagReport {
    pub claimed: String,
    pub is_true: bool,
    /// The tag that vbake would give the same files, if it can tell.
    pub derived: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct VariantReport {
    pub name: String,
    pub torch: Option<String>,
    pub cxx11_abi: Option<bool>,
    pub stable_abi: bool,
    #[serde(flatten)]
    pub gpu: GpuSizes,
    pub files: Vec<String>,
    pub size: u64,
    pub compressed_size: u64,
}

#[derive(Serialize)]
pub struct BinaryReport {
    pub path: String,
    pub size: u64,
    /// Absent for GPU code and object files.
    pub machine: Option<&'static str>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub runpath: Vec<String>,
    #[serde(flatten)]
    pub abi: AbiReport,
    #[serde(flatten)]
    pub gpu: GpuSizes,
}

impl Audit {
    pub(super) fn new(file: &str, size: u64) -> Self {
        Self { version: VERSION, file: file.into(), size, ..Self::default() }
    }
}

impl GpuSizes {
    pub(super) fn add(&mut self, binary: &Binary) {
        for object in binary.gpu.iter().flat_map(|code| &code.objects) {
            let sizes = match object.target.vendor() {
                Vendor::Amd => &mut self.gfx,
                Vendor::Nvidia => &mut self.sm,
            };
            let size = sizes.entry(object.target.clone()).or_default();
            *size = size.saturating_add(object.size);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.gfx.is_empty() && self.sm.is_empty()
    }
}
