//! `job`: a script run in a container, and the files that it leaves.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::{Artifact, Bytes, Platform, Secret};
use crate::bakefile::schema::schema;

schema! {
    pub struct Job {
        /// Exactly one of `image` and `container` is set: see [`Job::runs_in`].
        "image" => image: Option<Image>,
        "container" => container: Option<String>,
        "context" => context: PathBuf,
        /// Patterns in `.dockerignore` syntax. Unset is everything, and empty is nothing.
        "inputs" => inputs: Option<Vec<String>>,
        /// A clean relative folder (`.` for the working folder), and the name placed there.
        "needs" => needs: BTreeMap<String, String>,
        "run" => run: String,
        "shell" => shell: Vec<String>,
        /// Unset is `/src`, or in a `container` a fresh folder.
        "workdir" => workdir: Option<String>,
        "env" => env: BTreeMap<String, String>,
        "secret" => secrets: Vec<Secret>,
        "user" => user: Option<String>,
        "platform" => platform: Option<Platform>,
        "network" => network: Option<String>,
        "artifacts" => artifacts: Vec<Artifact>,
        "variant" => variant: JobVariant,
        "caches" => caches: Vec<CacheMount>,
        "mounts" => mounts: Vec<Mount>,
        "devices" => devices: Vec<Device>,
        "fingerprint" => fingerprint: Option<String>,
        "cpus" => cpus: Option<f64>,
        "memory" => memory: Option<Bytes>,
        "disk" => disk: Option<Bytes>,
        "timeout" => timeout: Option<Duration>,
        "retries" => retries: u32,
        /// `out/NAME` unless it is set.
        "dest" => dest: PathBuf,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Image {
    Reference(String),
    /// The name of one target.
    Target(String),
}

#[derive(Clone, Copy, Debug)]
pub enum RunsIn<'a> {
    Image(&'a Image),
    Container(&'a str),
}

impl Job {
    pub fn runs_in(&self) -> RunsIn<'_> {
        match &self.image {
            Some(image) => RunsIn::Image(image),
            None => RunsIn::Container(self.container.as_deref().unwrap_or_default()),
        }
    }
}

/// What a job's artifacts are for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct JobVariant {
    pub torch: Option<String>,
    pub cxx11_abi: Option<bool>,
    pub gfx: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

impl JobVariant {
    /// Every key with its value. `gfx` comes once for each target id.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let torch = self.torch.iter().map(|torch| ("torch", torch.as_str()));
        let abi = self.cxx11_abi.map(|abi| ("cxx11-abi", if abi { "true" } else { "false" }));
        let gfx = self.gfx.iter().map(|gfx| ("gfx", gfx.as_str()));
        let labels = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        torch.chain(abi).chain(gfx).chain(labels)
    }
}

/// A folder of the container that persists between runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CacheMount {
    pub path: String,
    /// Jobs that give the same id share the folder.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mount {
    /// Relative to the working directory, or absolute.
    pub from: PathBuf,
    pub to: String,
    pub writable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    /// `/dev/kfd`, or `HOST:CONTAINER:PERMISSIONS` as for `docker run --device`.
    Node { host: String, container: String, permissions: String },
    /// A Container Device Interface name, such as `amd.com/gpu=all`.
    Cdi(String),
}
