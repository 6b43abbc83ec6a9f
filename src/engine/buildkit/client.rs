//! One daemon: connections to it, and what it can do.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bollard_buildkit_proto::moby::buildkit::v1::frontend::PongResponse;
use tokio::sync::{Mutex, OnceCell};

use super::build::{Build, Exports, Request};
use super::connection::Connection;
use super::failure::explain;
use super::session::Session;
use super::sharing::Pool;
use super::solved::Solved;
use super::wire::Attributes;
use crate::engine::builder::Node;
use crate::engine::endpoint::ApiVersion;
use crate::error::Problem;
use crate::registry::Platform;

/// A Docker engine lets a connection carry 250 calls and stalls the rest. A build makes several.
const USERS_PER_CONNECTION: usize = 32;

const DOCKER_20_10: ApiVersion = ApiVersion(1, 41);
/// That engine is not asked, as it starts a process for each architecture before it answers.
static FEATURES_OF_20_10: Features =
    Features { capabilities: BTreeSet::new(), labels: Attributes::new(), classic_store: true };

pub struct Client {
    node: Node,
    name: String,
    deadline: Duration,
    connections: Mutex<Vec<Arc<Connection>>>,
    worker: OnceCell<Worker>,
    pub(super) sessions: Pool,
}

/// What a daemon says of itself.
struct Worker {
    features: Features,
    platforms: Vec<Platform>,
}

pub struct Features {
    /// At least those that came after BuildKit 0.8.
    capabilities: BTreeSet<String>,
    /// The labels of its worker.
    pub labels: Attributes,
    /// Whether it is part of a Docker engine that keeps images the classic way.
    pub classic_store: bool,
}

impl Features {
    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.contains(capability)
    }
}

impl Client {
    /// Nothing is dialled yet. A daemon that is silent for `deadline` is given up.
    pub fn new(node: Node, deadline: Duration) -> Self {
        let name = match node.engine() {
            Some(engine) => format!("the Docker engine at {engine}"),
            None => format!("the builder `{}`", node.name),
        };
        let (connections, worker, sessions) = Default::default();
        Self { node, name, deadline, connections, worker, sessions }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// How messages refer to it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn features(&self) -> Result<&Features> {
        if let Some(engine) = self.node.engine() {
            let version = tokio::time::timeout(self.deadline, engine.api_version()).await;
            if version.map_err(|_| self.silent())?? <= DOCKER_20_10 {
                return Ok(&FEATURES_OF_20_10);
            }
        }
        Ok(&self.worker().await?.features)
    }

    /// Those that it can build for, its own first.
    pub async fn platforms(&self) -> Result<&[Platform]> {
        Ok(&self.worker().await?.platforms)
    }

    async fn worker(&self) -> Result<&Worker> {
        self.worker.get_or_try_init(|| self.probe()).await
    }

    pub async fn open(
        &self,
        session: &Session,
        request: &Request,
        exports: &Exports,
    ) -> Result<Build> {
        Ok(Build::open(&self.name, self.connection().await?, session.id(), request, exports))
    }

    /// Ends only when the daemon leaves a question unanswered for too long.
    pub async fn silence(&self) -> Problem {
        loop {
            tokio::time::sleep(self.deadline / 6).await;
            // Any answer will do, and broken connections are noticed by the calls on them.
            let Some(connection) = self.connections.lock().await.first().cloned() else { continue };
            let check =
                connection.call::<(), ()>("/grpc.health.v1.Health/Check", tonic::Request::new(()));
            if tokio::time::timeout(self.deadline, check).await.is_err() {
                return self.silent();
            }
        }
    }

    fn silent(&self) -> Problem {
        let waited = crate::units::duration(self.deadline);
        Problem::unreachable(format!("{} has not answered for {waited}", self.name))
            .hint("restart it if it is frozen, or raise VBAKE_ENGINE_TIMEOUT if it is only slow")
    }

    /// A connection with room for one more build or session, which must keep it.
    pub(super) async fn connection(&self) -> Result<Arc<Connection>> {
        let mut connections = self.connections.lock().await;
        connections.retain(|connection| !connection.is_closed());
        // buildkitd has no such limit, and behind a balancer a second connection could reach another.
        let limit = if self.node.engine().is_some() { USERS_PER_CONNECTION } else { usize::MAX };
        if let Some(usable) = connections.iter().find(|held| Arc::strong_count(held) <= limit) {
            return Ok(usable.clone());
        }
        let stream = match self.node.engine() {
            Some(_) => tokio::time::timeout(self.deadline, self.node.dial())
                .await
                .map_err(|_| self.silent())??,
            // Its container may have to be pulled and started first.
            None => self.node.dial().await?,
        };
        let connection = Connection::over(stream).await;
        let connection =
            connection.map_err(|error| self.explain(&tonic::Status::from_error(error.into())));
        connections.push(Arc::new(connection?));
        Ok(connections[connections.len() - 1].clone())
    }

    pub(super) fn explain(&self, status: &tonic::Status) -> Problem {
        explain(status, &self.name)
    }

    /// Only a build's gateway tells the capabilities, and some engines report no version.
    async fn probe(&self) -> Result<Worker> {
        let build = Build::open(
            &self.name,
            self.connection().await?,
            "",
            &Request::default(),
            &Exports::internal(),
        );
        let ping = build.ask("/moby.buildkit.v1.frontend.LLBBridge/Ping", ());
        let pong = tokio::time::timeout(self.deadline, ping).await.map_err(|_| self.silent())?;
        let pong: PongResponse = pong.map_err(|status| self.explain(&status))?;
        // Ending it properly keeps an error out of the daemon's log.
        tokio::spawn(async move { build.finish(&Solved::default()).await });
        let worker = pong.workers.into_iter().next().unwrap_or_default();
        let platforms = worker.platforms.iter().filter_map(|platform| {
            let parts = [&*platform.os, &platform.architecture, &platform.variant];
            Platform::parse(parts.join("/").trim_end_matches('/'))
        });
        let snapshotter = worker.labels.contains_key("org.mobyproject.buildkit.worker.snapshotter");
        let enabled = pong.llb_caps.into_iter().filter(|cap| cap.enabled);
        Ok(Worker {
            platforms: platforms.collect(),
            features: Features {
                capabilities: enabled.map(|cap| cap.id).collect(),
                classic_store: self.node.engine().is_some() && !snapshotter,
                labels: worker.labels.into_iter().collect(),
            },
        })
    }
}
