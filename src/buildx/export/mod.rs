//! A target's outputs: in how many solves they are made, and how to find them again.

mod batch;
mod for_jobs;
pub(super) mod images;
pub(super) mod metadata;
mod outputs;
mod push;

use anyhow::{Context, Result};
use futures::future::try_join_all;

use self::batch::Exported;
pub use self::for_jobs::{files, image, image_name};
use self::images::DIGEST;
pub use self::metadata::Metadata;
pub use self::outputs::{Destination, Export, check_destinations, declared};
use super::compat::Support;
use super::node_build::NodeBuild;
use super::request::caches::{self, is_inline};
use super::request::options::is_true;
use super::{Executor, ExpectedImage, ResolvedTarget};
use crate::digest::Digest;
use crate::engine::buildkit::{Attributes, Backend};
use crate::error::Problem;
use crate::publish::Placed;
use crate::registry::Reference;

/// What a target has put in place.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Outputs {
    pub metadata: Metadata,
    pub placed: Vec<Placed>,
    /// The folders that must hold nothing else.
    pub emptied: Vec<std::path::PathBuf>,
    #[serde(rename = "proofs")]
    pub images: Vec<ExpectedImage>,
    /// An output that a later run could not check.
    pub untraceable: Option<String>,
}

/// Before anything is built: fails if a node cannot make an output, and warns of what it omits.
pub async fn check(resolved: &ResolvedTarget, executor: &Executor) -> Result<()> {
    let node_builds = resolved.node_builds(executor).await?;
    for node_build in node_builds.values() {
        let exports = exports_of(resolved, node_build, node_builds.len() > 1, executor).await?;
        warn(resolved, node_build, &exports, executor).await?;
    }
    Ok(())
}

async fn exports_of(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    is_split: bool,
    executor: &Executor,
) -> Result<Vec<Export>> {
    let support = Support::of(&node_build.client).await?;
    let exports = outputs::resolve(
        &resolved.target,
        &support,
        node_build.client.node().default_load,
        executor.environment(),
    );
    let exports = exports.map_err(|problem| resolved.blame("output", problem))?;
    let can_be_split = |export: &Export| {
        matches!(export.to, Destination::Folder { .. }) || export.backend.kind == "image"
    };
    if is_split && let Some(export) = exports.iter().find(|export| !can_be_split(export)) {
        let problem = Problem::failed(format!(
            "several nodes cannot make one `{}` output",
            export.backend.kind
        ));
        return Err(resolved
            .blame("output", problem.hint("push the image, or export files with `type=local`"))
            .into());
    }
    Ok(exports)
}

