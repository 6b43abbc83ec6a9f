//! `imagetools create`: one index from several images, and copying it to its tags.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;

use crate::digest::Digest;
use crate::error::Problem;
use crate::registry::media_type::{DOCKER_LIST, OCI_INDEX};
use crate::registry::{Blob, Client, Descriptor, Document, Manifest, Platform, Reference};

const COPIES_AT_ONCE: usize = 4;
const DEEPEST_INDEX: usize = 8;

pub struct Request {
    pub sources: Vec<Source>,
    pub tags: Vec<Reference>,
    pub annotations: Vec<Annotation>,
    pub platforms: Vec<Platform>,
    pub prefer_index: bool,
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
    on_index: bool,
    platform: Option<Platform>,
    key: String,
    value: String,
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
            let (on_index, key, value) = (level == "index", key.to_owned(), value.to_owned());
            (on_index || level == "manifest-descriptor").then_some(Self {
                on_index,
                platform,
                key,
                value,
            })
        };
        levels.split(',').map(annotation).collect::<Option<_>>().ok_or_else(invalid)
    }
}

/// The new manifest, and where each of its parts is to be found.
pub struct Combination {
    pub document: Document,
    parts: Vec<Reference>,
}

impl Combination {
    pub async fn of(client: &Client, request: &Request) -> Result<Self> {
        let sources = request.sources.iter().map(|source| fetch(client, request, source));
        let sources = try_join_all(sources).await?;
        let mut entries = entries(&sources);
        let offered = entries.len();
        keep_platforms(&mut entries, &request.platforms)?;
        let parts = entries.values().map(|(from, entry)| from.with_digest(entry.digest)).collect();
        let mut entries: Vec<_> = entries.into_values().map(|(_, entry)| entry).collect();

        let document = match &sources[..] {
            [(_, only)]
                if request.annotations.is_empty()
                    && (only.descriptor.is_index() || !request.prefer_index) =>
            {
                match entries.len() == offered {
                    true => only.clone(),
                    false => {
                        Document::of(Manifest { manifests: Some(entries), ..only.manifest.clone() })
                    }
                }
            }
            _ => {
                let annotations = annotate(&mut entries, &request.annotations);
                // Docker's format has no annotations, so asking for one asks for OCI's.
                let is_dockers = request.annotations.is_empty()
                    && entries.iter().all(|e| e.media_type.starts_with("application/vnd.docker."));
                Document::of(Manifest {
                    schema_version: 2,
                    media_type: if is_dockers { DOCKER_LIST } else { OCI_INDEX }.to_owned(),
                    manifests: Some(entries),
                    annotations,
                    ..Manifest::default()
                })
            }
        };
        Ok(Self { document, parts })
    }

    /// Copies the parts to every repository, and only then moves any tag.
    pub async fn push(&self, client: &Client, tags: &[Reference]) -> Result<()> {
        let mut filled = HashSet::new();
        for tag in tags.iter().filter(|tag| filled.insert(tag.name())) {
            let missing = self.parts.iter().filter(|part| part.name() != tag.name());
            try_join_all(missing.map(|part| copy(client, part, tag, 0))).await?;
        }
        try_join_all(tags.iter().map(|tag| client.put_manifest(tag, &self.document))).await?;
        Ok(())
    }
}

/// A source's manifest, whose descriptor has its platform unless it is an index.
async fn fetch(
    client: &Client,
    request: &Request,
    source: &Source,
) -> Result<(Reference, Document)> {
    let reference = match source {
        Source::Image(reference) => reference.clone(),
        Source::Descriptor(given) => only_repository(request)?.with_digest(given.digest),
    };
    let mut document = client.manifest(&reference).await?;
    let descriptor = &mut document.descriptor;
    if let Source::Descriptor(given) = source {
        if given.size != 0 && given.size != descriptor.size {
            let message = format!("{reference} has {} bytes, not {}", descriptor.size, given.size);
            return Err(Problem::invalid(message).into());
        }
        descriptor.annotations = given.annotations.clone();
        descriptor.platform = given.platform.clone();
    }
    if let Some(config) = &document.manifest.config {
        let platform = descriptor.platform.get_or_insert_default();
        if platform.os.is_empty() || platform.architecture.is_empty() {
            let own: Platform =
                serde_json::from_slice(&client.read_blob(&reference, config).await?)?;
            *platform = own.normalized();
        }
    }
    Ok((reference, document))
}

