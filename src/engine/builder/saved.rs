//! Saved builders. They are kept in buildx's folder and format, so that each tool sees the other's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::atomic::{self, Draft};
use crate::digest::Digest;
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::Platform;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SavedBuilder {
    pub name: String,
    pub driver: String,
    #[serde(deserialize_with = "or_empty")]
    pub nodes: Vec<SavedNode>,
    dynamic: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SavedNode {
    pub name: String,
    pub endpoint: String,
    #[serde(deserialize_with = "or_empty")]
    pub platforms: Vec<Platform>,
    #[serde(rename = "DriverOpts", deserialize_with = "or_empty")]
    pub options: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_empty")]
    pub flags: Vec<String>,
    /// The daemon's configuration files, in base64.
    #[serde(deserialize_with = "or_empty")]
    pub files: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct InUse {
    key: String,
    name: String,
    global: bool,
}

/// What a build was made from. The Dockerfile is `-` if it is no file.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BuildSource {
    pub target: String,
    pub local_path: String,
    pub dockerfile_path: String,
}

/// Where the choice of a builder holds, beyond the present Docker context and until the next.
#[derive(Default)]
pub struct Scope {
    /// In every context.
    pub is_global: bool,
    /// Also after a builder was chosen in another.
    pub is_default: bool,
}

impl SavedBuilder {
    pub fn new(name: &str, driver: &str, nodes: Vec<SavedNode>) -> Self {
        Self { name: name.into(), driver: driver.into(), nodes, dynamic: false }
    }

    /// A name as it is stored. It becomes the name of a file and of a container.
    pub fn checked_name(name: &str) -> Result<String, Problem> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_plain) {
            return Ok(name.to_lowercase());
        }
        Err(Problem::invalid(format!("`{name}` cannot be the name of a builder or node"))
            .hint("start with a letter, and go on with letters, digits and `._-`"))
    }
}

pub struct SavedBuilders {
    folder: PathBuf,
}

impl SavedBuilders {
    pub fn new(environment: &Environment) -> Self {
        let named = environment.non_empty("BUILDX_CONFIG").map(PathBuf::from);
        let default = || environment.docker_config_dir().unwrap_or(".docker".into()).join("buildx");
        Self { folder: named.unwrap_or_else(default) }
    }

    /// Keeps other programs from changing the builders until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        fs_err::create_dir_all(&self.folder)?;
        let file = fs_err::File::create(self.folder.join(".lock"))?.into_file();
        file.lock()?;
        Ok(file)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs_err::read_dir(self.folder.join("instances")).into_iter().flatten();
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
        names.sort();
        names
    }

    pub fn find(&self, name: &str) -> Result<Option<SavedBuilder>> {
        match SavedBuilder::checked_name(name) {
            Ok(name) => self.read_json(&format!("instances/{name}")),
            Err(_) => Ok(None),
        }
    }

    pub fn missing(&self, name: &str) -> Problem {
        Problem::invalid(format!("there is no builder named `{name}`"))
            .hint("`vbake builder ls` lists them")
            .suggest(name, self.names().iter().map(String::as_str))
    }

    /// The builder that was chosen for `engine`, if one was.
    pub fn in_use(&self, engine: &Endpoint) -> Result<Option<SavedBuilder>> {
        let chosen: InUse = self.read_json("current")?.unwrap_or_default();
        if !chosen.name.is_empty() && (chosen.global || chosen.key == engine.handle()) {
            return self.find(&chosen.name);
        }
        self.read(&default_of(engine))?
            .map_or(Ok(None), |name| self.find(&String::from_utf8_lossy(&name)))
    }

    /// An empty `name` stands for the engine's own builder.
    pub fn choose(&self, name: &str, engine: &Endpoint, scope: Scope) -> Result<()> {
        let (key, global) = (engine.handle().into(), scope.is_global);
        self.write_json("current", &InUse { key, name: name.into(), global })?;
        let default = self.folder.join(default_of(engine));
        if scope.is_default {
            atomic::write(&default, name)?;
        } else if default.exists() {
            fs_err::remove_file(default)?;
        }
        Ok(())
    }

    pub fn save(&self, builder: &SavedBuilder) -> Result<()> {
        self.write_json(&format!("instances/{}", builder.name), builder)
    }

    /// `reference` is `BUILDER/NODE/ID`. A builder that is only an address has no records.
    pub fn record(&self, reference: &str, source: &BuildSource) -> Result<()> {
        if reference.contains("://") {
            return Ok(());
        }
        self.write_json(&format!("refs/{reference}"), source)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let name = SavedBuilder::checked_name(name)?;
        fs_err::remove_file(self.folder.join("instances").join(&name))?;
        // These may not be there.
        let _ = fs_err::remove_file(self.folder.join("activity").join(&name));
        let _ = fs_err::remove_dir_all(self.folder.join("refs").join(&name));
        match self.read_json::<InUse>("current")? {
            Some(chosen) if chosen.name == name => self.write_json("current", &InUse::default()),
            _ => Ok(()),
        }
    }

    /// The configuration that a new daemon gets unless it is given another.
    pub fn default_config(&self) -> Option<PathBuf> {
        Some(self.folder.join("buildkitd.default.toml")).filter(|path| path.exists())
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match fs_err::read(self.folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.read(name)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        Ok(parsed.map_err(|error| {
            Problem::invalid(format!("`{}` is damaged: {error}", self.folder.join(name).display()))
                .hint("delete it, and create the builder again")
        })?)
    }

    fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        // A builder's files can hold private keys.
        let mut draft = Draft::new(&self.folder.join(name), 0o600)?;
        draft.file().write_all(&serde_json::to_vec(value)?)?;
        draft.publish()
    }
}

fn default_of(engine: &Endpoint) -> String {
    format!("defaults/{}", &Digest::of(engine.handle()).to_string()[..20])
}

/// Go writes an empty list or map as `null`.
fn or_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