/// Says what the user may expect and will not get.
async fn warn(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    exports: &[Export],
    executor: &Executor,
) -> Result<()> {
    let (support, target) = (Support::of(&node_build.client).await?, &resolved.target);
    let has_image = exports.iter().any(Export::is_image);
    let mut warnings = Vec::new();
    if target.outputs.is_empty() && !node_build.client.node().default_load {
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
    warnings.into_iter().for_each(|warning| executor.reporter.warn(warning));
    Ok(())
}

/// Builds what is left of the target, and makes its own outputs.
pub async fn outputs(resolved: &ResolvedTarget, executor: &Executor) -> Result<Outputs> {
    let node_builds = resolved.node_builds(executor).await?;
    let is_split = node_builds.len() > 1;
    let mut per_node = try_join_all(
        node_builds
            .values()
            .map(|node_build| export_node(resolved, node_build, is_split, executor)),
    )
    .await?;
    let pushed = per_node.iter().filter_map(|one| one.metadata.get(DIGEST)?.as_str()?.parse().ok());
    let pushed: Vec<Digest> = pushed.collect();
    let mut whole = per_node.remove(0);
    for one in per_node {
        whole.placed.extend(one.placed);
        whole.images.extend(one.images);
    }
    let declared = outputs::declared(&resolved.target, executor.environment().working_dir())?;
    for export in declared.iter().filter(|export| is_split && export.pushes()) {
        executor.enter_stage("push");
        let joining = push::join(export, &pushed, executor);
        let digest = executor.status.task("joining the nodes' images".into(), joining).await?;
        whole.metadata = Metadata::from_iter([(DIGEST.into(), digest.oci().into())]);
        whole.images.extend(ExpectedImage::of_push(export, digest));
    }
    Ok(whole)
}

async fn export_node(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    is_split: bool,
    executor: &Executor,
) -> Result<Outputs> {
    let mut exports = exports_of(resolved, node_build, is_split, executor).await?;
    if is_split {
        exports.iter_mut().filter(|export| export.pushes()).try_for_each(push::by_digest)?;
    }
    let mut made = Outputs::default();
    let mut caches = node_build.caches.exports.clone();
    if exports.is_empty() && caches.is_empty() && node_build.first.initialized() {
        return Ok(made);
    }
    // An old daemon has one exporter to a build, and any has one layout.
    let layouts = exports.iter().filter(|export| matches!(export.to, Destination::Layout(_)));
    let at_once =
        layouts.count() < 2 && Support::of(&node_build.client).await?.has_several_exporters();
    let batches = if at_once || exports.is_empty() {
        vec![&exports[..]]
    } else {
        exports.chunks(1).collect()
    };
    for batch in batches {
        let exported = batch::export(resolved, node_build, executor, batch, caches.clone()).await?;
        if executor.workspace.records_reads {
            made.trace(batch, &caches, &exported, executor).await;
        }
        made.metadata.extend(exported.metadata);
        made.placed.extend(exported.placed);
        made.emptied.extend(exported.emptied);
        caches.retain(is_inline);
    }
    Ok(made)
}

impl Outputs {
    /// Notes how a later run can tell that what is not a plain file is still in place.
    async fn trace(
        &mut self,
        exports: &[Export],
        caches: &[Backend],
        exported: &Exported,
        executor: &Executor,
    ) {
        for export in exports {
            let images = exported_images(export, &exported.response, executor).await;
            self.add(images, || format!("its `{}` output", export.backend.kind));
        }
        for cache in caches.iter().filter(|cache| !is_inline(cache)) {
            let image = exported_cache(cache, executor).await.map(|image| vec![image]);
            self.add(image, || format!("its `{}` cache", cache.kind));
        }
    }

    fn add(&mut self, images: Result<Vec<ExpectedImage>>, subject: impl FnOnce() -> String) {
        match images {
            Ok(images) => self.images.extend(images),
            Err(_) => self.untraceable = Some(subject()),
        }
    }
}

async fn exported_images(
    export: &Export,
    response: &Attributes,
    executor: &Executor,
) -> Result<Vec<ExpectedImage>> {
    let digest = || anyhow::Ok(response.get(DIGEST).context("no digest")?.parse::<Digest>()?);
    let context = match &export.to {
        Destination::Folder { .. } => return Ok(Vec::new()),
        Destination::File(path) if path.is_file() => return Ok(Vec::new()),
        Destination::File(_) | Destination::Stdout => anyhow::bail!("it is a stream"),
        Destination::Layout(layout) => {
            let name = response.get("image.name").and_then(|names| names.split(',').next());
            let tag = name.filter(|name| !name.is_empty()).unwrap_or("latest").into();
            return Ok(vec![ExpectedImage::Layout {
                folder: layout.0.clone(),
                tag,
                digest: digest()?,
            }]);
        }
        Destination::Builder if export.backend.kind != "moby" => {
            anyhow::ensure!(export.pushes(), "only the builder knows");
            return Ok(ExpectedImage::of_push(export, digest()?));
        }
        Destination::Builder => None,
        Destination::Engine(context) => context.clone(),
    };
    let mut expected =
        if export.pushes() { ExpectedImage::of_push(export, digest()?) } else { Vec::new() };
    let engine = executor.builders.engine_of(context.as_deref(), executor.environment())?;
    let ids = [DIGEST, images::CONFIG_DIGEST].map(|key| response.get(key));
    let unnamed = export.names().next().is_none().then_some(ids[1].or(ids[0])).flatten();
    for name in export.names().chain(unnamed.map(String::as_str)) {
        let id = images::id_of(&engine, name).await?.filter(|id| ids.contains(&Some(id)));
        let id = Some(id.context("the name has moved")?);
        expected.push(ExpectedImage::Image { context: context.clone(), name: name.into(), id });
    }
    Ok(expected)
}

async fn exported_cache(cache: &Backend, executor: &Executor) -> Result<ExpectedImage> {
    if let Some(layout) = caches::local_export(cache, executor.environment())? {
        let tag = caches::tag_of(cache).to_owned();
        let digest = layout.find(&tag)?.context("it was not written")?;
        return Ok(ExpectedImage::Layout { folder: layout.0, tag, digest });
    }
    let name = cache
        .attributes
        .get("ref")
        .filter(|_| cache.kind == "registry")
        .context("it has no address")?;
    let insecure = is_true(cache.attributes.get("registry.insecure"));
    let reference: Reference = name.parse()?;
    let digest = executor.builders.registry_for(&reference, insecure).resolve(&reference).await?;
    Ok(ExpectedImage::Pushed { name: name.clone(), digest, insecure })
}