fn only_repository(request: &Request) -> Result<&Reference, Problem> {
    let images = request.sources.iter().filter_map(|source| match source {
        Source::Image(reference) => Some(reference),
        Source::Descriptor(_) => None,
    });
    let mut named = request.tags.iter().chain(images);
    named.next().filter(|first| named.all(|other| other.name() == first.name())).ok_or_else(|| {
        Problem::invalid("a source that is only a digest needs exactly one repository to be named")
            .hint("write it as `REPOSITORY@sha256:...`")
    })
}

type Entries<'a> = IndexMap<Digest, (&'a Reference, Descriptor)>;

fn entries(sources: &[(Reference, Document)]) -> Entries<'_> {
    let mut entries = Entries::new();
    for (reference, Document { descriptor, manifest, .. }) in sources {
        let own = std::slice::from_ref(descriptor);
        for offered in if descriptor.is_index() { manifest.children() } else { own } {
            let (_, entry) = entries.entry(offered.digest).or_insert((reference, offered.clone()));
            entry.platform = offered.platform.clone().or(entry.platform.take());
            entry.annotations.extend(offered.annotations.clone());
        }
    }
    entries
}

/// Keeps the images for `wanted`, if any is, with their attestations.
fn keep_platforms(entries: &mut Entries<'_>, wanted: &[Platform]) -> Result<(), Problem> {
    if wanted.is_empty() {
        return Ok(());
    }
    let fits = |entry: &Descriptor| {
        entry.platform.as_ref().is_none_or(|own| wanted.iter().any(|one| own.same_as(one)))
    };
    let kept: HashSet<_> =
        entries.values().filter(|(_, e)| fits(e)).map(|(_, e)| e.digest).collect();
    entries.retain(|_, (_, entry)| kept.contains(&entry.attests().unwrap_or(entry.digest)));
    if entries.is_empty() {
        Err(Problem::failed("no source is for any of those platforms"))
    } else {
        Ok(())
    }
}

/// Annotates the entries, and returns the annotations of the index itself.
fn annotate(entries: &mut [Descriptor], annotations: &[Annotation]) -> BTreeMap<String, String> {
    let mut own = BTreeMap::new();
    for Annotation { on_index, platform, key, value } in annotations {
        if *on_index {
            own.insert(key.clone(), value.clone());
            continue;
        }
        let fits = |entry: &&mut Descriptor| {
            let own = entry.platform.as_ref();
            platform.as_ref().is_none_or(|wanted| own.is_some_and(|own| own.same_as(wanted)))
        };
        for entry in entries.iter_mut().filter(fits) {
            entry.annotations.insert(key.clone(), value.clone());
        }
    }
    own
}

/// Copies the manifest `from`, and all that it refers to, into the repository of `to`.
async fn copy(client: &Client, from: &Reference, to: &Reference, depth: usize) -> Result<()> {
    if depth > DEEPEST_INDEX {
        return Err(Problem::failed(format!("{from} is over {DEEPEST_INDEX} indexes deep")).into());
    }
    let document = client.manifest(from).await?;
    for child in document.manifest.children() {
        Box::pin(copy(client, &from.with_digest(child.digest), to, depth + 1)).await?;
    }
    // A layer with `urls` is not kept in registries.
    let blobs = stream::iter(document.manifest.blobs().filter(|blob| blob.urls.is_empty()));
    let copies = blobs.map(|blob| client.upload(to, blob, Blob::Repository(from)));
    copies.buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
    client.put_manifest(&to.with_digest(document.descriptor.digest), &document).await
}
