//! Where a target's contexts come from.

use std::path::PathBuf;

use serde::Serialize;

use crate::bakefile::field::{Field, Parsed};
use crate::bakefile::{Kind, is_remote};
use crate::hcl::Value;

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

impl Field for Location {
    fn read(value: &Value) -> Parsed<Self> {
        let text = String::read(value)?;
        Ok(if is_remote(&text) { Self::Remote(text) } else { Self::Local(text.into()) })
    }
}

impl Field for NamedContext {
    fn read(value: &Value) -> Parsed<Self> {
        let text = String::read(value)?;
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let address = || rest.strip_prefix("//").unwrap_or(rest).to_owned();
        Ok(match Kind::ALL.into_iter().find(|kind| kind.keyword() == scheme) {
            Some(kind) => Self::Step(kind, rest.to_owned()),
            None if scheme == "docker-image" => Self::Image(address()),
            None if scheme == "oci-layout" => Self::OciLayout(address()),
            None if is_remote(&text) => Self::Remote(text),
            None => Self::Local(text.into()),
        })
    }
}
