//! `imagetools create`: one index from several images, and copying it to its tags.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;

use super::{Annotation, Request, Source};
use crate::digest::Digest;
use crate::error::Problem;
use crate::registry::media_type::{DOCKER_LIST, OCI_INDEX};
use crate::registry::{Blob, Client, Descriptor, Document, Manifest, Platform, Reference};

const COPIES_AT_ONCE: usize = 4;
const DEEPEST_INDEX: usize = 8;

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
        let entries: Vec<_> = entries.into_values().map(|(_, entry)| entry).collect();

        let needs_no_index = |only: &Document| {
            request.annotations.is_empty() && (only.descriptor.is_index() || !request.prefer_index)
        };
        let document = match &sources[..] {
            // Its exact bytes, and so its digest.
            [(_, only)] if needs_no_index(only) && entries.len() == offered => only.clone(),
            [(_, only)] if needs_no_index(only) => {
                Document::of(Manifest { manifests: Some(entries), ..only.manifest.clone() })
            }
            _ => new_index(entries, &request.annotations),
        };
        Ok(Self { document, parts })
    }

    /// Copies the parts to every repository, and only then moves any tag.
    pub async fn push(&self, client: &Client, tags: &[Reference]) -> Result<()> {
        let mut repositories = HashSet::new();
        for tag in tags.iter().filter(|tag| repositories.insert(tag.name())) {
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
        Source::Descriptor(given) => request.only_repository()?.with_digest(given.digest),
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

/// The images to list, each once and with the source that it came from.
type Entries<'a> = IndexMap<Digest, (&'a Reference, Descriptor)>;

fn entries(sources: &[(Reference, Document)]) -> Entries<'_> {
    let mut entries = Entries::new();
    for (reference, document) in sources {
        for offered in document.entries() {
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
        return Err(Problem::failed("no source is for any of those platforms"));
    }
    Ok(())
}

fn new_index(mut entries: Vec<Descriptor>, annotations: &[Annotation]) -> Document {
    // Docker's format has no annotations, so asking for one asks for OCI's.
    let is_dockers = annotations.is_empty()
        && entries.iter().all(|entry| entry.media_type.starts_with("application/vnd.docker."));
    Document::of(Manifest {
        schema_version: 2,
        media_type: if is_dockers { DOCKER_LIST } else { OCI_INDEX }.to_owned(),
        annotations: annotate(&mut entries, annotations),
        manifests: Some(entries),
        ..Manifest::default()
    })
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
