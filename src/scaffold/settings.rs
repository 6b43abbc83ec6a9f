//! The choices of `vbake wheel`. Each is a flag, and a key of `[tool.vbake]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use super::gpus::Kind;
use super::project::Project;
use crate::error::Problem;

#[derive(clap::Args, Clone, Default, Deserialize)]
#[command(next_help_heading = "The wheel (also keys of [tool.vbake] in pyproject.toml)")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Versions of torch, such as `2.6,2.10` [default: 2.6 to 2.10, as far as the project allows]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[serde(deserialize_with = "comma_separated")]
    pub torch: Vec<String>,

    /// Versions of Python, each of which gets a wheel [default: 3.11, or the nearest allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[serde(deserialize_with = "comma_separated")]
    pub python: Vec<String>,

    /// GPU targets, such as `gfx942,gfx950` or `sm_80,sm_90`; `cpu` adds a build for no GPU
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[serde(deserialize_with = "comma_separated")]
    pub gpu: Vec<String>,

    /// What the build images are made from: any Linux with glibc and micromamba
    #[arg(long, value_name = "REF")]
    pub base_image: Option<String>,

    /// Your own build images instead, with `{torch}` and `{python}` in the name
    #[arg(long, value_name = "TEMPLATE")]
    pub image: Option<String>,

    /// As `--image`, for the gfx targets alone: images with a torch for ROCm
    #[arg(long, value_name = "TEMPLATE")]
    pub rocm_image: Option<String>,

    /// Where the build images get torch [default: pip]
    #[arg(long, value_name = "SOURCE")]
    pub torch_from: Option<TorchSource>,

    /// Set a variable for the build
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(deserialize_with = "assignments")]
    pub env: Vec<String>,

    /// A Python package that the build needs and the project does not declare
    #[arg(long, value_name = "REQUIREMENT")]
    #[serde(deserialize_with = "one_or_many")]
    pub build_requires: Vec<String>,

    /// A tool or library from conda-forge that the build needs, such as `cmake` or `zlib`
    #[arg(long, value_name = "PACKAGE")]
    #[serde(deserialize_with = "one_or_many")]
    pub system_package: Vec<String>,

    /// Run this with the wheel installed; `{project}` is a copy of the source [default: import
    /// each package and load each library]
    #[arg(long, value_name = "COMMAND")]
    pub test: Option<String>,

    /// A Python package that the test needs, such as `pytest`
    #[arg(long, value_name = "REQUIREMENT")]
    #[serde(deserialize_with = "one_or_many")]
    pub test_requires: Vec<String>,

    /// Keep a whole copy of this package for each variant
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "one_or_many")]
    pub copy_package: Vec<String>,

    /// Where the wheel is written [default: dist]
    #[arg(long, value_name = "FOLDER")]
    pub dest: Option<PathBuf>,
}

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TorchSource {
    /// What users install, with its CUDA libraries: up to 9 GB for each version
    #[default]
    Pip,
    /// 1 GB for each version, but its 2.6 has another C++ ABI than pip's
    CondaForge,
}

impl Settings {
    /// The user's own images for this `kind` of build, if vbake is not to make them.
    pub(super) fn image_for(&self, kind: Kind) -> Option<&str> {
        self.rocm_image.as_deref().filter(|_| kind == Kind::Rocm).or(self.image.as_deref())
    }

    /// With what `project` says under `[tool.vbake]` wherever no flag does. Lists of things to add
    /// are joined.
    pub fn or(self, project: &Project) -> Result<Self, Problem> {
        let own = project.settings()?;
        let either = |flag: Vec<String>, key| if flag.is_empty() { key } else { flag };
        let chooses_image = self.image.is_some() || self.base_image.is_some();
        let (image, base_image) = match chooses_image {
            true => (self.image, self.base_image),
            false => (own.image, own.base_image),
        };
        Ok(Self {
            torch: either(self.torch, own.torch),
            python: either(self.python, own.python),
            gpu: either(self.gpu, own.gpu),
            base_image,
            image,
            rocm_image: self.rocm_image.or(own.rocm_image),
            torch_from: self.torch_from.or(own.torch_from),
            env: [own.env, self.env].concat(),
            build_requires: [own.build_requires, self.build_requires].concat(),
            system_package: [own.system_package, self.system_package].concat(),
            test: self.test.or(own.test),
            test_requires: [own.test_requires, self.test_requires].concat(),
            copy_package: [own.copy_package, self.copy_package].concat(),
            dest: self.dest.or(own.dest),
        })
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string in quotes, or a list of them")]
enum Strings {
    One(String),
    Many(Vec<String>),
}

fn one_or_many<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    Ok(match Strings::deserialize(value)? {
        Strings::One(one) => vec![one],
        Strings::Many(many) => many,
    })
}

fn comma_separated<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    Ok(one_or_many(value)?.iter().flat_map(|list| list.split(',')).map(Into::into).collect())
}

fn assignments<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a table of strings, or a list such as [\"KEY=VALUE\"]")]
    enum Variables {
        Table(BTreeMap<String, String>),
        Listed(#[serde(deserialize_with = "one_or_many")] Vec<String>),
    }
    Ok(match Variables::deserialize(value)? {
        Variables::Table(table) => {
            table.iter().map(|(key, text)| format!("{key}={text}")).collect()
        }
        Variables::Listed(list) => list,
    })
}
