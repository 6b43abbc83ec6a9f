//! `wheel`: a Python wheel assembled from a project and the results of other steps.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::Bytes;
use crate::bakefile::schema::schema;

schema! {
    pub struct Wheel {
        /// Exactly one of `project` and `base` is set; with neither written, `project` is `.`.
        "project" => project: Option<PathBuf>,
        "packages" => packages: Option<Vec<String>>,
        "base" => base: Option<Base>,
        /// A clean relative folder in the wheel, and the jobs, matrices or groups placed there.
        "plugins" => plugins: BTreeMap<String, Vec<String>>,
        "layout" => layout: Layout,
        /// A clean relative folder in the wheel (`.` for its top), and the name placed there.
        "files" => files: BTreeMap<String, String>,
        /// A clean relative path in the wheel.
        "loader" => loader: Option<String>,
        "select" => select: Select,
        "test" => test: Option<String>,
        "version" => version: Option<String>,
        "tag" => tag: Option<String>,
        "max-size" => max_size: Option<Bytes>,
        /// The deflate level, from 0 to 9.
        "compression" => compression: Option<u32>,
        "dest" => dest: PathBuf,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Base {
    /// A path that ends in `.whl`.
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
