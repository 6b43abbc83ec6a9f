//! What jobs take from a target: its image in the engine, or its files in the store.

use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::batch;
use super::images::{CONFIG_DIGEST, DIGEST, local_name};
use super::outputs::{Destination, Export};
use crate::blocking::blocking;
use crate::buildx::compat::Support;
use crate::buildx::{Executor, ResolvedTarget};
use crate::engine::buildkit::{ReceivedFiles, ReceivedKind};
use crate::engine::docker::DockerHost;
use crate::engine::host::{Host, Image};
use crate::error::Problem;
use crate::files::{FileNode, Node, Tree};
use crate::store::Store;

/// The name under which [`image`] loads it.
pub fn image_name(resolved: &ResolvedTarget) -> String {
    local_name("target", &resolved.name, &resolved.workspace.environment)
}

/// The target's image, in the engine, under a name of our own.
pub async fn image<'a>(resolved: &'a ResolvedTarget, executor: &Executor) -> Result<&'a Image> {
    let making = async {
        let node_builds = resolved.node_builds(executor).await?;
        let (Some(node_build), 1) = (node_builds.values().next(), node_builds.len()) else {
            let problem = Problem::invalid(format!(
                "`{}` is built on several nodes, so no job can run in it",
                resolved.name
            ));
            return Err(problem.hint("give it one platform").into());
        };
        let name = image_name(resolved);
        let mut export = Export::new("docker", Destination::Engine(None));
        export.set("name", &name);
        export.adapt(&Support::of(&node_build.client).await?)?;
        let response =
            batch::export_internal(resolved, node_build, executor, export).await?.response;
        let (builders, environment) = (&executor.builders, executor.environment());
        let host = DockerHost::new(builders.engine.clone(), environment, builders.deadline);
        // By its id, which depends on the image store: another run may have moved the name.
        for id in [DIGEST, CONFIG_DIGEST].into_iter().filter_map(|key| response.get(key)) {
            if let Some(image) = host.find_image(id, None).await? {
                return Ok(Image { name, ..image });
            }
        }
        anyhow::bail!("`{name}` was built, but is not in {}", builders.engine)
    };
    resolved.image.get_or_try_init(|| making).await
}

/// The final stage, in the store.
pub async fn files(resolved: &ResolvedTarget, executor: &Executor) -> Result<Tree> {
    let mut files = Tree::default();
    for node_build in resolved.node_builds(executor).await?.values() {
        let store = executor.workspace.store.clone();
        let scratch = Destination::Folder { path: store.scratch().into(), delete: false };
        let export = Export::new("local", scratch);
        let received = batch::export_internal(resolved, node_build, executor, export).await?;
        let received = received.files().context("files were asked for")?;
        files.graft("", &blocking(move || into_store(&received, &store)).await?)?;
    }
    Ok(files)
}

/// Keeps all of `received` in the store.
fn into_store(received: &ReceivedFiles, store: &Store) -> Result<Tree> {
    let text = |path: &Path| {
        let refusal = || Problem::failed(format!("the name `{}` is not UTF-8", path.display()));
        path.to_str().map(String::from).ok_or_else(refusal)
    };
    let mut tree = Tree::default();
    for (path, entry) in received.entries().iter() {
        let node = match &entry.kind {
            ReceivedKind::Folder => Node::Folder,
            ReceivedKind::Link(to) => Node::Link(text(to)?),
            ReceivedKind::HardLink(first) => {
                tree.get(&text(first)?).cloned().context("a link is out of order")?
            }
            &ReceivedKind::File { sha256, size } => {
                let file = FileNode { sha256, size, executable: entry.mode & 0o100 != 0 };
                let draft = store.draft()?;
                fs_err::rename(received.bytes_of(path), draft.path())?;
                let (_, name) = draft.into_parts();
                store.adopt_hashed(
                    NamedTempFile::from_parts(std::fs::File::open(&name)?, name),
                    &file,
                )?;
                Node::File(file)
            }
            ReceivedKind::Special => continue,
        };
        tree.insert(text(path)?, node)?;
    }
    Ok(tree)
}
