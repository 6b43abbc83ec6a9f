//! What all the targets of a run share: the builder's daemons, and the results that they gather.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use futures::future::select_all;
use tokio::sync::Semaphore;

use super::call::Answer;
use super::destination::Folders;
use super::git::Checkout;
use super::metadata::Metadata;
use super::proof::Proof;
use crate::bakefile;
use crate::digest::Digest;
use crate::engine::builder::Builder;
use crate::engine::buildkit::{Client, Warning};
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::files::SentLog;
use crate::once::Once;
use crate::registry::{self, DockerConfig, Platform};
use crate::steps::step::Step;

/// How many targets build at once without `-j`. More only lengthen the daemon's own queues.
const USUAL_LIMIT: usize = 32;

/// The command line's say about targets, and where their results are left for it.
#[derive(Clone, Default)]
pub struct Settings {
    pub builder: Option<String>,
    pub wants_metadata: bool,
    pub wants_raw_status: bool,
    /// The address that the definition came from.
    pub origin: Option<String>,
    pub results: Arc<Mutex<Results>>,
}

#[derive(Default)]
pub struct Results {
    pub metadata: BTreeMap<String, Metadata>,
    pub warnings: Vec<Warning>,
    pub answers: BTreeMap<String, Answer>,
    /// The archive that an output with `dest=-` has made.
    pub for_stdout: Option<std::fs::File>,
}

impl Settings {
    pub fn results(&self) -> MutexGuard<'_, Results> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Made by the first target that needs it.
pub type Shared = Once<(), Arc<Builders>>;

pub struct Builders {
    pub name: String,
    pub clients: Vec<Arc<Client>>,
    /// Where images are loaded: the engine that builds, or else the usual one.
    pub engine: Endpoint,
    pub registry: registry::Client,
    pub docker_config: DockerConfig,
    pub deadline: Duration,
    pub room: Semaphore,
    pub folders: Folders,
    pub checkouts: Once<PathBuf, Checkout>,
    pub proofs: Once<Proof, bool>,
    /// By a folder's identity.
    pub sent: Once<Digest, Arc<dyn SentLog>>,
}

impl Builders {
    pub async fn of(step: &Step) -> Result<Arc<Self>, Problem> {
        let making = async {
            let engine = step.fleet().engine().endpoint().clone();
            let builders = Self::new(
                &step.options().targets,
                engine,
                step.fleet().deadline(),
                step.environment(),
            )?;
            builders
                .room
                .add_permits(step.options().step_limit.map_or(0, |limit| limit.min(1 << 20)));
            Ok(Arc::new(builders))
        };
        step.builders().get((), making).await
    }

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
            room: Semaphore::new(USUAL_LIMIT),
            folders: Folders::default(),
            checkouts: Once::default(),
            proofs: Once::default(),
            sent: Once::default(),
        })
    }

    /// The engine of a Docker context, or else [`Self::engine`].
    pub fn engine_of(&self, context: Option<&str>, environment: &Environment) -> Result<Endpoint> {
        context.map_or(Ok(self.engine.clone()), |name| Endpoint::of_context(name, environment))
    }

    /// A client that may reach `reference` without TLS if `insecure`.
    pub fn registry_for(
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
    pub async fn watched<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let silences = self.clients.iter().map(|client| Box::pin(client.silence()));
        tokio::select! {
            outcome = work => outcome,
            (silent, ..) = select_all(silences) => Err(silent.into()),
        }
    }

    /// Which daemon, by its position, builds which of `platforms`.
    pub async fn assign(
        &self,
        platforms: &[bakefile::Platform],
    ) -> Result<BTreeMap<usize, Vec<String>>> {
        let mut shares: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for platform in platforms.iter().map(ToString::to_string) {
            shares.entry(self.best_for(&platform).await?).or_default().push(platform);
        }
        if shares.is_empty() {
            shares.insert(0, Vec::new());
        }
        Ok(shares)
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
