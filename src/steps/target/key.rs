//! What is known of a target before it is built. What the build reads is in its record.

use anyhow::Result;

use super::Planned;
use crate::bakefile::Target;
use crate::buildx::{Context, ResolvedTarget};
use crate::digest::Digest;
use crate::files::Folder;
use crate::steps::step::Step;
use crate::store::KeyParts;

const LOCAL_METHOD: &str = "target 1";
const SHARED_METHOD: &str = "shared target 1";
const SWITCHES: [&str; 4] = [
    "BUILDX_NO_DEFAULT_ATTESTATIONS",
    "BUILDX_NO_DEFAULT_LOAD",
    "BUILDX_NO_DEFAULT_OCI_ARTIFACT",
    "BUILDX_GIT_INFO",
];

/// For this project on this builder.
pub fn local(step: &Step, Planned { resolved, uses }: &Planned) -> Result<KeyParts> {
    let (inputs, builders, environment) =
        (&resolved.inputs, &resolved.builders, step.environment());
    let mut key_parts = common(LOCAL_METHOD, resolved, &resolved.target)?;
    let project = environment.working_dir().as_os_str().as_encoded_bytes();
    key_parts.add("the project", &(project, &resolved.name));
    let nodes = Vec::from_iter(builders.clients.iter().map(|client| &client.node().address));
    key_parts.add("the builder", &(&builders.name, nodes, builders.engine.address()));
    key_parts.add("what jobs need of it", &(uses.image, uses.files));
    let switches = SWITCHES.map(|name| environment.get(name));
    key_parts.add("the environment", &(switches, &resolved.git_labels));
    for (label, &digest) in &inputs.ignore_files {
        key_parts.add_digest(format!("`{label}`"), digest);
    }
    let named = inputs.named.iter().map(|(key, context)| (format!("the context `{key}`"), context));
    for (label, context) in named.chain([("the context".into(), &inputs.context)]) {
        match context {
            Context::Folder(folder) => key_parts.add_digest(label, folder.identity()),
            Context::Layout(_, digest) => key_parts.add_digest(label, *digest),
            Context::Parent(parent) => key_parts.add(label, &parent.identity),
            Context::Remote(_) | Context::Image(_) => {}
        }
    }
    Ok(key_parts)
}

/// For any machine: without paths, addresses, or caches, which differ by branch.
pub async fn shared(resolved: &ResolvedTarget) -> Result<KeyParts> {
    let bare =
        Target { cache_from: Vec::new(), cache_to: Vec::new(), ..Target::clone(&resolved.target) };
    let mut key_parts = common(SHARED_METHOD, resolved, &bare)?;
    if bare.platforms.is_empty() {
        key_parts.add("the platform", &resolved.builders.clients[0].platforms().await?.first());
    }
    key_parts.add("the environment", &resolved.git_labels);
    key_parts.add("the ignore files", &resolved.inputs.ignore_files);
    let made = resolved.inputs.contexts().map(|context| match context {
        Context::Folder(Folder::Made { identity, .. }) | Context::Layout(_, identity) => {
            Some(*identity)
        }
        Context::Parent(parent) => parent.identity,
        Context::Folder(Folder::Disk(_)) | Context::Remote(_) | Context::Image(_) => None,
    });
    key_parts.add("the contexts", &Vec::from_iter(made));
    Ok(key_parts)
}

fn common(method: &str, resolved: &ResolvedTarget, attributes: &Target) -> Result<KeyParts> {
    let (mut key_parts, inputs) = (KeyParts::new(method), &resolved.inputs);
    key_parts.add_attributes(attributes)?;
    key_parts.add_digest("the Dockerfile", Digest::of(&inputs.dockerfile.text));
    if !inputs.withheld.is_empty() {
        key_parts.add("the list of secrets in its contexts", &inputs.withheld);
    }
    Ok(key_parts)
}
