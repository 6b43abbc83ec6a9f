//! From a target and its inputs to the request for one node, and the sessions that serve it.

pub mod caches;
pub mod context_build;
pub mod git;
mod inputs;
pub mod options;
pub mod policy;
pub mod secrets;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

pub use self::caches::Caches;
use self::context_build::Address;
pub use self::context_build::ContextBuild;
pub use self::git::Checkout;
pub use self::inputs::{Context, Dockerfile, Inputs, Parent};
pub use self::secrets::Agent;
use super::compat::{ContextStages, Support};
use super::node_build::NodeBuild;
use super::{Executor, ResolvedTarget};
use crate::blocking::blocking;
use crate::digest::Digest;
use crate::engine::buildkit::{Attachables, Client, Exports, Request};
use crate::error::Problem;
use crate::files::Folder;

/// A request while its contexts are added.
pub struct RequestBuilder<'a> {
    pub resolved: &'a ResolvedTarget,
    pub executor: &'a Executor,
    node: usize,
    client: &'a Arc<Client>,
    pub support: Support<'a>,
    pub request: Request,
    pub attachables: Attachables,
    pub context_builds: Vec<ContextBuild>,
}

/// `is_split` says that other nodes build the rest of the target's platforms.
pub async fn prepare(
    resolved: &ResolvedTarget,
    executor: &Executor,
    node: usize,
    platforms: &[String],
    is_split: bool,
) -> Result<NodeBuild> {
    let mut builder = RequestBuilder::new(resolved, executor, node).await?;
    builder.add_platforms(platforms, is_split)?;
    builder.add_context().await?;
    let context_stages = match ContextStages::make(&mut builder).await? {
        Some(context_stages) => context_stages,
        None => builder.add_named_contexts().await.map(|()| ContextStages::default())?,
    };
    let RequestBuilder { client, support, mut request, mut attachables, context_builds, .. } =
        builder;
    let (target, builders, environment) =
        (&resolved.target, &executor.builders, executor.environment());
    options::apply(&mut request, target, &support, environment)?;
    let proxies = options::proxies(&builders.docker_config, builders.engine.address(), target);
    request.options.extend(proxies.into_iter().chain(resolved.git_labels.clone()));
    if git::wants_provenance(environment)
        && support.features.has("exporter.image.attestations")
        && let Some(checkout) = git::checkout(&resolved.inputs, &executor.workspace).await
    {
        request.options.extend(checkout.provenance(&attachables));
    }
    let caches = Caches::of(target, &support, environment, &mut attachables)?;
    caches.warnings.iter().for_each(|warning| executor.reporter.warn(warning.clone()));
    request.cache_imports = caches.imports.clone();
    let sessions = client.serve(attachables, &mut request).await?;
    let (client, first) = (client.clone(), OnceCell::new());
    Ok(NodeBuild { client, request, sessions, caches, context_builds, context_stages, first })
}

impl<'a> RequestBuilder<'a> {
    async fn new(
        resolved: &'a ResolvedTarget,
        executor: &'a Executor,
        node: usize,
    ) -> Result<Self> {
        let (client, workspace) = (&executor.builders.clients[node], &executor.workspace);
        let support = Support::of(client).await?;
        let mut attachables = Attachables {
            keychain: Some(executor.builders.registry.keychain().clone()),
            withheld: workspace.withheld(),
            ..resolved.credentials.clone()
        };
        for folder in resolved.inputs.folders().filter(|it| matches!(it, Folder::Disk(_))) {
            let (store, id) = (workspace.store.clone(), folder.identity());
            let log = workspace.sent.get(id, blocking(move || store.sent_log(id))).await?;
            attachables.sent.insert(id, log);
        }
        let request = Request { frontend: "dockerfile.v0".into(), ..Request::default() };
        let context_builds = Vec::new();
        Ok(Self { resolved, executor, node, client, support, request, attachables, context_builds })
    }

    async fn add_context(&mut self) -> Result<()> {
        let dockerfile = &self.resolved.inputs.dockerfile;
        self.set("filename", &dockerfile.name);
        if let Some(folder) = &dockerfile.folder {
            self.attachables.folders.insert("dockerfile".into(), folder.clone());
            if dockerfile.path().is_none()
                || matches!(self.resolved.inputs.context, Context::Remote(_))
            {
                self.set("dockerfilekey", "dockerfile");
            }
        }
        match &self.resolved.inputs.context {
            Context::Folder(folder) => {
                drop(self.attachables.folders.insert("context".into(), folder.clone()))
            }
            Context::Remote(address) => self.add_remote_context(address).await?,
            Context::Image(_) | Context::Layout(..) | Context::Parent(_) => {}
        }
        Ok(())
    }

