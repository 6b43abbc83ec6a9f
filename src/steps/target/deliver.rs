//! Exporting a target, and putting what arrives where it belongs.

use std::collections::HashMap;
use std::io::Seek;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::{BoxFuture, FutureExt, try_join_all};
use tokio::io::BufWriter;

use super::Work;
use super::caches::{self, is_inline};
use super::destination::{self, Content, Placed};
use super::images::{self, CONFIG_DIGEST};
use super::metadata::{self, Detail, Metadata};
use super::outputs::{Destination, Export};
use super::part::Part;
use super::push::{self, Patience};
use super::recipe::Recipe;
use crate::atomic::{Draft, lock_folder};
use crate::digest::Digest;
use crate::engine::buildkit::{Attributes, Backend, Exports, Inbox, Layout, Sink};
use crate::error::Problem;
use crate::paths::real_path;
use crate::registry::Reference;
use crate::steps::blocking;

const BUFFER: usize = 1 << 20;

/// What one build exported.
#[derive(Default)]
pub struct Exported {
    build: String,
    pub response: Attributes,
    /// By the position of the export, or empty if nothing was to arrive.
    staged: Vec<Staged>,
}

/// An export that has arrived, and is not in place yet.
enum Staged {
    Nothing,
    Files(Arc<Inbox>),
    File(Draft),
    ForStdout(std::fs::File),
}

/// What is in place once a build's exports are.
#[derive(Default)]
pub struct Delivered {
    pub response: Attributes,
    pub metadata: Metadata,
    pub placed: Vec<Placed>,
    /// The folders that must hold nothing else.
    pub emptied: Vec<PathBuf>,
}

/// Exports for another step's use: no caches, attestations or history.
pub async fn privately(
    recipe: &Recipe,
    part: &Part,
    work: &Work,
    mut export: Export,
) -> Result<Exported> {
    choose_archive(&mut export, part, work).await?;
    let delivery = Exports { exporters: vec![export.backend.clone()], ..Exports::internal() };
    attempt(recipe, part, work, &[export], &delivery).await?
}

impl Exported {
    pub fn inbox(&self) -> Option<Arc<Inbox>> {
        let [Staged::Files(inbox)] = self.staged.as_slice() else { return None };
        Some(inbox.clone())
    }
}

/// Does `exports` in one build, and puts the results in place.
pub async fn publicly(
    recipe: &Recipe,
    part: &Part,
    work: &Work,
    exports: &[Export],
    cache_exports: Vec<Backend>,
) -> Result<Delivered> {
    let mut exports = exports.to_vec();
    for export in &mut exports {
        choose_archive(export, part, work).await?;
    }
    let exporters = exports.iter().map(|export| export.backend.clone()).collect();
    let delivery = Exports { exporters, cache_exports, internal: false };
    let mut patience = Patience::default();
    let Exported { build, response, staged } = loop {
        match attempt(recipe, part, work, &exports, &delivery).await? {
            Err(error) if writes_remotely(&exports, &delivery) => {
                patience.bear(error, work).await?
            }
            outcome => break outcome?,
        }
    };
    let mut delivered = Delivered { response, ..Delivered::default() };
    if part.client.features().await?.classic_store {
        for export in exports.iter().filter(|export| export.pushes()) {
            push::from_engine(export, &mut delivered.response, work).await?;
        }
    }
    if exports.iter().any(|export| export.is_on("prefer-image-digest")) {
        delivered.response.remove(CONFIG_DIGEST);
    }
    delivered.metadata = describe(part, work, &build, &delivered.response).await?;
    work.step.enter_stage("output");
    let work = work.clone();
    blocking(move || {
        caches::index_local(&delivery.cache_exports, &delivered.response, work.step.environment())?;
        for (export, staged) in exports.iter().zip(staged) {
            delivered.put_in_place(export, staged, &work)?;
        }
        Ok(delivered)
    })
    .await
}

fn writes_remotely(exports: &[Export], delivery: &Exports) -> bool {
    let is_remote = |cache: &Backend| !is_inline(cache) && cache.kind != "local";
    exports.iter().any(Export::pushes) || delivery.cache_exports.iter().any(is_remote)
}

/// Builds and exports once. The outer error is the build's, and the inner one the export's.
async fn attempt(
    recipe: &Recipe,
    part: &Part,
    work: &Work,
    exports: &[Export],
    delivery: &Exports,
) -> Result<Result<Exported>> {
    let stays_in_builder = exports.iter().all(|export| export.to == Destination::Builder)
        && !exports.iter().any(Export::pushes)
        && delivery.cache_exports.iter().all(is_inline);
    if stays_in_builder && !part.has_sequel(recipe, work) {
        let (build, response) = part.build_through(recipe, work, delivery).await?;
        return Ok(Ok(Exported { build, response, staged: Vec::new() }));
    }
    let ready = part.build(recipe, work, delivery).await?;
    work.step.enter_stage(if writes_remotely(exports, delivery) { "push" } else { "output" });
    let mut exported = Exported { build: ready.id().into(), ..Exported::default() };
    let (mut sinks, mut loads) = (HashMap::new(), Vec::new());
    for (position, export) in exports.iter().enumerate() {
        let (sink, staged) = stage(export, part, work, &mut loads)?;
        sinks.extend(sink.map(|sink| (position, sink)));
        exported.staged.push(staged);
    }
    Ok(match tokio::join!(ready.export(sinks), try_join_all(loads)) {
        (Ok(response), Ok(_)) => Ok(Exported { response, ..exported }),
        // When either end of a load fails, so does the other.
        (Err(problem), Err(error)) if problem.message.contains("cannot write the export") => {
            Err(error)
        }
        (Err(problem), _) => Err(problem.into()),
        (_, Err(error)) => Err(error),
    })
}

