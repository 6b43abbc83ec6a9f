//! The system and processor that an image is for, under the many names that each has.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Its fields are in the order in which Docker's tools write them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(rename = "os.version", skip_serializing_if = "String::is_empty")]
    pub os_version: String,
    #[serde(rename = "os.features", skip_serializing_if = "Vec::is_empty")]
    pub os_features: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variant: String,
}

impl Platform {
    /// Reads `OS/ARCH[/VARIANT]`, or `ARCH` for Linux, under any of the usual names.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        let parts: Vec<&str> = text.split('/').collect();
        let is_word = |part: &&str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        let (os, architecture, variant) = match parts[..] {
            _ if !parts.iter().all(is_word) => return None,
            [architecture] => ("linux", architecture, ""),
            [os, architecture] => (os, architecture, ""),
            [os, architecture, variant] => (os, architecture, variant),
            _ => return None,
        };
        let (os, architecture, variant) = (os.into(), architecture.into(), variant.into());
        Some(Self { os, architecture, variant, ..Self::default() }.normalized())
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.normalized().to_string() == other.normalized().to_string()
    }

    /// Whether code for `other` runs here: not if both name a variant, and its is the later one.
    pub fn runs(&self, other: &Self) -> bool {
        let (own, other) = (self.normalized(), other.normalized());
        (own.os, own.architecture) == (other.os, other.architecture)
            && (own.variant.is_empty() || other.variant <= own.variant)
    }

    /// The same platform under its canonical name, as `linux/arm64` for `linux/aarch64/v8`.
    pub fn normalized(&self) -> Self {
        let (architecture, variant) = match (self.architecture.as_str(), self.variant.as_str()) {
            ("x86_64" | "x86-64" | "amd64", "v1") => ("amd64", ""),
            ("x86_64" | "x86-64", variant) => ("amd64", variant),
            ("aarch64" | "arm64", "8" | "v8" | "v8.0") => ("arm64", ""),
            ("aarch64", variant) => ("arm64", variant),
            ("i386", _) => ("386", ""),
            ("armhf", _) | ("arm", "" | "7") => ("arm", "v7"),
            ("armel", _) | ("arm", "6") => ("arm", "v6"),
            ("arm", "5") => ("arm", "v5"),
            ("arm", "8") => ("arm", "v8"),
            other => other,
        };
        Self { architecture: architecture.into(), variant: variant.into(), ..self.clone() }
    }
}

impl FromStr for Platform {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("write a platform like `linux/amd64` or `linux/arm/v7`")
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        if self.variant.is_empty() { Ok(()) } else { write!(f, "/{}", self.variant) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_runs_the_earlier_ones() {
        let runs =
            |own, other| Platform::parse(own).unwrap().runs(&Platform::parse(other).unwrap());
        assert!(runs("linux/arm/v7", "linux/arm/v6") && runs("linux/amd64/v3", "x86_64"));
        assert!(!runs("linux/arm/v6", "linux/arm/v7") && !runs("arm64", "amd64"));
    }

    #[test]
    fn every_spelling_has_one_name() {
        for (written, meant) in [
            ("x86_64", "linux/amd64"),
            ("linux/amd64/v1", "linux/amd64"),
            ("linux/x86_64/v3", "linux/amd64/v3"),
            ("Linux/AArch64/v8", "linux/arm64"),
            ("linux/aarch64/v9", "linux/arm64/v9"),
            ("linux/arm/5", "linux/arm/v5"),
            ("armhf", "linux/arm/v7"),
        ] {
            assert_eq!(Platform::parse(written).unwrap().to_string(), meant);
        }
    }
}