    async fn add_remote_context(&mut self, text: &str) -> Result<()> {
        let (address, dockerfile) = (Address::new(text), &self.resolved.inputs.dockerfile);
        if dockerfile.folder.is_none() && !policy::is_waived(&self.resolved.target) {
            let name = policy::file_name(dockerfile);
            if self.remote_has(&address, &name).await? {
                return Err(policy::refusal(&format!("the context has the policy `{name}`")).into());
            }
        }
        if address.is_supported(&self.support) {
            self.set("context", text);
            if address.has_query() {
                options::require_capability(&mut self.request, "gitquerystring");
            }
            return Ok(());
        }
        let definition = self.fetch(&address).await?.definition();
        let names =
            ["context"].into_iter().chain(dockerfile.folder.is_none().then_some("dockerfile"));
        self.request.inputs.extend(names.map(|name| (name.into(), definition.clone())));
        Ok(())
    }

    async fn add_named_contexts(&mut self) -> Result<()> {
        for (key, context) in &self.resolved.inputs.named {
            options::require_capability(&mut self.request, "contexts+forward");
            let source = match context {
                Context::Image(reference) => format!("docker-image://{reference}"),
                Context::Folder(folder) => self.add_folder(key, folder),
                Context::Layout(layout, digest) => {
                    self.support.require("source.ocilayout", "`oci-layout://` contexts", "0.11")?;
                    let store = Digest::of(layout.0.as_os_str().as_encoded_bytes()).short();
                    self.attachables.layouts.insert(format!("oci:{store}"), layout.clone());
                    format!("oci-layout://{store}@{}", digest.oci())
                }
                Context::Remote(text) if Address::new(text).is_supported(&self.support) => {
                    if Address::new(text).has_query() {
                        options::require_capability(&mut self.request, "gitquerystring+forward");
                    }
                    text.clone()
                }
                Context::Remote(text) => {
                    let fetched = self.fetch(&Address::new(text)).await?;
                    fetched.add_as_context(&mut self.request, key, &format!("remote:{key}"));
                    continue;
                }
                Context::Parent(parent) => {
                    self.add_parent(key, parent).await?;
                    continue;
                }
            };
            self.set(&format!("context:{key}"), &source);
        }
        Ok(())
    }

    async fn add_parent(&mut self, key: &str, parent: &Parent) -> Result<()> {
        let (resolved, executor) = (&parent.resolved, self.executor);
        let node_build =
            resolved.node_builds(executor).await?.get(&self.node).ok_or_else(|| {
                Problem::failed(format!(
                    "`{}` builds on `{}`, which {} does not build",
                    self.resolved.name,
                    resolved.name,
                    self.client.name()
                ))
                .hint("give both the same `platforms`")
            })?;
        let solved = match self.resolved.target.call {
            Some(_) => {
                node_build
                    .solve(resolved, executor, node_build.request.clone(), &Exports::internal())
                    .await?
                    .1
            }
            None => node_build.result(resolved, executor).await?.clone(),
        };
        solved.add_as_context(&mut self.request, key, &format!("target:{}", resolved.name));
        // The daemon checks the parent's operations again as part of this build.
        let inherited =
            node_build.request.entitlements.iter().filter(|granted| *granted == "network.host");
        self.request.entitlements.extend(inherited.cloned());
        Ok(())
    }

    fn set(&mut self, key: &str, value: &str) {
        self.request.options.insert(key.into(), value.into());
    }

    fn add_platforms(&mut self, platforms: &[String], is_split: bool) -> Result<(), Problem> {
        if platforms.len() > 1 {
            self.support.require_manifests("several `platforms` in one target")?;
        }
        if !platforms.is_empty() {
            self.set("platform", &platforms.join(","));
        }
        if is_split {
            self.set("multi-platform", "true");
        }
        Ok(())
    }

    /// Serves `folder` as the named context `key`, and gives the frontend's name for it.
    fn add_folder(&mut self, key: &str, folder: &Folder) -> String {
        let name =
            if matches!(key, "context" | "dockerfile") { format!("_{key}") } else { key.into() };
        self.attachables.folders.insert(name.clone(), folder.clone());
        format!("local:{name}")
    }
}
