//! `vbake.json`, the record in `.dist-info` of what each variant was built for and holds.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use pep508_rs::pep440_rs::Version;
use serde::{Deserialize, Serialize};

use super::contents::{join, split_extensions};
use crate::digest::Digest;

pub const FILE_NAME: &str = "vbake.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Manifest {
    version: u32,
    /// The path of the generated loader.
    pub loader: Option<String>,
    /// Libraries that the variants need, and that their definitions leave out on purpose.
    pub external_libraries: Vec<String>,
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Variant {
    pub name: String,
    pub folder: String,
    /// `torch.__version__`, as it was probed.
    pub torch: Option<String>,
    /// The GPU runtime of that torch, such as `rocm6.4`, if its version does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    pub cxx11_abi: Option<bool>,
    /// Whether it also serves every later torch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stable_abi: bool,
    pub gfx: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sm: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub files: Vec<File>,
    /// The wheel that has its files, but for those that other wheels' variants share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_wheel: Option<DeviceWheel>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceWheel {
    /// In its normal form.
    pub project: String,
    /// Those of the main wheel that install it.
    pub extras: Vec<String>,
    /// The path of a file that only this build of it has.
    pub marker: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct File {
    /// Its path in the job's result, by which the loader knows it.
    pub name: String,
    pub path: String,
    pub kind: Kind,
    /// The Python ABI that it needs, such as `cp311` or `abi3`.
    pub python: Option<String>,
    pub sha256: Digest,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A library that the loader loads.
    Library,
    /// A library that another file of the variant loads.
    Dependency,
    Other,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            version: VERSION,
            loader: None,
            external_libraries: Vec::new(),
            variants: Vec::new(),
        }
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let malformed = || format!("{FILE_NAME} is malformed");
        let Versioned { version } = serde_json::from_str(text).with_context(malformed)?;
        ensure!(
            version == VERSION,
            "{FILE_NAME} has format {version}, and this vbake reads {VERSION}"
        );
        serde_json::from_str(text).with_context(malformed)
    }

    /// The variant `name`, or else the newest that serves `torch` through the stable ABI.
    pub fn serving(&self, name: &str, torch: Option<&str>) -> Option<&Variant> {
        let minor = |torch: Option<&str>| {
            Some(Vec::from_iter(torch?.parse::<Version>().ok()?.release().iter().copied().take(2)))
        };
        let built = |variant: &&Variant| minor(variant.torch.as_deref());
        let stable = self.variants.iter().filter(|it| it.stable_abi && built(it) <= minor(torch));
        self.variants.iter().find(|variant| variant.name == name).or(stable.max_by_key(built))
    }

    /// For each path that a variant holds: what all variants of that file share, and the file.
    pub fn roles(&self) -> BTreeMap<&str, (String, &File)> {
        let files = self.variants.iter().flat_map(|v| v.files.iter().map(move |file| (v, file)));
        let role =
            |variant: &Variant, file: &File| join(&variant.folder, split_extensions(&file.name).0);
        files.map(|(variant, file)| (file.path.as_str(), (role(variant, file), file))).collect()
    }
}

impl File {
    pub fn is_library(&self) -> bool {
        self.kind != Kind::Other
    }
}

impl Variant {
    /// Its GPU targets, of both vendors.
    pub fn targets(&self) -> Vec<&str> {
        self.gfx.iter().chain(&self.sm).map(String::as_str).collect()
    }

    /// Whether the loader has to be given its name, to choose it over `other`.
    pub fn needs_name_beside(&self, other: &Self) -> bool {
        let shares = |file: &File| {
            other.files.iter().any(|f| f.name == file.name && f.python == file.python)
        };
        let (own, others) = (self.targets(), other.targets());
        let is_for_same_gpu = self.runtime == other.runtime
            && (own == others || own.iter().any(|target| others.contains(target)));
        // Under a torch for CUDA, a build for CUDA is preferred even with no GPU.
        let is_outranked = own.is_empty() && !other.sm.is_empty();
        self.name != other.name
            && (&self.folder, &self.torch, self.cxx11_abi)
                == (&other.folder, &other.torch, other.cxx11_abi)
            && (is_for_same_gpu || is_outranked)
            && self.files.iter().any(shares)
    }
}
