//! `source`: a pinned download, or a local file or folder, unpacked and patched.

use std::path::PathBuf;

use crate::bakefile::schema::schema;
use crate::digest::Digest;

schema! {
    pub struct Source {
        /// Mirrors of one file. Empty exactly when `path` is set.
        "url" => urls: Vec<String>,
        "path" => path: Option<PathBuf>,
        "sha256" => sha256: Option<Digest>,
        /// Unset leaves it to the extension.
        "extract" => extract: Option<bool>,
        "strip" => strip: u32,
        "patches" => patches: Vec<String>,
        /// A clean relative path.
        "filename" => filename: Option<String>,
        "executable" => executable: bool,
    }
}
