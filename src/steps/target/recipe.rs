//! From a target and its inputs to a request for each daemon that has a share in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tokio::sync::OnceCell;

use super::caches::Caches;
use super::git::{self, Checkout};
use super::helper::{Address, Helper};
use super::inputs::{Context, Inputs};
use super::part::{First, Part};
use super::secrets::{self, Agent};
use super::stand_ins::StandIns;
use super::support::Support;
use super::unordered::Sources;
use super::{Builders, Parent, Work, options, policy};
use crate::bakefile::Target;
use crate::digest::Digest;
use crate::engine::buildkit::{Attachables, Attributes, Client, Exports, Request, Source};
use crate::engine::host::Image;
use crate::environment::Environment;
use crate::error::Problem;
use crate::files::Folder;
use crate::steps::step::Step;
use crate::steps::{blocking, project_files};

/// A target that is ready to be built, by its own step or for a target that builds on it.
pub struct Recipe {
    pub name: String,
    pub target: Arc<Target>,
    pub inputs: Inputs,
    /// Whether later builds must get the very result of the first.
    pub is_shared: bool,
    /// The options that come from this machine, and are part of the result.
    pub ambient: Attributes,
    pub credentials: Attachables,
    pub image: OnceCell<Image>,
    parts: OnceCell<BTreeMap<usize, Part>>,
    _agents: Vec<Agent>,
}

/// A part while it is put together.
pub struct Draft<'a> {
    pub client: &'a Arc<Client>,
    pub support: Support<'a>,
    pub request: Request,
    pub offer: Attachables,
    pub helpers: Vec<Helper>,
}

impl Recipe {
    pub async fn new(
        step: &Step,
        target: &Target,
        builders: &Builders,
        is_shared: bool,
    ) -> Result<Self> {
        let target = Arc::new(target.clone());
        let inputs = Inputs::gather(step, &target).await?;
        policy::refuse_local(step, &target, &inputs.dockerfile)?;
        let (mut credentials, agents) = secrets::offer(step, &target).await?;
        credentials.keychain = Some(builders.registry.keychain().clone());
        let environment = step.environment();
        let mut ambient = Attributes::new();
        if git::wants_labels(environment)
            && let Some(checkout) = checkout(&inputs, builders, environment).await
        {
            ambient = checkout.labels(inputs.dockerfile.path().as_deref());
        }
        let (name, image, parts) = (step.name().into(), OnceCell::new(), OnceCell::new());
        Ok(Self {
            name,
            target,
            inputs,
            is_shared,
            ambient,
            credentials,
            image,
            parts,
            _agents: agents,
        })
    }

