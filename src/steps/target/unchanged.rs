//! `--skip-unchanged`: what a target read and made, and whether all of that still stands.
//!
//! The frontend's definition lists every folder, image and address that a build reads, as a
//! compiler's dependency file does, so no Dockerfile is parsed here. Any doubt means building.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::inputs::Context;
use super::part::Part;
use super::proof::Proof;
use super::publication::Publication;
use super::reads::Read;
use super::recipe::Recipe;
use super::{Builders, Wants, Work, images};
use crate::digest::Digest;
use crate::engine::buildkit::{Sessions, Solved, Source};
use crate::engine::host::Image;
use crate::files::{Folder, Tree};
use crate::plan::Intent;
use crate::registry::Reference;
use crate::steps::step::Step;
use crate::steps::{blocking, project_files};
use crate::store::{KeyParts, Stored};

const METHOD: &str = "target 1";
const SWITCHES: [&str; 4] = [
    "BUILDX_NO_DEFAULT_ATTESTATIONS",
    "BUILDX_NO_DEFAULT_LOAD",
    "BUILDX_NO_DEFAULT_OCI_ARTIFACT",
    "BUILDX_GIT_INFO",
];
pub const OFF: &str = "BuildKit decides what to redo";

/// What a build read, beyond what its [`key parts`] cover.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seen {
    pub reads: Vec<Read>,
    pub bases: Vec<Proof>,
}

/// A target's last build with one set of key parts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// Or why that cannot be known.
    pub seen: Result<Seen, String>,
    pub publication: Publication,
    pub image: Option<Image>,
    #[serde(skip)]
    pub files: Tree,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            seen: Err(OFF.into()),
            publication: Publication::default(),
            image: None,
            files: Tree::default(),
        }
    }
}

impl Seen {
    /// All that the parts of `recipe` saw.
    pub fn of(recipe: &Recipe) -> Result<Self, String> {
        let mut all = Self::default();
        for first in recipe.built() {
            let seen = first.seen.clone()?;
            all.reads.extend(seen.reads);
            all.bases.extend(seen.bases);
        }
        Ok(all)
    }

    /// Stands for all that went into the build, for the key of a target that builds on it.
    pub fn identity(&self, key: Digest) -> Digest {
        // Which folder held what matters only if there are several.
        if self.reads.iter().any(|read| read.folder != self.reads[0].folder) {
            let reads = self.reads.iter().map(|read| (read.folder.to_string_lossy(), read.content));
            return Digest::of_json(&(key, BTreeSet::from_iter(reads), &self.bases));
        }
        let reads = BTreeSet::from_iter(self.reads.iter().map(|read| read.content));
        Digest::of_json(&(key, reads, &self.bases))
    }
}

/// What is known of a target before it is built.
pub fn key_parts(
    step: &Step,
    recipe: &Recipe,
    builders: &Builders,
    wants: Wants,
) -> Result<KeyParts> {
    let (inputs, environment) = (&recipe.inputs, step.environment());
    let mut key_parts = KeyParts::new(METHOD);
    key_parts.add_attributes(&*recipe.target)?;
    key_parts.add(
        "the project",
        &(environment.working_dir().as_os_str().as_encoded_bytes(), &recipe.name),
    );
    let nodes = Vec::from_iter(builders.clients.iter().map(|client| &client.node().address));
    key_parts.add("the builder", &(&builders.name, nodes, builders.engine.address()));
    key_parts.add("what jobs need of it", &(wants.image, wants.files));
    key_parts
        .add("the environment", &(SWITCHES.map(|name| environment.get(name)), &recipe.ambient));
    key_parts.add_digest("the Dockerfile", Digest::of(&inputs.dockerfile.text));
    for (label, &digest) in &inputs.ignore_files {
        key_parts.add_digest(format!("`{label}`"), digest);
    }
    inputs.add_withheld(step, &mut key_parts);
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

/// Why the target must be built whatever was recorded, if it must.
pub fn doubt(step: &Step, recipe: &Recipe) -> Option<String> {
    let (target, inputs) = (&recipe.target, &recipe.inputs);
    let is_dockerfile = |image: &String| {
        let repository =
            image.parse::<Reference>().map(|image| image.repository).unwrap_or_default();
        repository.trim_end_matches("-upstream").ends_with("docker/dockerfile")
    };
    let doubts = [
        (!step.options().skip_unchanged, OFF),
        (target.pull, "it has `pull`"),
        (target.no_cache || !target.no_cache_filter.is_empty(), "it has `no-cache`"),
        (inputs.dockerfile.folder.is_none(), "its Dockerfile is in a remote context"),
        (
            inputs.frontend(target).is_some_and(|image| !is_dockerfile(&image)),
            "its frontend may read anything",
        ),
        (
            target.attest.iter().any(|attest| attest.kind == "sbom" && !attest.disabled),
            "its SBOM scanner may change",
        ),
        (
            inputs.parents().any(|(_, parent)| parent.identity.is_none()),
            "a target that it builds on is never skipped",
        ),
    ];
    doubts.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason.into())
}

