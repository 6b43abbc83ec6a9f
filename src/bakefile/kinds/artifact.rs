//! An entry of a job's `artifacts`: what is copied out, and how it is edited.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::bakefile::field::{Field, Parsed, Record, as_written, inner_path, one_or_many};
use crate::error::Problem;
use crate::hcl::Value;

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

impl Field for Artifact {
    fn canonical(value: &Value) -> Parsed {
        as_written::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        let artifact = match value.entries() {
            None => Self { from: String::read(value)?, ..Self::default() },
            Some(_) => Record::read(value, Self::from_record)?,
        };
        if artifact.from.is_empty() {
            return Err(Problem::invalid("an artifact needs a path, in `from`"));
        }
        Ok(artifact)
    }
}

impl Artifact {
    fn from_record(record: &mut Record) -> Parsed<Self> {
        Ok(Self {
            // Read as optional, so that a misspelt key is reported as such.
            from: record.get::<Option<String>>("from")?.unwrap_or_default(),
            to: record.get_with("to", destination)?,
            optional: record.get("optional")?,
            unresolved: record.get_with("unresolved", one_or_many)?,
            strip: record.get("strip")?,
            add_needed: record.get_with("add-needed", one_or_many)?,
            remove_needed: record.get_with("remove-needed", one_or_many)?,
            replace_needed: record.get("replace-needed")?,
            soname: record.get("soname")?,
            runpath: record
                .get_with::<Option<Vec<String>>>("runpath", one_or_many)?
                .map(|folders| folders.join(":")),
            bundle: record.get_with("bundle", inner_path)?,
            bundle_exclude: record.get_with("bundle-exclude", one_or_many)?,
        })
    }
}

fn destination(value: &Value) -> Parsed {
    let path = inner_path(value)?.to_text()?;
    let slash = if value.to_text()?.ends_with('/') || &*path == "." { "/" } else { "" };
    Ok(Value::verbatim(&format!("{path}{slash}")))
}
