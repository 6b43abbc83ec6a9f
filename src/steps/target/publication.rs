//! All of a target's own outputs: in how many builds they are made, and how to find them again.

use anyhow::{Context, Result};
use futures::future::try_join_all;

use super::caches::{self, is_inline};
use super::deliver::{self, Delivered};
use super::destination::Placed;
use super::images::{self, DIGEST};
use super::metadata::Metadata;
use super::outputs::{self, Destination, Export};
use super::part::Part;
use super::proof::Proof;
use super::recipe::Recipe;
use super::support::Support;
use super::{Work, push};
use crate::digest::Digest;
use crate::engine::buildkit::{Attributes, Backend};
use crate::error::Problem;
use crate::registry::Reference;

/// What a target has put in place.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Publication {
    pub metadata: Metadata,
    pub placed: Vec<Placed>,
    /// The folders that must hold nothing else.
    pub emptied: Vec<std::path::PathBuf>,
    pub proofs: Vec<Proof>,
    /// An output that a later run could not check.
    pub untraceable: Option<String>,
}

/// The exports of one part. It fails before anything is built if the daemon cannot make them.
pub async fn exports_of(
    recipe: &Recipe,
    part: &Part,
    is_split: bool,
    work: &Work,
) -> Result<Vec<Export>> {
    let (support, step) = (Support::of(&part.client).await?, &work.step);
    let exports = outputs::resolve(
        &recipe.target,
        &support,
        part.client.node().default_load,
        step.environment(),
    );
    let exports = exports.map_err(|problem| step.blame("output", problem))?;
    let can_be_split = |export: &Export| {
        matches!(export.to, Destination::Folder { .. }) || export.backend.kind == "image"
    };
    if is_split && let Some(export) = exports.iter().find(|export| !can_be_split(export)) {
        let problem = Problem::failed(format!(
            "several nodes cannot make one `{}` output",
            export.backend.kind
        ));
        return Err(step
            .blame("output", problem.hint("push the image, or export files with `type=local`"))
            .into());
    }
    Ok(exports)
}

/// Says what the user may expect and will not get.
pub async fn warn(recipe: &Recipe, part: &Part, exports: &[Export], work: &Work) -> Result<()> {
    let (support, target) = (Support::of(&part.client).await?, &recipe.target);
    let has_image = exports.iter().any(Export::is_image);
    let mut warnings = Vec::new();
    if target.outputs.is_empty() && !part.client.node().default_load {
        let problem =
            Problem::failed("it has no output, so the result stays in the builder's cache");
        warnings.push(problem.hint("pass `--load` or `--push`"));
    }
    if has_image && !target.annotations.is_empty() {
        warnings.extend(support.require_manifests("annotations, so they are left out").err());
    }
    if !exports.is_empty() && target.args.contains_key("SOURCE_DATE_EPOCH") {
        let feature = "SOURCE_DATE_EPOCH in outputs, so only the Dockerfile sees it";
        warnings.extend(support.require("exporter.sourcedateepoch", feature, "0.11").err());
    }
    warnings.into_iter().for_each(|warning| work.step.reporter.warn(warning));
    Ok(())
}

pub async fn publish(recipe: &Recipe, work: &Work) -> Result<Publication> {
    let parts = recipe.parts(work).await?;
    let is_split = parts.len() > 1;
    let mut shares =
        try_join_all(parts.values().map(|part| publish_part(recipe, part, is_split, work))).await?;
    let pushed =
        shares.iter().filter_map(|share| share.metadata.get(DIGEST)?.as_str()?.parse().ok());
    let pushed: Vec<Digest> = pushed.collect();
    let mut whole = shares.remove(0);
    for share in shares {
        whole.placed.extend(share.placed);
        whole.proofs.extend(share.proofs);
    }
    let declared = outputs::declared(&recipe.target, work.step.environment().working_dir())?;
    for export in declared.iter().filter(|export| is_split && export.pushes()) {
        work.step.enter_stage("push");
        let joining = push::join(export, &pushed, work);
        let digest = work.watch.task("joining the nodes' images".into(), joining).await?;
        whole.metadata = Metadata::from_iter([(DIGEST.into(), digest.oci().into())]);
        whole.proofs.extend(Proof::of_push(export, digest));
    }
    Ok(whole)
}

