//! An image as a job sees it, which is the same on every host.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::registry::Platform;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The name by which it was asked for.
    pub name: String,
    /// A name that cannot move to other content, on the host that found it.
    pub pinned: String,
    /// Which of the platforms behind `pinned` it is, with its variant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<String>,
    pub content: ImageContent,
}

impl Image {
    /// What to ask a host for, to get this very image.
    pub fn platform(&self) -> &str {
        self.platform.as_deref().unwrap_or(&self.content.platform)
    }
}

/// All of an image that a job can observe. Labels, history and attestations are not part of it,
/// and it reads the same from either image store and from a registry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageContent {
    /// The system and architecture, without a variant.
    pub platform: String,
    /// The digests of the uncompressed layers.
    pub layers: Vec<String>,
    pub env: Vec<String>,
    pub user: String,
}

impl ImageContent {
    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }
}

/// Whether `name` is an id, or under `localhost/`, so that no registry is to be asked for it.
pub fn is_local_name(name: &str) -> bool {
    name.starts_with("sha256:") || name.starts_with("localhost/")
}

/// Whether two platforms have the same system and architecture, however they are spelt.
pub fn same_platform(one: &str, other: &str) -> bool {
    let essence = |text| Platform::parse(text).map(|it| (it.os, it.architecture));
    one == other || essence(one).is_some_and(|one| Some(one) == essence(other))
}