/// The record, if the target can be skipped, or else the reason to build it.
pub async fn check(
    step: &Step,
    recipe: &Recipe,
    builders: &std::sync::Arc<Builders>,
    key_parts: &KeyParts,
) -> Result<Result<Record, String>> {
    if let Some(reason) = doubt(step, recipe).filter(|_| !step.node().rebuild) {
        return Ok(Err(reason));
    }
    let key = key_parts.key();
    let record = load(step, key).await?.filter(|_| !step.node().rebuild);
    let Some(mut record) = record else { return Ok(Err(step.explain(key_parts.clone()).await?)) };
    let bases = match (&record.seen, &record.publication.untraceable) {
        (Err(reason), _) => return Ok(Err(reason.clone())),
        (_, Some(output)) => return Ok(Err(format!("{output} cannot be checked"))),
        (Ok(seen), None) => &seen.bases,
    };
    let bases = bases.iter().map(|proof| (proof, "the base image", "has changed"));
    let made = record
        .publication
        .proofs
        .iter()
        .map(|proof| (proof, "its output", "is no longer in place"));
    let failures = bases.chain(made).map(async |(proof, role, fate)| {
        let holds = proof.holds(builders, step.environment()).await;
        (!holds).then(|| format!("{role} {} {fate}", proof.subject()))
    });
    if let Some(reason) = join_all(Vec::from_iter(failures)).await.into_iter().flatten().next() {
        return Ok(Err(reason));
    }
    let (step, builders) = (step.clone(), builders.clone());
    blocking(move || Ok(check_files(&step, &builders, key, &mut record)?.map_or(Ok(record), Err)))
        .await
}

fn check_files(
    step: &Step,
    builders: &Builders,
    key: Digest,
    record: &mut Record,
) -> Result<Option<String>> {
    let mut was_touched = false;
    for read in record.seen.iter_mut().flat_map(|seen| &mut seen.reads) {
        let before = read.clone();
        // What cannot be read is left for the build to report.
        if let Some(change) =
            read.change(step.store()).unwrap_or_else(|error| Some(format!("{error:#}")))
        {
            return Ok(Some(change));
        }
        was_touched |= *read != before;
    }
    let Publication { placed, emptied, .. } = &record.publication;
    if let Some(changed) = placed.iter().find(|placed| !placed.is_intact()) {
        return Ok(Some(format!(
            "its output `{}` is no longer in place",
            step.shown(&changed.path)
        )));
    }
    if !step.is_dry_run() && step.node().intent == Intent::Run {
        builders.folders.keep(step, placed, emptied)?;
    }
    if was_touched {
        save(step, key, record)?;
    }
    Ok(None)
}

async fn load(step: &Step, key: Digest) -> Result<Option<Record>> {
    let stored = step.with_store(move |store| store.result(key)).await?.found();
    Ok(stored.and_then(|stored| {
        Some(Record { files: stored.files, ..serde_json::from_value(stored.facts).ok()? })
    }))
}

pub fn save(step: &Step, key: Digest, record: &Record) -> Result<()> {
    // A path that is not UTF-8 cannot be written down, which costs only the next skip.
    let facts = serde_json::to_value(record).unwrap_or_default();
    step.store()
        .save_result(key, &Stored { step: step.name().into(), files: record.files.clone(), facts })
}