async fn publish_part(
    recipe: &Recipe,
    part: &Part,
    is_split: bool,
    work: &Work,
) -> Result<Publication> {
    let mut exports = exports_of(recipe, part, is_split, work).await?;
    if is_split {
        exports.iter_mut().filter(|export| export.pushes()).try_for_each(push::by_digest)?;
    }
    let mut publication = Publication::default();
    let mut caches = part.caches.exports.clone();
    if exports.is_empty() && caches.is_empty() && part.first.initialized() {
        return Ok(publication);
    }
    // An old daemon has one exporter to a build, and any has one layout.
    let layouts = exports.iter().filter(|export| matches!(export.to, Destination::Layout(_)));
    let at_once = layouts.count() < 2 && Support::of(&part.client).await?.has_several_exporters();
    let batches = if at_once || exports.is_empty() {
        vec![&exports[..]]
    } else {
        exports.chunks(1).collect()
    };
    for batch in batches {
        let delivered = deliver::publicly(recipe, part, work, batch, caches.clone()).await?;
        if work.step.options().skip_unchanged {
            publication.trace(batch, &caches, &delivered, work).await;
        }
        publication.metadata.extend(delivered.metadata);
        publication.placed.extend(delivered.placed);
        publication.emptied.extend(delivered.emptied);
        caches.retain(is_inline);
    }
    Ok(publication)
}

impl Publication {
    /// Notes how a later run can tell that what is not a plain file is still in place.
    async fn trace(
        &mut self,
        exports: &[Export],
        caches: &[Backend],
        delivered: &Delivered,
        work: &Work,
    ) {
        for export in exports {
            let proofs = export_proofs(export, &delivered.response, work).await;
            self.add(proofs, || format!("its `{}` output", export.backend.kind));
        }
        for cache in caches.iter().filter(|cache| !is_inline(cache)) {
            let proof = cache_proof(cache, work).await.map(|proof| vec![proof]);
            self.add(proof, || format!("its `{}` cache", cache.kind));
        }
    }

    fn add(&mut self, proofs: Result<Vec<Proof>>, subject: impl FnOnce() -> String) {
        match proofs {
            Ok(proofs) => self.proofs.extend(proofs),
            Err(_) => self.untraceable = Some(subject()),
        }
    }
}

async fn export_proofs(export: &Export, response: &Attributes, work: &Work) -> Result<Vec<Proof>> {
    let digest = || anyhow::Ok(response.get(DIGEST).context("no digest")?.parse::<Digest>()?);
    let context = match &export.to {
        Destination::Folder { .. } => return Ok(Vec::new()),
        Destination::File(path) if path.is_file() => return Ok(Vec::new()),
        Destination::File(_) | Destination::Stdout => anyhow::bail!("it is a stream"),
        Destination::Layout(layout) => {
            let name = response.get("image.name").and_then(|names| names.split(',').next());
            let tag = name.filter(|name| !name.is_empty()).unwrap_or("latest").into();
            return Ok(vec![Proof::Layout { folder: layout.0.clone(), tag, digest: digest()? }]);
        }
        Destination::Builder if export.backend.kind != "moby" => {
            anyhow::ensure!(export.pushes(), "only the builder knows");
            return Ok(Proof::of_push(export, digest()?));
        }
        Destination::Builder => None,
        Destination::Engine(context) => context.clone(),
    };
    let mut proofs = if export.pushes() { Proof::of_push(export, digest()?) } else { Vec::new() };
    let engine = work.builders.engine_of(context.as_deref(), work.step.environment())?;
    let ids = [DIGEST, images::CONFIG_DIGEST].map(|key| response.get(key));
    let unnamed = export.names().next().is_none().then_some(ids[1].or(ids[0])).flatten();
    for name in export.names().chain(unnamed.map(String::as_str)) {
        let id = images::id_of(&engine, name).await?.filter(|id| ids.contains(&Some(id)));
        let id = Some(id.context("the name has moved")?);
        proofs.push(Proof::Image { context: context.clone(), name: name.into(), id });
    }
    Ok(proofs)
}

async fn cache_proof(cache: &Backend, work: &Work) -> Result<Proof> {
    if let Some(layout) = caches::local_export(cache, work.step.environment())? {
        let tag = caches::tag_of(cache).to_owned();
        let digest = layout.find(&tag)?.context("it was not written")?;
        return Ok(Proof::Layout { folder: layout.0, tag, digest });
    }
    let name = cache
        .attributes
        .get("ref")
        .filter(|_| cache.kind == "registry")
        .context("it has no address")?;
    let insecure = super::options::is_true(cache.attributes.get("registry.insecure"));
    let reference: Reference = name.parse()?;
    let digest = work.builders.registry_for(&reference, insecure).resolve(&reference).await?;
    Ok(Proof::Pushed { name: name.clone(), digest, insecure })
}
