//! The exports that one solve makes: receiving them, and handing them to the publisher.

use std::collections::HashMap;
use std::io::Seek;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::{BoxFuture, FutureExt, try_join_all};
use tokio::io::BufWriter;

use super::images::{self, CONFIG_DIGEST};
use super::metadata::{self, Detail, Metadata};
use super::outputs::{Destination, Export};
use super::push::{self, PushRetries};
use crate::atomic::Draft;
use crate::blocking::blocking;
use crate::buildx::node_build::NodeBuild;
use crate::buildx::request::caches::{self, is_inline};
use crate::buildx::{Executor, ResolvedTarget};
use crate::engine::buildkit::{
    Attributes, Backend, Exports, Layout, ReceivedFiles, ReceivedKind, Sink,
};
use crate::error::Problem;
use crate::publish::{Owner, Placed};
use crate::registry::Reference;

const BUFFER: usize = 1 << 20;

/// What one build exported.
#[derive(Default)]
pub struct Received {
    build: String,
    pub response: Attributes,
    /// By the position of the export, or empty if nothing was to arrive.
    staged: Vec<Staged>,
}

/// An export that has arrived, and is not in place yet.
enum Staged {
    Nothing,
    Files(Arc<ReceivedFiles>),
    File(Draft),
    ForStdout(std::fs::File),
}

/// What is in place once a build's exports are.
#[derive(Default)]
pub struct Exported {
    pub response: Attributes,
    pub metadata: Metadata,
    pub placed: Vec<Placed>,
    /// The folders that must hold nothing else.
    pub emptied: Vec<PathBuf>,
}

/// Exports for another step's use: no caches, attestations or history.
pub async fn export_internal(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    executor: &Executor,
    mut export: Export,
) -> Result<Received> {
    choose_archive(&mut export, node_build, executor).await?;
    let solve_exports = Exports { exporters: vec![export.backend.clone()], ..Exports::internal() };
    attempt(resolved, node_build, executor, &[export], &solve_exports).await?
}

impl Received {
    pub fn files(&self) -> Option<Arc<ReceivedFiles>> {
        let [Staged::Files(files)] = self.staged.as_slice() else { return None };
        Some(files.clone())
    }
}

/// Does `exports` in one build, and puts the results in place.
pub async fn export(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    executor: &Executor,
    exports: &[Export],
    cache_exports: Vec<Backend>,
) -> Result<Exported> {
    let mut exports = exports.to_vec();
    for export in &mut exports {
        choose_archive(export, node_build, executor).await?;
    }
    let exporters = exports.iter().map(|export| export.backend.clone()).collect();
    let solve_exports = Exports { exporters, cache_exports, internal: false };
    let mut retries = PushRetries::default();
    let Received { build, response, staged } = loop {
        match attempt(resolved, node_build, executor, &exports, &solve_exports).await? {
            Err(error) if writes_remotely(&exports, &solve_exports) => {
                retries.wait_or_fail(error, executor).await?
            }
            outcome => break outcome?,
        }
    };
    let mut exported = Exported { response, ..Exported::default() };
    if node_build.client.features().await?.classic_store {
        for export in exports.iter().filter(|export| export.pushes()) {
            push::from_engine(export, &mut exported.response, executor).await?;
        }
    }
    if exports.iter().any(|export| export.is_on("prefer-image-digest")) {
        exported.response.remove(CONFIG_DIGEST);
    }
    exported.metadata = describe(node_build, executor, &build, &exported.response).await?;
    executor.enter_stage("output");
    let (executor, definition) = (executor.clone(), resolved.definition.clone());
    blocking(move || {
        caches::index_local(
            &solve_exports.cache_exports,
            &exported.response,
            executor.environment(),
        )?;
        let owner = Owner { step: &definition.name, place: definition.place_of("output") };
        for (export, staged) in exports.iter().zip(staged) {
            exported.put_in_place(export, staged, &owner, &executor)?;
        }
        Ok(exported)
    })
    .await
}

fn writes_remotely(exports: &[Export], solve_exports: &Exports) -> bool {
    let is_remote = |cache: &Backend| !is_inline(cache) && cache.kind != "local";
    exports.iter().any(Export::pushes) || solve_exports.cache_exports.iter().any(is_remote)
}

