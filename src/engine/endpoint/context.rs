//! Docker contexts, as the Docker CLI stores them.

use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use super::Tls;
use crate::digest::Digest;
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::DockerConfig;

/// The context that stands for `DOCKER_HOST` or the local socket.
pub const DEFAULT: &str = "default";

#[derive(Deserialize)]
struct Meta {
    #[serde(rename = "Name", default)]
    name: String,
    #[serde(rename = "Endpoints")]
    endpoints: Endpoints,
}

#[derive(Deserialize)]
struct Endpoints {
    docker: StoredContext,
}

#[derive(Deserialize)]
pub struct StoredContext {
    #[serde(skip)]
    name: String,
    #[serde(rename = "Host")]
    pub address: String,
    #[serde(rename = "SkipTLSVerify", default)]
    skip_verify: bool,
}

/// The name of the context that Docker would use.
pub fn current(environment: &Environment) -> Result<String> {
    if environment.non_empty("DOCKER_HOST").is_some() {
        return Ok(DEFAULT.to_owned());
    }
    let name = match environment.non_empty("DOCKER_CONTEXT") {
        Some(name) => name.to_owned(),
        None => DockerConfig::load(environment)?.current_context,
    };
    Ok(if name.is_empty() { DEFAULT.to_owned() } else { name })
}

pub fn names(environment: &Environment) -> Vec<String> {
    let folder = environment.docker_config_dir().map(|top| top.join("contexts/meta"));
    let entries = folder.into_iter().flat_map(fs_err::read_dir).flatten().flatten();
    let files = entries.flat_map(|entry| fs_err::read(entry.path().join("meta.json")));
    let metas = files.flat_map(|bytes| serde_json::from_slice::<Meta>(&bytes));
    let mut names: Vec<_> = metas.map(|meta| meta.name).collect();
    names.sort();
    names.insert(0, DEFAULT.to_owned());
    names
}

pub fn exists(name: &str, environment: &Environment) -> bool {
    name == DEFAULT || meta_file(name, environment).is_some()
}

pub fn load(name: &str, environment: &Environment) -> Result<StoredContext> {
    let path = meta_file(name, environment).ok_or_else(|| {
        Problem::invalid(format!("there is no Docker context named `{name}`"))
            .hint("check DOCKER_CONTEXT, and `currentContext` in Docker's config.json")
    })?;
    let meta: Meta = serde_json::from_slice(&fs_err::read(&path)?).map_err(|error| {
        Problem::invalid(format!("cannot read the Docker context `{name}`: {error}"))
            .hint(format!("create it again, or mend `{}`", path.display()))
    })?;
    Ok(StoredContext { name: name.to_owned(), ..meta.endpoints.docker })
}

impl StoredContext {
    pub fn tls(&self, environment: &Environment) -> Result<Option<Tls>> {
        let folder = folder("tls", &self.name, environment).unwrap_or_default().join("docker");
        let wanted = self.skip_verify || folder.exists();
        wanted.then(|| Tls::from_folder(&folder, !self.skip_verify)).transpose()
    }
}

fn meta_file(name: &str, environment: &Environment) -> Option<PathBuf> {
    Some(folder("meta", name, environment)?.join("meta.json")).filter(|path| path.exists())
}

fn folder(part: &str, name: &str, environment: &Environment) -> Option<PathBuf> {
    Some(environment.docker_config_dir()?.join(format!("contexts/{part}/{}", Digest::of(name))))
}
