//! Where a target's contexts come from.

use std::path::PathBuf;

use serde::Serialize;

use crate::bakefile::Kind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Location {
    /// A folder, relative to the working directory or absolute.
    Local(PathBuf),
    /// The address of a Git repository or an archive.
    Remote(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NamedContext {
    Local(PathBuf),
    Remote(String),
    /// What follows `docker-image://`.
    Image(String),
    /// What follows `oci-layout://`: a folder, with an optional tag and digest.
    OciLayout(String),
    /// `target:NAME`, `job:NAME`, `source:NAME` or `wheel:NAME`.
    Step(Kind, String),
}
