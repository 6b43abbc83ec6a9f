//! A target's `output`, `cache-from`, `cache-to` and `attest`: each entry a type with options,
//! written as an object or as `type=TYPE,key=value`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::bakefile::field::{Field, Parsed, map_entries};
use crate::bakefile::schema::Repeats;
use crate::bakefile::settings::text_at;
use crate::bakefile::text::{csv_fields, csv_pairs, parse_bool};
use crate::error::Problem;
use crate::hcl::{Entries, Value};

/// An exporter as written: `registry` is not yet `image` with `push=true`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Output {
    pub kind: String,
    /// A path, or `-` for standard output.
    pub dest: Option<String>,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cache {
    pub kind: String,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Attest {
    pub kind: String,
    pub disabled: bool,
    pub attributes: BTreeMap<String, String>,
}

/// The options of an entry in either form. `spell` gives the key that a written one stands for.
fn options(value: &Value, spell: fn(&str) -> String) -> Parsed<Entries> {
    let options: Entries = match value.as_str() {
        Some(text) => csv_pairs(text)?
            .iter()
            .map(|(key, value)| (spell(key).into(), Value::verbatim(value)))
            .collect(),
        None => map_entries(value, |key, value| Ok((key.into(), String::canonical(value)?)))?,
    };
    match options.get("type").and_then(Value::as_str) {
        Some("") | None => Err(Problem::invalid("an entry has no `type`")),
        Some(_) => Ok(options),
    }
}

pub(super) fn entry<const N: usize>(options: [(&str, &str); N]) -> Value {
    Value::object(options.map(|(key, value)| (key.into(), Value::verbatim(value))).into())
}

fn with_option(entry: &Value, key: &str, value: &str) -> Value {
    let mut options = entry.entries().cloned().unwrap_or_default();
    options.insert(key.into(), value.into());
    Value::object(options)
}

/// An empty string in a list stands for no entry, so that a conditional can leave one out.
pub(super) fn unless_empty<T: Field>(value: &Value) -> Parsed<Vec<Value>> {
    if value.as_str() == Some("") { Ok(Vec::new()) } else { Ok(vec![T::canonical(value)?]) }
}

/// The type of a canonical entry, and its other options.
fn read_options(value: &Value) -> Parsed<(String, BTreeMap<String, String>)> {
    let mut options = BTreeMap::<String, String>::read(value)?;
    Ok((options.remove("type").unwrap_or_default(), options))
}

impl Field for Output {
    const REPEATS: Repeats = Repeats::Swap;

    fn canonical(value: &Value) -> Parsed {
        match value.as_str() {
            Some("-") => Ok(entry([("type", "tar"), ("dest", "-")])),
            Some(path) if !path.starts_with("type=") && csv_fields(path)? == [path] => {
                Ok(entry([("type", "local"), ("dest", path)]))
            }
            _ => {
                let mut options = options(value, |key| key.trim().to_lowercase())?;
                options.retain(|key, value| &**key != "dest" || value.as_str() != Some(""));
                Ok(Value::object(options))
            }
        }
    }

    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        unless_empty::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        let (kind, mut attributes) = read_options(value)?;
        Ok(Self { kind, dest: attributes.remove("dest"), attributes })
    }
}

impl Output {
    /// Whether it writes a folder or else one file, if it writes to this machine at all.
    fn writes_folder(&self) -> Option<bool> {
        match self.kind.as_str() {
            "local" => Some(true),
            "tar" => Some(false),
            "oci" | "docker" => Some(
                self.attributes.get("tar").is_some_and(|tar| matches!(parse_bool(tar), Ok(false))),
            ),
            _ => None,
        }
    }

    /// The file or folder that it writes.
    pub fn path(&self) -> Option<&Path> {
        self.writes_folder().and(self.dest.as_deref()).filter(|dest| *dest != "-").map(Path::new)
    }

    /// Sends an archive that has no `dest` to standard output.
    pub(super) fn with_default_dest(entry: &Value) -> Parsed {
        let output = Self::read(entry)?;
        let to_stdout = output.dest.is_none()
            && output.writes_folder() == Some(false)
            && output.kind != "docker";
        Ok(if to_stdout { with_option(entry, "dest", "-") } else { entry.clone() })
    }

