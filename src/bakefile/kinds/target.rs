//! `target`: an image or files built from a Dockerfile, with buildx's attributes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{
    Annotation, Attest, Bytes, Cache, Call, Location, NamedContext, Output, Platform, Policy,
    Resources, Secret, Ssh, Ulimit,
};
use crate::bakefile::schema::schema;

schema! {
    pub struct Target {
        "annotations" => annotations: Vec<Annotation>,
        "attest" => attest: Vec<Attest>,
        "context" => context: Location,
        "contexts" => contexts: BTreeMap<String, NamedContext>,
        /// Relative to the context, unless it is absolute or a URL.
        "dockerfile" => dockerfile: String,
        "dockerfile-inline" => dockerfile_inline: Option<String>,
        "args" => args: BTreeMap<String, String>,
        "labels" => labels: BTreeMap<String, String>,
        "tags" => tags: Vec<String>,
        "cache-from" => cache_from: Vec<Cache>,
        "cache-to" => cache_to: Vec<Cache>,
        /// The stage of the Dockerfile.
        "target" => stage: Option<String>,
        "secret" => secrets: Vec<Secret>,
        "ssh" => ssh: Vec<Ssh>,
        "platforms" => platforms: Vec<Platform>,
        /// `cacheonly` for a target that is there only because another step refers to it.
        "output" => outputs: Vec<Output>,
        "pull" => pull: bool,
        "no-cache" => no_cache: bool,
        "network" => network: Option<String>,
        "no-cache-filter" => no_cache_filter: Vec<String>,
        "shm-size" => shm_size: Option<Bytes>,
        "ulimits" => ulimits: Vec<Ulimit>,
        "resources" => resources: Resources,
        /// What to ask of the frontend instead of a build.
        "call" => call: Option<Call>,
        /// With those of the targets in `contexts`.
        "entitlements" => entitlements: Vec<String>,
        "extra-hosts" => extra_hosts: BTreeMap<String, String>,
        "policy" => policy: Vec<Policy>,
    }
}

impl Target {
    /// The Dockerfile's path, if it is a file on this machine.
    pub fn local_dockerfile(&self) -> Option<PathBuf> {
        let dockerfile = Path::new(&self.dockerfile);
        if self.dockerfile_inline.is_some() || crate::bakefile::is_remote(&self.dockerfile) {
            return None;
        }
        match &self.context {
            Location::Local(context) => Some(context.join(dockerfile)),
            Location::Remote(_) => dockerfile.is_absolute().then(|| dockerfile.to_owned()),
        }
    }
}
