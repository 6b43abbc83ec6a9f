//! Requirements and version ranges, read as pip reads them where `pep508_rs` is stricter.

use std::sync::LazyLock;

use pep508_rs::pep440_rs::VersionSpecifiers;
use pep508_rs::{Pep508Error, Requirement};
use regex::Regex;

/// A range may have empty parts, as `>=3.9,` has.
pub fn version_range(text: &str) -> Option<VersionSpecifiers> {
    let parts: Vec<_> = text.split(',').filter(|part| !part.trim().is_empty()).collect();
    parts.join(",").parse().ok()
}

/// The error says why `text` is no requirement.
pub fn parse(text: &str) -> Result<Requirement, String> {
    // The parser recurses.
    const LONGEST: usize = 2048;
    const MOST_BRACKETS: usize = 32;
    static LAST_COMMA: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([^;@]*[\w*])\s*,\s*(\)|;|$)").expect("the pattern is valid")
    });
    if text.len() > LONGEST || text.matches('(').count() > MOST_BRACKETS {
        return Err("it is too long".into());
    }
    // The parser takes a name such as `backports.zstd` for an archive's.
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    let is_file = [".whl", ".zip", ".tar.gz"].iter().any(|extension| name.ends_with(extension));
    let text = if is_file { text.to_owned() } else { name.replace('.', "-") + rest };
    let parsed = LAST_COMMA.replace(&text, "$1$2").parse();
    parsed.map_err(|error: Pep508Error| error.message.to_string())
}