    pub(super) fn check(&self, working_dir: &Path) -> Parsed<()> {
        let Some(folder) = self.writes_folder() else { return Ok(()) };
        let found = self.path().and_then(|path| working_dir.join(path).metadata().ok());
        let (kind, dest) = (&self.kind, self.dest.as_deref().unwrap_or_default());
        Err(Problem::invalid(match found.map(|found| found.is_dir()) {
            _ if folder && self.path().is_none() => {
                format!("a `{kind}` output needs a folder as its `dest`")
            }
            Some(false) if folder => {
                format!("`{dest}` is a file, but a `{kind}` output writes a folder")
            }
            Some(true) if !folder => {
                format!("`{dest}` is a folder, but a `{kind}` output writes a file")
            }
            _ => return Ok(()),
        }))
    }
}

/// The outputs of a target that is built only for other steps.
pub fn cache_only() -> Value {
    Value::tuple(vec![entry([("type", "cacheonly")])])
}

/// Turns pushing on or off. An output is added only where all others just load the image.
pub fn push_output(outputs: &[Value], push: bool) -> Vec<Value> {
    let is = |output: &Value, kind: &str| text_at(output, "type") == Some(kind);
    let switched = |output: &Value| {
        if is(output, "image") {
            with_option(output, "push", &push.to_string())
        } else {
            output.clone()
        }
    };
    let mut outputs: Vec<Value> = outputs.iter().map(switched).collect();
    if push && outputs.iter().all(|output| is(output, "docker")) {
        outputs.push(entry([("type", "image"), ("push", "true")]));
    }
    while !push && let Some(index) = outputs.iter().position(|output| is(output, "registry")) {
        outputs.swap_remove(index);
    }
    outputs
}

/// Adds an output that loads the image, unless there is one or the target yields only files.
pub fn load_output(outputs: &[Value]) -> Vec<Value> {
    let leaves_room = |output: &Value| match text_at(output, "type") {
        Some("docker") => text_at(output, "dest").is_some(),
        kind => matches!(kind, Some("image" | "registry" | "oci")),
    };
    outputs
        .iter()
        .cloned()
        .chain(outputs.iter().all(leaves_room).then(|| entry([("type", "docker")])))
        .collect()
}

impl Field for Cache {
    const REPEATS: Repeats = Repeats::Swap;

    fn canonical(value: &Value) -> Parsed {
        options(value, str::to_lowercase).map(Value::object)
    }

    /// Text without any `=` is a list of references in a registry.
    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        let Some(references) =
            value.as_str().filter(|text| !text.is_empty() && !text.contains('='))
        else {
            return unless_empty::<Self>(value);
        };
        let in_registry = |reference: &String| match reference.as_str() {
            "" => Err(Problem::invalid(format!("`{references}` has an empty reference"))),
            reference => Ok(entry([("type", "registry"), ("ref", reference)])),
        };
        csv_fields(references)?.iter().map(in_registry).collect()
    }

    fn read(value: &Value) -> Parsed<Self> {
        read_options(value).map(|(kind, attributes)| Self { kind, attributes })
    }
}

impl Cache {
    /// The folder under `key`, if the cache is on this machine.
    pub fn local(&self, key: &str) -> Option<&Path> {
        self.attributes.get(key).filter(|_| self.kind == "local").map(Path::new)
    }
}

impl Field for Attest {
    const REPEATS: Repeats = Repeats::ReplaceBy("type");

    fn canonical(value: &Value) -> Parsed {
        let spell = |key: &str| {
            let plain = key.trim().to_lowercase();
            if matches!(plain.as_str(), "type" | "disabled") { plain } else { key.to_owned() }
        };
        let mut options = options(value, spell)?;
        if let Some(disabled) = options.remove("disabled")
            && parse_bool(&disabled.to_text()?)?
        {
            options.insert("disabled".into(), true.into());
        }
        Ok(Value::object(options))
    }

    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        unless_empty::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        let (kind, mut attributes) = read_options(value)?;
        Ok(Self { kind, disabled: attributes.remove("disabled").is_some(), attributes })
    }
}

/// The entry of `attest` that the value of `--sbom` or `--provenance` stands for.
pub fn attest_option(kind: &str, option: &str) -> Option<String> {
    match parse_bool(option) {
        Ok(enabled) => Some(format!("type={kind},disabled={}", !enabled)),
        Err(_) => (!option.is_empty()).then(|| format!("type={kind},{option}")),
    }
}
