//! RECORD, the list of a wheel's files and digests, and the header files beside it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::files::FileNode;

/// The files in `.dist-info` that RECORD cannot list with a digest.
pub const UNLISTED: [&str; 3] = ["RECORD", "RECORD.jws", "RECORD.p7s"];

/// What RECORD says of one file.
pub struct Row {
    hash: String,
    size: String,
}

impl Row {
    /// The algorithm of its digest, if it has one.
    pub fn algorithm(&self) -> Option<&str> {
        self.hash.split_once('=').map(|(algorithm, _)| algorithm)
    }

    pub fn matches(&self, digest: &[u8], size: u64) -> bool {
        let recorded = self.hash.split_once('=').map(|(_, digits)| digits.trim_end_matches('='));
        recorded == Some(&URL_SAFE_NO_PAD.encode(digest))
            && (self.size.is_empty() || self.size.parse() == Ok(size))
    }
}

pub fn write<'a>(
    files: impl Iterator<Item = (&'a str, &'a FileNode)>,
    own_path: &str,
) -> Result<Vec<u8>> {
    let mut rows = csv::Writer::from_writer(Vec::new());
    for (path, file) in files {
        let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(file.sha256.0));
        rows.write_record([path, &hash, &file.size.to_string()])?;
    }
    rows.write_record([own_path, "", ""])?;
    Ok(rows.into_inner()?)
}

pub fn read(bytes: &[u8]) -> Result<BTreeMap<String, Row>> {
    let mut rows = BTreeMap::new();
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(bytes).into_deserialize() {
        let (path, hash, size): (String, String, String) = row.context("RECORD is malformed")?;
        ensure!(!rows.contains_key(&path), "RECORD lists `{path}` twice");
        rows.insert(path, Row { hash, size });
    }
    Ok(rows)
}

/// The values of the header `name` in METADATA or WHEEL.
pub fn headers<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = text.lines().take_while(|line| !line.is_empty());
    let fields = lines.filter_map(|line| line.split_once(':'));
    fields.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}
