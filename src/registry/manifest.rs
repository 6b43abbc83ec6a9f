//! Manifests, indexes and descriptors. Fields are in the order in which Docker's tools write them,
//! so that the same content gets the same digest.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::Platform;
use crate::digest::Digest;

pub mod media_type {
    pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
    pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
    pub const DOCKER_LIST: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
    pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    #[serde(serialize_with = "with_algorithm")]
    pub digest: Digest,
    #[serde(default)]
    pub size: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self {
            media_type: media_type.to_owned(),
            digest,
            size,
            urls: Vec::new(),
            annotations: BTreeMap::new(),
            data: None,
            platform: None,
            artifact_type: None,
        }
    }

    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self::new(media_type, Digest::of(bytes), bytes.len() as u64)
    }

    pub fn is_index(&self) -> bool {
        matches!(self.media_type.as_str(), media_type::OCI_INDEX | media_type::DOCKER_LIST)
    }

    /// The digest of the image that this one attests, if it is an attestation.
    pub fn attests(&self) -> Option<Digest> {
        self.annotations.get("vnd.docker.reference.digest")?.parse().ok()
    }
}

fn with_algorithm<S: Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&digest.oci())
}

/// An image's manifest, which has `config` and `layers`, or an index, which has `manifests`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub schema_version: u32,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<Descriptor>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<Descriptor>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Descriptor>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Manifest {
    pub fn children(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(self.layers.iter().flatten())
    }
}

/// A manifest together with its exact bytes, which its digest names.
#[derive(Clone)]
pub struct Document {
    pub descriptor: Descriptor,
    pub manifest: Manifest,
    pub bytes: Bytes,
}

impl Document {
    pub fn parse(bytes: Bytes) -> serde_json::Result<Self> {
        let manifest: Manifest = serde_json::from_slice(&bytes)?;
        let media_type = match manifest.media_type.as_str() {
            "" if manifest.manifests.is_some() => media_type::OCI_INDEX,
            "" => media_type::OCI_MANIFEST,
            stated => stated,
        };
        Ok(Self { descriptor: Descriptor::of(media_type, &bytes), manifest, bytes })
    }

    pub fn of(manifest: Manifest) -> Self {
        let bytes = Bytes::from(indented_json(&manifest));
        Self { descriptor: Descriptor::of(&manifest.media_type, &bytes), manifest, bytes }
    }

    /// What it lists if it is an index, and else itself alone.
    pub fn entries(&self) -> &[Descriptor] {
        if self.descriptor.is_index() {
            self.manifest.children()
        } else {
            std::slice::from_ref(&self.descriptor)
        }
    }
}

/// JSON to the byte as Go indents it, which escapes what is special in HTML.
pub fn indented_json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("its keys are strings");
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(text, escape)
}
