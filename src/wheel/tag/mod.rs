//! Compatibility tags: deriving one from a wheel's binaries, and checking one against them.

mod abi3;
mod manylinux;
mod platform;
mod python;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

pub use self::abi3::false_claim;
use self::platform::Platform;
use self::python::Python;
pub use self::python::{needed_abi, oldest_python};
use crate::elf::HostCode;
use crate::error::Problem;

/// The combinations grow with the cube of this.
const MOST_MEMBERS: usize = 16;

/// Three sets, each written with dots between its members, that stand for all their combinations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag {
    pub pythons: Vec<String>,
    pub abis: Vec<String>,
    pub platforms: Vec<String>,
}

impl Tag {
    /// One that has every member of `tags`, if there are any.
    pub fn union<'a>(tags: impl IntoIterator<Item = &'a Self> + Clone) -> Option<Self> {
        let all = |part: fn(&Self) -> &Vec<String>| {
            Vec::from_iter(BTreeSet::from_iter(tags.clone().into_iter().flat_map(part).cloned()))
        };
        let (pythons, abis) = (all(|tag| &tag.pythons), all(|tag| &tag.abis));
        (!abis.is_empty()).then(|| Self { pythons, abis, platforms: all(|tag| &tag.platforms) })
    }

    pub fn combinations(&self) -> Vec<String> {
        let mut all = Vec::new();
        for python in &self.pythons {
            for abi in &self.abis {
                all.extend(
                    self.platforms.iter().map(|platform| format!("{python}-{abi}-{platform}")),
                );
            }
        }
        all
    }

    /// An ABI that its files keep to, if it names any.
    pub fn abi(&self) -> Option<&String> {
        let widest = self.abis.iter().find(|abi| *abi == python::FREE_THREADED_STABLE_ABI);
        widest.or(self.abis.first()).filter(|abi| *abi != "none")
    }

    pub fn is_pure(&self) -> bool {
        self.platforms == ["any"]
    }
}

impl FromStr for Tag {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let set = |part: &str| part.split('.').map(str::to_ascii_lowercase).collect();
        let is_set =
            |part: &str| part.split('.').count() <= MOST_MEMBERS && part.split('.').all(is_word);
        match text.split('-').collect::<Vec<_>>()[..] {
            [pythons, abis, platforms] if text.split('-').all(is_set) => {
                Ok(Self { pythons: set(pythons), abis: set(abis), platforms: set(platforms) })
            }
            _ => Err(Problem::invalid(format!("`{text}` is not a wheel tag"))
                .hint("write PYTHON-ABI-PLATFORM, such as `cp311-cp311-manylinux_2_28_x86_64`")),
        }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.pythons.join("."), self.abis.join("."), self.platforms.join("."))
    }
}

/// A program or library in a wheel.
pub struct Native {
    pub path: String,
    pub host: HostCode,
    /// The same for files of which only one is ever loaded, such as the variants of a plugin.
    pub role: String,
    /// The Python ABI that it was compiled with, such as `cp311`, where that is known.
    pub built_with: Option<String>,
    pub is_from_base: bool,
}

/// A wheel's native files, which decide the tags that are true of it.
pub struct Binaries<'a> {
    pub natives: &'a [Native],
    /// Libraries that the definition says are missing on purpose.
    pub external: &'a [String],
}

#[derive(Default)]
pub struct Findings {
    /// Why the tag is false.
    pub faults: Vec<String>,
    /// What could not be checked.
    pub notes: Vec<String>,
}

impl Binaries<'_> {
    pub fn check(&self, tag: &Tag) -> Findings {
        let mut findings = Findings::default();
        Python::new(self.natives).check(tag, &mut findings);
        Platform::new(self).check(&tag.platforms, &mut findings);
        findings
    }

    /// The widest tag that is true, and no wider than that of the `base` wheel. `oldest_python` is
    /// the first minor version of Python 3 that the project supports.
    pub fn derive(&self, base: Option<&Tag>, oldest_python: Option<u32>) -> Result<Tag, Problem> {
        let (pythons, abis) = Python::new(self.natives).derive(base, oldest_python)?;
        let platforms = Platform::new(self).derive(base.map(|base| &base.platforms[..]))?;
        Ok(Tag { pythons, abis, platforms })
    }

    /// The oldest manylinux platform that is true once torch and drivers bring their libraries, or
    /// why there is none.
    pub fn manylinux(&self) -> Result<Vec<String>, String> {
        Platform::new(self).manylinux()
    }

    /// The libraries that the binaries need and the wheel does not hold.
    pub fn outside_libraries(&self) -> Vec<String> {
        Platform::new(self).outside_libraries()
    }
}

#[cfg(test)]
mod tests;