    /// By the position of the daemon. It is boxed because a part needs those of its parents.
    pub fn parts<'a>(&'a self, work: &'a Work) -> BoxFuture<'a, Result<&'a BTreeMap<usize, Part>>> {
        let making = async move {
            let shares = work.builders.assign(&self.target.platforms).await?;
            let is_split = shares.len() > 1;
            let parts =
                shares.iter().map(|(&node, platforms)| self.part(work, node, platforms, is_split));
            let parts = try_join_all(parts).await?;
            Ok(shares.keys().copied().zip(parts).collect())
        };
        self.parts.get_or_try_init(|| making).boxed()
    }

    /// What each part that has been built found out.
    pub fn built(&self) -> impl Iterator<Item = &First> {
        self.parts.get().into_iter().flat_map(BTreeMap::values).filter_map(|part| part.first.get())
    }

    /// What those parts read.
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::default();
        for part in self.parts.get().into_iter().flat_map(BTreeMap::values) {
            let own = part.first.get().map(|first| (&part.sessions, &first.solved));
            let helpers = part.helpers.iter().map(|helper| (&helper.sessions, &helper.solved));
            for (sessions, solved) in helpers.chain(own) {
                for source in solved.sources().into_iter().flatten() {
                    match source {
                        Source::Image(name) => sources.images.push(name),
                        Source::Folder { session, name, filter }
                            if let Some(Folder::Disk(folder)) =
                                sessions.by_id(&session).and_then(|it| it.folder(&name)) =>
                        {
                            sources.folders.push((folder, filter));
                        }
                        Source::Folder { .. } | Source::Remote { .. } => {}
                    }
                }
            }
        }
        sources
    }

    async fn part(
        &self,
        work: &Work,
        node: usize,
        platforms: &[String],
        is_split: bool,
    ) -> Result<Part> {
        let (client, environment) = (&work.builders.clients[node], work.step.environment());
        let request = Request { frontend: "dockerfile.v0".into(), ..Request::default() };
        let (support, offer) = (Support::of(client).await?, self.credentials.clone());
        let mut draft = Draft { client, support, request, offer, helpers: Vec::new() };
        draft.offer.withheld = project_files::withheld(&work.step);
        for folder in self.inputs.folders().filter(|folder| matches!(folder, Folder::Disk(_))) {
            let (store, id) = (work.step.store().clone(), folder.identity());
            let log = work.builders.sent.get(id, blocking(move || store.sent_log(id))).await?;
            draft.offer.sent.insert(id, log);
        }
        draft.add_platforms(platforms, is_split)?;
        self.add_context(&mut draft, work).await?;
        let stand_ins = match StandIns::make(self, &mut draft, work).await? {
            Some(stand_ins) => stand_ins,
            None => self
                .add_named_contexts(&mut draft, work, node)
                .await
                .map(|()| StandIns::default())?,
        };
        let Draft { support, mut request, mut offer, helpers, .. } = draft;
        options::apply(&mut request, &self.target, &support, environment)?;
        let proxies = options::proxies(
            &work.builders.docker_config,
            work.builders.engine.address(),
            &self.target,
        );
        request.options.extend(proxies.into_iter().chain(self.ambient.clone()));
        if git::wants_provenance(environment)
            && support.features.has("exporter.image.attestations")
            && let Some(checkout) = checkout(&self.inputs, &work.builders, environment).await
        {
            request.options.extend(checkout.provenance(&offer));
        }
        let caches = Caches::of(&self.target, &support, environment, &mut offer)?;
        caches.warnings.iter().for_each(|warning| work.step.reporter.warn(warning.clone()));
        request.cache_imports = caches.imports.clone();
        let sessions = client.serve(offer, &mut request).await?;
        Ok(Part {
            client: client.clone(),
            request,
            sessions,
            caches,
            helpers,
            stand_ins,
            first: OnceCell::new(),
        })
    }

    async fn add_context(&self, draft: &mut Draft<'_>, work: &Work) -> Result<()> {
        let dockerfile = &self.inputs.dockerfile;
        draft.set("filename", &dockerfile.name);
        if let Some(folder) = &dockerfile.folder {
            draft.offer.folders.insert("dockerfile".into(), folder.clone());
            if dockerfile.path().is_none() || matches!(self.inputs.context, Context::Remote(_)) {
                draft.set("dockerfilekey", "dockerfile");
            }
        }
        match &self.inputs.context {
            Context::Folder(folder) => {
                drop(draft.offer.folders.insert("context".into(), folder.clone()))
            }
            Context::Remote(address) => self.add_remote_context(draft, work, address).await?,
            Context::Image(_) | Context::Layout(..) | Context::Parent(_) => {}
        }
        Ok(())
    }

    async fn add_remote_context(
        &self,
        draft: &mut Draft<'_>,
        work: &Work,
        text: &str,
    ) -> Result<()> {
        let (address, dockerfile) = (Address::new(text), &self.inputs.dockerfile);
        if dockerfile.folder.is_none() && !policy::is_waived(&self.target) {
            let name = policy::file_name(dockerfile);
            if draft.remote_has(&address, &name, &work.watch).await? {
                return Err(policy::refusal(&format!("the context has the policy `{name}`")).into());
            }
        }
        if address.suits(&draft.support) {
            draft.set("context", text);
            if address.has_query() {
                options::demand(&mut draft.request, "gitquerystring");
            }
            return Ok(());
        }
        let definition = draft.fetch(&address, &work.watch).await?.definition();
        let names =
            ["context"].into_iter().chain(dockerfile.folder.is_none().then_some("dockerfile"));
        draft.request.inputs.extend(names.map(|name| (name.into(), definition.clone())));
        Ok(())
    }

    async fn add_named_contexts(
        &self,
        draft: &mut Draft<'_>,
        work: &Work,
        node: usize,
    ) -> Result<()> {
        for (key, context) in &self.inputs.named {
            options::demand(&mut draft.request, "contexts+forward");
            let source = match context {
                Context::Image(reference) => format!("docker-image://{reference}"),
                Context::Folder(folder) => draft.add_folder(key, folder),
                Context::Layout(layout, digest) => {
                    draft.support.require(
                        "source.ocilayout",
                        "`oci-layout://` contexts",
                        "0.11",
                    )?;
                    let store = Digest::of(layout.0.as_os_str().as_encoded_bytes()).short();
                    draft.offer.layouts.insert(format!("oci:{store}"), layout.clone());
                    format!("oci-layout://{store}@{}", digest.oci())
                }
                Context::Remote(text) if Address::new(text).suits(&draft.support) => {
                    if Address::new(text).has_query() {
                        options::demand(&mut draft.request, "gitquerystring+forward");
                    }
                    text.clone()
                }
                Context::Remote(text) => {
                    let fetched = draft.fetch(&Address::new(text), &work.watch).await?;
                    fetched.offer(&mut draft.request, key, &format!("remote:{key}"));
                    continue;
                }
                Context::Parent(parent) => {
                    self.add_parent(draft, work, node, key, parent).await?;
                    continue;
                }
            };
            draft.set(&format!("context:{key}"), &source);
        }
        Ok(())
    }

    async fn add_parent(
        &self,
        draft: &mut Draft<'_>,
        work: &Work,
        node: usize,
        key: &str,
        parent: &Parent,
    ) -> Result<()> {
        let recipe = &parent.recipe;
        let part = recipe.parts(work).await?.get(&node).ok_or_else(|| {
            Problem::failed(format!(
                "`{}` builds on `{}`, which {} does not build",
                self.name,
                recipe.name,
                draft.client.name()
            ))
            .hint("give both the same `platforms`")
        })?;
        let solved = match self.target.call {
            Some(_) => {
                part.solve(recipe, work, part.request.clone(), &Exports::internal()).await?.1
            }
            None => part.result(recipe, work).await?.clone(),
        };
        solved.offer(&mut draft.request, key, &format!("target:{}", recipe.name));
        // The daemon checks the parent's operations again as part of this build.
        let inherited =
            part.request.entitlements.iter().filter(|granted| *granted == "network.host");
        draft.request.entitlements.extend(inherited.cloned());
        Ok(())
    }
}

impl Draft<'_> {
    pub fn set(&mut self, key: &str, value: &str) {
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
        self.offer.folders.insert(name.clone(), folder.clone());
        format!("local:{name}")
    }
}

async fn checkout(
    inputs: &Inputs,
    builders: &Builders,
    environment: &Environment,
) -> Option<Checkout> {
    let Context::Folder(Folder::Disk(context)) = &inputs.context else { return None };
    let root = git::root_of(context)?;
    let reading = Checkout::read(root, environment).map(Ok);
    builders.checkouts.get(root.into(), reading).await.ok()
}