/// Builds and exports once. The outer error is the build's, and the inner one the export's.
async fn attempt(
    resolved: &ResolvedTarget,
    node_build: &NodeBuild,
    executor: &Executor,
    exports: &[Export],
    solve_exports: &Exports,
) -> Result<Result<Received>> {
    let stays_in_builder = exports.iter().all(|export| export.to == Destination::Builder)
        && !exports.iter().any(Export::pushes)
        && solve_exports.cache_exports.iter().all(is_inline);
    if stays_in_builder && !node_build.has_work_after_build(resolved, executor) {
        let (build, response) =
            node_build.build_and_export(resolved, executor, solve_exports).await?;
        return Ok(Ok(Received { build, response, staged: Vec::new() }));
    }
    let evaluated = node_build.build(resolved, executor, solve_exports).await?;
    executor.enter_stage(if writes_remotely(exports, solve_exports) { "push" } else { "output" });
    let mut received = Received { build: evaluated.id().into(), ..Received::default() };
    let (mut sinks, mut loads) = (HashMap::new(), Vec::new());
    for (position, export) in exports.iter().enumerate() {
        let (sink, staged) = stage(export, node_build, executor, &mut loads)?;
        sinks.extend(sink.map(|sink| (position, sink)));
        received.staged.push(staged);
    }
    Ok(match tokio::join!(evaluated.export(sinks), try_join_all(loads)) {
        (Ok(response), Ok(_)) => Ok(Received { response, ..received }),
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
    node_build: &NodeBuild,
    executor: &Executor,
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
            node_build.sessions.own.amend(|attachables| {
                attachables.layouts.extend([("export".into(), layout.clone())])
            });
            // It has no sink, but must take its turn like an export that has.
            (Some(Sink::Bytes(Box::new(tokio::io::sink()))), Staged::Nothing)
        }
        Destination::Engine(context) => {
            let engine = executor.builders.engine_of(context.as_deref(), executor.environment())?;
            let (writer, archive) = tokio::io::duplex(BUFFER);
            loads.push(images::load(engine, archive).boxed());
            (Some(Sink::Bytes(Box::new(writer))), Staged::Nothing)
        }
        Destination::Folder { path, .. } => {
            // On the file system of the destination, which need not exist yet.
            let existing = path.ancestors().find(|above| above.is_dir());
            let files = Arc::new(ReceivedFiles::within(existing.unwrap_or(path))?);
            (Some(Sink::Files(files.clone())), Staged::Files(files))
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
            let file = tempfile::tempfile_in(executor.workspace.store.scratch())?;
            (writing(file.try_clone()?), Staged::ForStdout(file))
        }
    })
}

/// An engine with the containerd store takes an OCI archive, and any other takes only one image.
async fn choose_archive(
    export: &mut Export,
    node_build: &NodeBuild,
    executor: &Executor,
) -> Result<()> {
    let options = &node_build.request.options;
    let is_index = options.get("platform").is_some_and(|platforms| platforms.contains(','));
    if let Destination::Engine(context) = &export.to {
        let engine = executor.builders.engine_of(context.as_deref(), executor.environment())?;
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
    node_build: &NodeBuild,
    executor: &Executor,
    build: &str,
    response: &Attributes,
) -> Result<Metadata> {
    let mut described = metadata::of_response(response);
    let reference = format!("{}/{}/{build}", executor.builders.name, node_build.client.node().name);
    described.insert("buildx.build.ref".into(), reference.into());
    if let Some(detail) = Detail::wanted(executor.environment())
        .filter(|_| executor.workspace.settings.wants_metadata)
    {
        let predicates = node_build.client.provenance(build).await?;
        let entries =
            predicates.iter().map(|(platform, json)| metadata::provenance(platform, json, detail));
        described.extend(entries.flatten());
    }
    Ok(described)
}

impl Exported {
    fn put_in_place(
        &mut self,
        export: &Export,
        staged: Staged,
        owner: &Owner,
        executor: &Executor,
    ) -> Result<()> {
        let publisher = &executor.workspace.publisher;
        match (staged, &export.to) {
            (Staged::Files(files), Destination::Folder { path, delete }) => {
                for (path, _) in
                    files.entries().iter().filter(|(_, it)| it.kind == ReceivedKind::Special)
                {
                    let line = format!("left out the device or pipe {}\n", path.display());
                    executor.reporter.record(line.as_bytes())?;
                }
                let placed = publisher.write_export(owner, &files, path, *delete)?;
                self.emptied.extend(placed.first().filter(|_| *delete).map(|top| top.path.clone()));
                self.placed.extend(placed);
            }
            (Staged::File(draft), Destination::File(path)) => {
                self.placed.push(publisher.write_archive(owner, draft, path)?);
            }
            (Staged::ForStdout(mut file), _) => {
                file.rewind()?;
                executor.workspace.settings.results().for_stdout = Some(file);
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
