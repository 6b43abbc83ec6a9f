//! What `imagetools create` is asked for: its sources, tags and annotations.

use crate::digest::Digest;
use crate::error::Problem;
use crate::registry::{Descriptor, Platform, Reference};

pub struct Request {
    pub sources: Vec<Source>,
    pub tags: Vec<Reference>,
    pub annotations: Vec<Annotation>,
    pub platforms: Vec<Platform>,
    pub prefer_index: bool,
}

impl Request {
    /// The repository in which to look for a source that names none.
    pub(super) fn only_repository(&self) -> Result<&Reference, Problem> {
        let images = self.sources.iter().filter_map(|source| match source {
            Source::Image(reference) => Some(reference),
            Source::Descriptor(_) => None,
        });
        let mut named = self.tags.iter().chain(images);
        named.next().filter(|first| named.all(|other| other.name() == first.name())).ok_or_else(
            || {
                Problem::invalid(
                    "a source that is only a digest needs exactly one repository to be named",
                )
                .hint("write it as `REPOSITORY@sha256:...`")
            },
        )
    }
}

pub enum Source {
    Image(Reference),
    /// A manifest in the one repository that the tags and other sources name.
    Descriptor(Box<Descriptor>),
}

impl Source {
    /// Reads a reference, a digest, or a descriptor in JSON.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let descriptor = if text.starts_with('{') {
            serde_json::from_str(text).map_err(|error| error.to_string())
        } else if text.starts_with("sha256:") {
            let digest = text.parse::<Digest>().map_err(|error| error.to_string());
            digest.map(|digest| Descriptor::new("", digest, 0))
        } else {
            return text.parse().map(Self::Image);
        };
        descriptor.map(|descriptor| Self::Descriptor(Box::new(descriptor))).map_err(|cause| {
            Problem::invalid(format!("cannot read a source: {cause}"))
                .hint("give a reference, a digest, or a descriptor in JSON")
        })
    }
}

pub struct Annotation {
    /// Whether it is for the index itself, and not for its entries.
    pub(super) on_index: bool,
    pub(super) platform: Option<Platform>,
    pub(super) key: String,
    pub(super) value: String,
}

impl Annotation {
    /// Reads `LEVEL[,LEVEL]:KEY=VALUE`.
    pub fn parse(text: &str) -> Result<Vec<Self>, Problem> {
        let invalid = || {
            Problem::invalid(format!("cannot add the annotation `{text}`")).hint(
                "write `index:KEY=VALUE` or `manifest-descriptor[PLATFORM]:KEY=VALUE`, \
                 as the manifests themselves are not changed",
            )
        };
        let (name, value) = text.split_once('=').ok_or_else(invalid)?;
        let (levels, key) = name.split_once(':').ok_or_else(invalid)?;
        let annotation = |level: &str| {
            let (level, platform) = match level.strip_suffix(']').and_then(|l| l.split_once('[')) {
                Some((level, platform)) => (level, Some(Platform::parse(platform)?)),
                None => (level, None),
            };
            let on_index = match level {
                "index" => true,
                "manifest-descriptor" => false,
                _ => return None,
            };
            Some(Self { on_index, platform, key: key.into(), value: value.into() })
        };
        levels.split(',').map(annotation).collect::<Option<_>>().ok_or_else(invalid)
    }
}
