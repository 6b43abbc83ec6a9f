//! An entry of a job's `artifacts`: what is copied out, and how it is edited.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Artifact {
    /// A path or glob, absolute or relative to the working folder.
    pub from: String,
    /// A clean relative path in the result. A final `/`, which names a folder, is kept.
    pub to: Option<String>,
    pub optional: bool,
    pub unresolved: Vec<String>,
    pub strip: bool,
    pub add_needed: Vec<String>,
    pub remove_needed: Vec<String>,
    pub replace_needed: BTreeMap<String, String>,
    pub soname: Option<String>,
    /// Folders joined by `:`. Empty removes the run path.
    pub runpath: Option<String>,
    /// A clean relative folder of the result.
    pub bundle: Option<String>,
    pub bundle_exclude: Vec<String>,
}
