//! `source`: a pinned download, or a local file or folder, unpacked and patched.

use std::path::PathBuf;

use crate::bakefile::field::{Parsed, inner_path, one_or_many};
use crate::bakefile::schema::schema;
use crate::bakefile::settings::Settings;
use crate::digest::Digest;

schema! {
    pub struct Source {
        /// Mirrors of one file. Empty exactly when `path` is set.
        "url".written(one_or_many) => urls: Vec<String>,
        "path" => path: Option<PathBuf>,
        /// Patterns in `.dockerignore` syntax, for a folder. Empty is everything.
        "inputs" => inputs: Vec<String>,
        "sha256" => sha256: Option<Digest>,
        /// Unset leaves it to the extension.
        "extract" => extract: Option<bool>,
        "strip" => strip: u32,
        "patches".written(one_or_many) => patches: Vec<String>,
        /// A clean relative path.
        "filename".written(inner_path) => filename: Option<String>,
        "executable" => executable: bool,
    }
}

impl Source {
    pub(super) fn resolve(settings: &Settings) -> Parsed<Self> {
        settings.require_one_of(["url", "path"])?;
        let source = Self::read(settings)?;
        settings.require(
            "url",
            source.path.is_some() || !source.urls.is_empty(),
            "has no address",
        )?;
        let has_folder = source.inputs.is_empty() || source.path.is_some();
        settings.require("inputs", has_folder, "picks from a folder, which `path` names")?;
        settings.require("filename", source.filename.as_deref() != Some("."), "names no file")?;
        Ok(source)
    }
}
