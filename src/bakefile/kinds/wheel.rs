//! `wheel`: a Python wheel assembled from a project and the results of other steps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::Bytes;
use crate::bakefile::field::{Field, Parsed, choice, escaped, folders, inner_path, one_or_many};
use crate::bakefile::schema::schema;
use crate::bakefile::settings::Settings;
use crate::hcl::Value;

schema! {
    pub struct Wheel {
        /// Exactly one of `project`, `base` and `merge` is set; with none written, `project` is `.`.
        "project" => project: Option<PathBuf>,
        "packages" => packages: Option<Vec<String>>,
        "base" => base: Option<Base>,
        /// Jobs, matrices or groups, each job of which makes a whole wheel.
        "merge".written(one_or_many) => merge: Vec<String>,
        "copy-packages" => copy_packages: Vec<String>,
        /// A clean relative folder in the wheel, and the jobs, matrices or groups placed there.
        "plugins".written(|value| folders(value, one_or_many)) => plugins: BTreeMap<String, Vec<String>>,
        "layout" => layout: Layout = Layout::default(),
        /// A clean relative folder in the wheel (`.` for its top), and the name placed there.
        "files".written(|value| folders(value, String::canonical)) => files: BTreeMap<String, String>,
        /// A clean relative path in the wheel.
        "loader".written(inner_path) => loader: Option<String>,
        "select" => select: Select = Select::default(),
        "test".printed(escaped) => test: Option<String>,
        "test-requires" => test_requires: Option<Vec<String>>,
        /// The step whose files the test knows as `{project}`.
        "test-project" => test_project: Option<String>,
        /// More jobs, matrices or groups, in each of whose containers the test also runs.
        "test-under".written(one_or_many) => test_under: Vec<String>,
        "version" => version: Option<String>,
        "tag" => tag: Option<String>,
        "max-size" => max_size: Option<Bytes>,
        /// The deflate level, from 0 to 9.
        "compression" => compression: Option<u32>,
        "split" => split: Option<Split>,
        "sbom" => sbom: bool,
        "provenance" => provenance: bool,
        "dest" => dest: PathBuf,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Base {
    /// The path of a `.whl` file.
    File(PathBuf),
    /// The name of one step, whose result holds the wheel.
    Step(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    #[default]
    Directory,
    Suffix,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Select {
    #[default]
    Exact,
    Floor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Split {
    Gpu,
}

impl Wheel {
    pub(super) fn resolve(settings: &mut Settings) -> Parsed<Self> {
        let is_merged = settings.get("merge").is_some();
        if !is_merged && settings.get("project").or(settings.get("base")).is_none() {
            settings.set("project", ".".into());
        }
        for other in ["project", "base", "packages"] {
            let is_alone = !is_merged || settings.get(other).is_none();
            settings.require(other, is_alone, "cannot go with `merge`, whose wheels are whole")?;
        }
        if !is_merged {
            settings.require_one_of(["project", "base"])?;
        }
        let wheel = Self::read(settings)?;
        settings.require("merge", is_merged != wheel.merge.is_empty(), "names no job")?;
        let is_used = is_merged || wheel.copy_packages.is_empty();
        settings.require("copy-packages", is_used, "means nothing without `merge`")?;
        for name in ["test-requires", "test-project", "test-under"] {
            let is_used = wheel.is_tested() || settings.get(name).is_none();
            settings.require(name, is_used, "means nothing without a `test`")?;
        }
        settings.require(
            "compression",
            wheel.compression.is_none_or(|level| level <= 9),
            "must be from 0 to 9",
        )?;
        settings.require(
            "loader",
            wheel.loader.as_ref().is_none_or(|path| path.ends_with(".py")),
            "must be a `.py` file",
        )?;
        let can_choose = wheel.split.is_none() || wheel.loader.is_some() || is_merged;
        settings.require("split", can_choose, "needs a `loader`, which names the missing extra")?;
        Ok(wheel)
    }

    /// A merged wheel has a default test.
    pub fn is_tested(&self) -> bool {
        self.test.is_some() || !self.merge.is_empty()
    }

    pub fn tests_with_dependencies(&self) -> bool {
        self.test_requires.is_some() || !self.merge.is_empty()
    }
}

impl Field for Base {
    fn read(value: &Value) -> Parsed<Self> {
        let text = String::read(value)?;
        if text.contains(['.', '/']) {
            return PathBuf::read(value).map(Self::File);
        }
        Ok(Self::Step(text.strip_prefix("job:").unwrap_or(&text).to_owned()))
    }
}

impl Field for Layout {
    fn read(value: &Value) -> Parsed<Self> {
        choice(value, &[("directory", Self::Directory), ("suffix", Self::Suffix)])
    }
}

impl Field for Select {
    fn read(value: &Value) -> Parsed<Self> {
        choice(value, &[("exact", Self::Exact), ("floor", Self::Floor)])
    }
}

impl Field for Split {
    fn read(value: &Value) -> Parsed<Self> {
        choice(value, &[("gpu", Self::Gpu)])
    }
}