fn stage(
    export: &Export,
    part: &Part,
    work: &Work,
    loads: &mut Vec<BoxFuture<'static, Result<()>>>,
) -> Result<(Option<Sink>, Staged)> {
    let writing = |file: std::fs::File| {
        Some(Sink::Bytes(Box::new(BufWriter::with_capacity(
            BUFFER,
            tokio::fs::File::from_std(file),
        ))))
    };
    Ok(match &export.to {
        Destination::Builder => (None, Staged::Nothing),
        Destination::Layout(layout) => {
            part.sessions
                .own
                .amend(|offer| offer.layouts.extend([("export".into(), layout.clone())]));
            // It has no sink, but must take its turn like an export that has.
            (Some(Sink::Bytes(Box::new(tokio::io::sink()))), Staged::Nothing)
        }
        Destination::Engine(context) => {
            let engine = work.builders.engine_of(context.as_deref(), work.step.environment())?;
            let (writer, archive) = tokio::io::duplex(BUFFER);
            loads.push(images::load(engine, archive).boxed());
            (Some(Sink::Bytes(Box::new(writer))), Staged::Nothing)
        }
        Destination::Folder { path, .. } => {
            let inbox = Arc::new(destination::inbox_for(path)?);
            (Some(Sink::Files(inbox.clone())), Staged::Files(inbox))
        }
        // A rename would replace `/dev/null`, or a named pipe.
        Destination::File(path) if path.metadata().is_ok_and(|found| !found.is_file()) => {
            (writing(fs_err::File::create(path)?.into_parts().0), Staged::Nothing)
        }
        Destination::File(path) => {
            let mut draft = Draft::new(path, 0o666)?;
            (writing(draft.file().try_clone()?), Staged::File(draft))
        }
        Destination::Stdout => {
            let file = tempfile::tempfile_in(work.step.store().scratch())?;
            (writing(file.try_clone()?), Staged::ForStdout(file))
        }
    })
}

/// An engine with the containerd store takes an OCI archive, and any other takes only one image.
async fn choose_archive(export: &mut Export, part: &Part, work: &Work) -> Result<()> {
    let options = &part.request.options;
    let is_index = options.get("platform").is_some_and(|platforms| platforms.contains(','));
    if let Destination::Engine(context) = &export.to {
        let engine = work.builders.engine_of(context.as_deref(), work.step.environment())?;
        if images::has_containerd_store(&engine).await? {
            export.backend.kind = "oci".into();
            export.set("prefer-image-digest", "true");
        }
    }
    if is_index && export.backend.kind == "docker" {
        let problem =
            Problem::failed("an output of type `docker` cannot hold several platforms here");
        return Err(problem.hint("push it, use `type=oci`, or load it into an engine with the containerd image store").into());
    }
    Ok(())
}

async fn describe(
    part: &Part,
    work: &Work,
    build: &str,
    response: &Attributes,
) -> Result<Metadata> {
    let step = &work.step;
    let mut described = metadata::of_response(response);
    let reference = format!("{}/{}/{build}", work.builders.name, part.client.node().name);
    described.insert("buildx.build.ref".into(), reference.into());
    if let Some(detail) =
        Detail::wanted(step.environment()).filter(|_| step.options().targets.wants_metadata)
    {
        let predicates = part.client.provenance(build).await?;
        let entries =
            predicates.iter().map(|(platform, json)| metadata::provenance(platform, json, detail));
        described.extend(entries.flatten());
    }
    Ok(described)
}

impl Delivered {
    fn put_in_place(&mut self, export: &Export, staged: Staged, work: &Work) -> Result<()> {
        match (staged, &export.to) {
            (Staged::Files(inbox), Destination::Folder { path, delete }) => {
                let placed = work.builders.folders.publish(&work.step, &inbox, path, *delete)?;
                self.emptied.extend(placed.first().filter(|_| *delete).map(|top| top.path.clone()));
                self.placed.extend(placed);
            }
            (Staged::File(draft), Destination::File(path)) => {
                // From the draft, as another process may write the same path.
                let (sha256, size) = Digest::of_file(draft.path())?;
                let (real, content) = (real_path(path), Content::File { sha256, size });
                let folder = real.parent().context("a file has a folder")?;
                let _alone = lock_folder(folder);
                destination::record(&work.step, folder, [(&real, &content, 0)].into_iter())?;
                draft.publish()?;
                self.placed.push(Placed::at(path.clone(), content)?);
            }
            (Staged::ForStdout(mut file), _) => {
                file.rewind()?;
                work.step.options().targets.results().for_stdout = Some(file);
            }
            (_, Destination::Layout(layout)) => self.index(layout)?,
            _ => {}
        }
        Ok(())
    }

    fn index(&self, layout: &Layout) -> Result<()> {
        let descriptor =
            self.metadata.get("containerimage.descriptor").context("the builder named no image")?;
        let Some(names) = self.response.get("image.name").filter(|names| !names.is_empty()) else {
            return layout.put(descriptor.clone(), "latest", None);
        };
        for name in names.split(',') {
            layout.put(descriptor.clone(), &name.parse::<Reference>()?.version(), Some(name))?;
        }
        Ok(())
    }
}