/// What the images that `solved` starts from are at this moment.
pub async fn bases(
    recipe: &Recipe,
    part: &Part,
    solved: &Solved,
    work: &Work,
) -> Result<Vec<Proof>, String> {
    doubt(&work.step, recipe).map_or(Ok(()), Err)?;
    // The frontend has just read them, and the key holds what they were when the step began.
    if !recipe.inputs.is_current(&work.step) {
        return Err("its Dockerfile or an ignore file changed while it was being built".into());
    }
    let mut sources =
        BTreeSet::from_iter(recipe.inputs.frontend(&recipe.target).map(Source::Image));
    for solved in part.helpers.iter().map(|helper| &helper.solved).chain([solved]) {
        sources.extend(solved.sources().map_err(|problem| problem.message)?);
    }
    for (_, parent) in recipe.inputs.parents() {
        for inherited in parent.recipe.built().flat_map(|first| first.solved.sources()).flatten() {
            sources.remove(&inherited);
        }
    }
    let mut proofs = Vec::new();
    for source in sources {
        match source {
            Source::Image(name) if !part.stand_ins.includes(&name) => {
                let found = base(&name, recipe, part, work).await;
                proofs.extend(
                    found.map_err(|_| format!("the base image `{name}` cannot be checked"))?,
                );
            }
            Source::Remote { pinned: false, .. } => {
                return Err("it reads an address that no checksum or commit pins".into());
            }
            _ => {}
        }
    }
    Ok(proofs)
}

async fn base(name: &str, recipe: &Recipe, part: &Part, work: &Work) -> Result<Vec<Proof>> {
    let mut reference: Reference = name.parse()?;
    // The frontend adds the digest that it found to a name that had none.
    let resolved = reference.digest.take();
    let written = (
        String::from_utf8_lossy(&recipe.inputs.dockerfile.text),
        serde_json::to_string(&*recipe.target)?,
    );
    if resolved
        .map(|digest| digest.to_string())
        .is_some_and(|hex| written.0.contains(&hex) || written.1.contains(&hex))
    {
        return Ok(Vec::new());
    }
    let name = reference.or_latest().to_string();
    let mut proofs = Vec::new();
    if let Some(engine) = part.client.node().engine() {
        let id = images::id_of(engine, &name).await?;
        proofs.push(Proof::Image { context: None, name: name.clone(), id: id.clone() });
        if id.is_some() {
            return Ok(proofs);
        }
    }
    let digest = match resolved {
        Some(digest) => digest,
        None => work.builders.registry.resolve(&name.parse()?).await?,
    };
    proofs.push(Proof::Pushed { name, digest, insecure: false });
    Ok(proofs)
}

/// Completes `bases` with the files that were sent for `solved`, now that it is built.
pub async fn seen(
    part: &Part,
    solved: &Solved,
    bases: Result<Vec<Proof>, String>,
    work: &Work,
) -> Result<Seen, String> {
    let mut seen = Seen { bases: bases?, reads: Vec::new() };
    let helpers = part.helpers.iter().map(|helper| (&helper.sessions, &helper.solved));
    for (sessions, solved) in Vec::from_iter(helpers.chain([(&part.sessions, solved)])) {
        let reads = reads(sessions, solved, work).await;
        seen.reads
            .extend(reads.ok().flatten().ok_or("its files changed while it was being built")?);
    }
    Ok(seen)
}

async fn reads(sessions: &Sessions, solved: &Solved, work: &Work) -> Result<Option<Vec<Read>>> {
    let mut reads = Vec::new();
    for source in solved.sources()? {
        let Source::Folder { session, name, mut filter } = source else { continue };
        // Another session's folder is a parent's, and a made one is among the key parts.
        let Some(session) = sessions.by_id(&session) else { continue };
        let Some(Folder::Disk(folder)) = session.folder(&name) else { continue };
        let Some(sent) = session.listing(&name, &filter) else { return Ok(None) };
        filter.omit = Folder::Disk(folder.clone()).relative(&project_files::withheld(&work.step));
        let store = work.step.store().clone();
        let Some(read) = blocking(move || Read::note(folder, filter, sent, &store)).await? else {
            return Ok(None);
        };
        reads.push(read);
    }
    Ok(Some(reads))
}
