//! Pushing: retries, and the pushes that BuildKit leaves to us.

use anyhow::{Context, Result};

use super::images::{self, CONFIG_DIGEST, DIGEST};
use super::outputs::Export;
use crate::buildx::Executor;
use crate::digest::Digest;
use crate::engine::buildkit::Attributes;
use crate::error::{Fault, Problem};
use crate::network::ErrorClass;
use crate::registry::{Backoff, Document, Reference};

/// Retries one push after a 429, a 5xx or a network failure. Daemons pass on a registry's answer only as text.
#[derive(Default)]
pub struct PushRetries(Backoff);

impl PushRetries {
    /// Waits if `error` may pass, and otherwise gives it back with what to do about it.
    pub async fn wait_or_fail(&mut self, error: anyhow::Error, executor: &Executor) -> Result<()> {
        let mut problem = Problem::flatten(&error);
        let class = ErrorClass::of_message(&problem.message);
        if problem.fault == Fault::Unreachable || !class.is_worth_retrying() {
            if class.is_denied() {
                problem =
                    problem.hint("check the name, and that your `docker login` may write there");
            }
            return Err(problem.into());
        }
        executor.reporter.line(format!("{}; trying again", problem.message)).await?;
        if self.0.pause(None).await {
            return Ok(());
        }
        Err(Problem::unreachable(problem.message)
            .hint("the build is cached: run it again to push")
            .into())
    }
}

/// Has an engine with the classic store push `export`, as its BuildKit cannot.
pub async fn from_engine(
    export: &Export,
    response: &mut Attributes,
    executor: &Executor,
) -> Result<()> {
    let (engine, keychain) = (&executor.builders.engine, executor.builders.registry.keychain());
    for name in export.names() {
        let (reference, mut retries) = (name.parse::<Reference>()?, PushRetries::default());
        let digest = loop {
            let pushing = images::push(engine, &reference, keychain);
            match executor.status.task(format!("pushing {name}"), pushing).await {
                Ok(digest) => break digest,
                Err(error) => retries.wait_or_fail(error, executor).await?,
            }
        };
        if let Some(id) = response.insert(DIGEST.into(), digest.oci()) {
            response.entry(CONFIG_DIGEST.into()).or_insert(id);
        }
    }
    Ok(())
}

/// Makes `export` push one node's image without a tag, which only the joined index gets.
pub fn by_digest(export: &mut Export) -> Result<(), Problem> {
    let repositories = export.names().map(|name| Ok(name.parse::<Reference>()?.name()));
    let repositories: std::collections::BTreeSet<String> =
        repositories.collect::<Result<_, Problem>>()?;
    export.set("name", Vec::from_iter(repositories).join(","));
    export.set("push-by-digest", "true");
    Ok(())
}

/// Pushes one index of all that the indexes `pushed` hold, under each name of `export`.
pub async fn join(export: &Export, pushed: &[Digest], executor: &Executor) -> Result<Digest> {
    let names = export.names().map(str::parse).collect::<Result<Vec<Reference>, _>>()?;
    let first = names.first().context("a pushed image has a name")?;
    let client = |name| executor.builders.registry_for(name, export.is_on("registry.insecure"));
    let mut indexes = Vec::new();
    for &digest in pushed {
        indexes.push(client(first).manifest(&first.with_digest(digest)).await?.manifest);
    }
    let children = indexes.iter().flat_map(|index| index.children()).cloned().collect();
    let mut index = indexes.into_iter().next().context("no node pushed an image")?;
    index.manifests = Some(children);
    let index = Document::of(index);
    for name in &names {
        client(name).put_manifest(name, &index).await?;
    }
    Ok(index.descriptor.digest)
}
