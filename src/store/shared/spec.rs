//! Reads one `--result-cache`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::bakefile::csv_pairs;
use crate::error::Problem;
use crate::registry::Reference;

/// What leaves room for a key within the 128 characters of a tag.
const LONGEST_PREFIX: usize = 56;

#[derive(Clone, Debug)]
pub struct CacheSpec {
    pub(super) location: Location,
    pub(super) writable: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Location {
    Folder(PathBuf),
    Registry { reference: Reference, insecure: bool },
}

impl CacheSpec {
    pub fn folder(&self) -> Option<&Path> {
        match &self.location {
            Location::Folder(folder) => Some(folder),
            Location::Registry { .. } => None,
        }
    }
}

impl FromStr for CacheSpec {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let invalid = |cause: &str| {
            let forms = "`type=local,dir=DIR` or `type=registry,ref=REPOSITORY`";
            Problem::invalid(format!("{cause}; write {forms}, and `,mode=read` not to write to it"))
        };
        let mut fields: BTreeMap<_, _> = csv_pairs(text)?.into_iter().collect();
        let mut take = |key: &str| fields.remove(key).filter(|value| !value.is_empty());
        let location = match take("type").as_deref() {
            Some("local") => {
                Location::Folder(take("dir").ok_or(invalid("it has no `dir`"))?.into())
            }
            Some("registry") => {
                let reference: Reference =
                    take("ref").ok_or(invalid("it has no `ref`"))?.parse()?;
                if reference.version().len() > LONGEST_PREFIX {
                    return Err(invalid("`ref` has a digest, or a tag of over 56 characters"));
                }
                let insecure = take("insecure").map_or(Ok(false), |value| value.parse());
                let insecure = insecure.map_err(|_| invalid("`insecure` is `true` or `false`"))?;
                Location::Registry { reference, insecure }
            }
            _ => return Err(invalid("its `type` is missing or unknown")),
        };
        let writable = match take("mode").as_deref() {
            None | Some("write") => true,
            Some("read") => false,
            Some(_) => return Err(invalid("`mode` is `read` or `write`")),
        };
        match fields.keys().next() {
            Some(key) => Err(invalid(&format!("`{key}` is not one of its keys"))),
            None => Ok(Self { location, writable }),
        }
    }
}
