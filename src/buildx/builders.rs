//! The builder that targets run on: its nodes, and the engine and registries around it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::select_all;

use super::{ExpectedImage, Settings};
use crate::bakefile;
use crate::engine::builder::Builder;
use crate::engine::buildkit::Client;
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::once::Once;
use crate::registry::{self, DockerConfig, Platform};

pub struct Builders {
    pub name: String,
    pub clients: Vec<Arc<Client>>,
    /// Where images are loaded: the engine that builds, or else the usual one.
    pub engine: Endpoint,
    pub(super) registry: registry::Client,
    pub(super) docker_config: DockerConfig,
    pub(super) deadline: Duration,
    pub(super) checked_images: Once<ExpectedImage, bool>,
}

impl Builders {
    pub fn new(
        settings: &Settings,
        engine: Endpoint,
        deadline: Duration,
        environment: &Environment,
    ) -> Result<Self> {
        let builder = Builder::resolve(settings.builder.as_deref(), &engine, environment)?;
        let client = |node| Arc::new(Client::new(node, deadline));
        Ok(Self {
            engine: builder.nodes[0].engine().cloned().unwrap_or(engine),
            name: builder.name,
            clients: builder.nodes.into_iter().map(client).collect(),
            registry: registry::Client::new(environment).with_insecure(builder.insecure_registries),
            docker_config: DockerConfig::load(environment)?,
            deadline,
            checked_images: Once::default(),
        })
    }

    /// Makes later checks of images ask again, as a tag may have moved.
    pub fn forget_checked_images(&self) {
        self.checked_images.clear();
    }

    /// The engine of a Docker context, or else [`Self::engine`].
    pub(super) fn engine_of(
        &self,
        context: Option<&str>,
        environment: &Environment,
    ) -> Result<Endpoint> {
        context.map_or(Ok(self.engine.clone()), |name| Endpoint::of_context(name, environment))
    }

    /// A client that may reach `reference` without TLS if `insecure`.
    pub(super) fn registry_for(
        &self,
        reference: &registry::Reference,
        insecure: bool,
    ) -> registry::Client {
        match insecure {
            true => self.registry.clone().with_insecure([reference.registry.clone()]),
            false => self.registry.clone(),
        }
    }

    /// Does `work`, unless a daemon falls silent first.
    pub(super) async fn watched<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let silences = self.clients.iter().map(|client| Box::pin(client.silence()));
        tokio::select! {
            outcome = work => outcome,
            (silent, ..) = select_all(silences) => Err(silent.into()),
        }
    }

    /// Which daemon, by its position, builds which of `platforms`.
    pub(super) async fn assign(
        &self,
        platforms: &[bakefile::Platform],
    ) -> Result<BTreeMap<usize, Vec<String>>> {
        let mut assigned: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for platform in platforms.iter().map(ToString::to_string) {
            assigned.entry(self.best_for(&platform).await?).or_default().push(platform);
        }
        if assigned.is_empty() {
            assigned.insert(0, Vec::new());
        }
        Ok(assigned)
    }

    /// A node that was given the platform, else one that runs it natively, else one that emulates it.
    async fn best_for(&self, platform: &str) -> Result<usize> {
        let Some(wanted) = Platform::parse(platform).filter(|_| self.clients.len() > 1) else {
            return Ok(0);
        };
        if let Some(given) =
            self.clients.iter().position(|client| client.node().platforms.contains(&wanted))
        {
            return Ok(given);
        }
        let mut ranked = Vec::new();
        for (position, client) in self.clients.iter().enumerate() {
            let rank = client.platforms().await?.iter().position(|found| *found == wanted);
            ranked.extend(rank.map(|rank| (rank, position)));
        }
        Ok(ranked.into_iter().min().map_or(0, |(_, position)| position))
    }
}
