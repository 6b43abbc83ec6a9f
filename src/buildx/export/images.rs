//! Images in a Docker engine: naming, loading and pushing.

use std::future::ready;

use anyhow::{Context, Result};
use bollard::errors::Error::DockerResponseServerError;
use bollard::query_parameters::{ImportImageOptions, PushImageOptions};
use futures::TryStreamExt;
use tokio::io::DuplexStream;
use tokio_util::io::ReaderStream;

use crate::digest::Digest;
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::registry::{Keychain, Reference};

pub const DIGEST: &str = "containerimage.digest";
pub const CONFIG_DIGEST: &str = "containerimage.config.digest";

/// A name that is the same on every run of this project, so that old images do not keep theirs.
pub fn local_name(purpose: &str, name: &str, environment: &Environment) -> String {
    let project = environment.working_dir().as_os_str().as_encoded_bytes();
    let id = Digest::of([project, b"\0", name.as_bytes()].concat()).short();
    let readable = String::from_iter(name.trim_start_matches(['-', '.']).chars().take(100));
    format!("localhost/vbake/{purpose}:{readable}_{id}")
}

pub async fn id_of(engine: &Endpoint, name: &str) -> Result<Option<String>> {
    match engine.docker().inspect_image(name).await {
        Err(DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        found => Ok(found.map_err(|error| engine.explain(error))?.id),
    }
}

/// Whether `engine` keeps whole manifests, and so can load several platforms and attestations.
pub async fn has_containerd_store(engine: &Endpoint) -> Result<bool> {
    let info = engine.docker().info().await.map_err(|error| engine.explain(error))?;
    let mut facts = info.driver_status.into_iter().flatten().flatten();
    Ok(facts.any(|fact| fact.starts_with("io.containerd.snapshotter")))
}

pub async fn load(engine: Endpoint, archive: DuplexStream) -> Result<()> {
    let options = ImportImageOptions { quiet: true, ..Default::default() };
    let archive = ReaderStream::with_capacity(archive, 256 << 10);
    let docker = engine.docker();
    let loading =
        docker.import_image_stream(options, archive, None).try_for_each(|_| ready(Ok(())));
    loading.await.map_err(|error| engine.explain(error)).context("cannot load the image")
}

/// Has the engine push an image of its classic store, and gives the manifest's digest.
pub async fn push(engine: &Endpoint, reference: &Reference, keychain: &Keychain) -> Result<Digest> {
    let login = keychain.for_engine(&reference.registry).await?;
    let options = PushImageOptions { tag: Some(reference.version()), ..Default::default() };
    let docker = engine.docker();
    let last = |found, report: bollard::models::PushImageInfo| async move {
        let words = report.status.as_deref().unwrap_or_default().split_whitespace();
        Ok(words
            .skip_while(|word| *word != "digest:")
            .nth(1)
            .and_then(|word| word.parse().ok())
            .or(found))
    };
    let pushed =
        docker.push_image(&reference.name(), Some(options), Some(login)).try_fold(None, last).await;
    let digest = pushed
        .map_err(|error| engine.explain(error))
        .with_context(|| format!("cannot push {reference}"))?;
    digest.with_context(|| format!("the engine did not say what it pushed as {reference}"))
}
