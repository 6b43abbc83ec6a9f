//! Finds the BuildKit daemons behind `--builder`, and opens connections to them.

mod config_files;
mod container;
mod remote;
mod saved;

use std::sync::Arc;

use anyhow::Result;

pub use self::config_files::read_config_files;
use self::container::Daemon;
pub use self::saved::{BuildSource, SavedBuilder, SavedBuilders, SavedNode, Scope};
use super::endpoint::{ApiVersion, Endpoint, Protocol, Stream, Transport};
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::{Keychain, Platform};

/// From this version on, an engine takes HTTP/2 on its own socket.
const NATIVE_GRPC: ApiVersion = ApiVersion(1, 53);

pub mod driver {
    pub const DOCKER: &str = "docker";
    pub const CONTAINER: &str = "docker-container";
    pub const REMOTE: &str = "remote";
    pub const ALL: [&str; 3] = [DOCKER, CONTAINER, REMOTE];
}

pub struct Builder {
    pub name: String,
    /// One of the names in [`driver`].
    pub driver: String,
    /// At least one.
    pub nodes: Vec<Node>,
    /// The registries that its `buildkitd.toml` lets use plain HTTP or any certificate.
    pub insecure_registries: Vec<String>,
}

/// One BuildKit daemon.
#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub address: String,
    /// The platforms that the user gave it. They come before those that its workers report.
    pub platforms: Vec<Platform>,
    /// Whether a target with no output is loaded into Docker.
    pub default_load: bool,
    route: Route,
}

#[derive(Clone)]
enum Route {
    Engine(Endpoint),
    Container(Arc<Daemon>),
    Direct(Arc<Transport>),
}

impl Builder {
    /// The builder called `name` or `BUILDX_BUILDER`: a buildkitd address, a saved builder or a
    /// Docker context. Without a name it is the one in use for `engine`, or else `engine` itself.
    pub fn resolve(
        name: Option<&str>,
        engine: &Endpoint,
        environment: &Environment,
    ) -> Result<Self> {
        let saved = SavedBuilders::new(environment);
        let Some(name) = given_name(name, environment) else {
            return match saved.in_use(engine)? {
                Some(builder) => Self::of_saved(&builder, environment),
                None => Ok(Self::of_engine(engine)),
            };
        };
        if name.contains("://") {
            let node = SavedNode { name: name.into(), endpoint: name.into(), ..Default::default() };
            return Self::of_saved(
                &SavedBuilder::new(name, driver::REMOTE, vec![node]),
                environment,
            );
        }
        if let Some(builder) = saved.find(name)? {
            return Self::of_saved(&builder, environment);
        }
        if name == engine.context() {
            return Ok(Self::of_engine(engine));
        }
        if Endpoint::contexts(environment).iter().any(|context| context == name) {
            return Ok(Self::of_engine(&Endpoint::of_context(name, environment)?));
        }
        Err(saved.missing(name).into())
    }

    /// Whether [`Self::resolve`] would come to a saved builder with a driver that vbake lacks.
    pub fn needs_other_driver(name: Option<&str>, environment: &Environment) -> bool {
        let saved = SavedBuilders::new(environment);
        let found = match given_name(name, environment) {
            Some(name) => saved.find(name),
            None => Endpoint::resolve(None, environment).and_then(|engine| saved.in_use(&engine)),
        };
        found.ok().flatten().is_some_and(|builder| !driver::ALL.contains(&&*builder.driver))
    }

    /// The BuildKit inside a Docker engine.
    pub fn of_engine(engine: &Endpoint) -> Self {
        let node = Node {
            name: engine.context().to_owned(),
            address: engine.address().to_owned(),
            platforms: Vec::new(),
            default_load: true,
            route: Route::Engine(engine.clone()),
        };
        let (name, driver) = (node.name.clone(), driver::DOCKER.to_owned());
        Self { name, driver, nodes: vec![node], insecure_registries: Vec::new() }
    }

    pub fn of_saved(saved: &SavedBuilder, environment: &Environment) -> Result<Self> {
        let Some(first) = saved.nodes.first() else {
            let problem = Problem::invalid(format!("the builder `{}` has no nodes", saved.name));
            return Err(problem.hint("add one with `vbake builder create --append`").into());
        };
        let nodes = saved.nodes.iter().map(|node| Node::of_saved(saved, node, environment));
        Ok(Self {
            name: saved.name.clone(),
            driver: saved.driver.clone(),
            nodes: nodes.collect::<Result<_>>()?,
            insecure_registries: config_files::insecure_registries(&first.files),
        })
    }
}

fn given_name<'a>(flag: Option<&'a str>, environment: &'a Environment) -> Option<&'a str> {
    flag.filter(|name| !name.is_empty()).or(environment.non_empty("BUILDX_BUILDER"))
}

impl Node {
    fn of_saved(
        builder: &SavedBuilder,
        saved: &SavedNode,
        environment: &Environment,
    ) -> Result<Self> {
        let route = match builder.driver.as_str() {
            driver::REMOTE => remote::route(saved, environment)?,
            driver::CONTAINER => {
                let engine = Endpoint::resolve(Some(&saved.endpoint), environment)?;
                let daemon = Daemon::managed(engine, saved, Keychain::new(environment))?;
                Route::Container(Arc::new(daemon))
            }
            driver::DOCKER => {
                let problem = Problem::invalid("a builder cannot be made with the driver `docker`");
                return Err(problem.hint("each Docker context is such a builder already").into());
            }
            other => {
                let message =
                    format!("`{}` has the driver `{other}`, which vbake lacks", builder.name);
                let hint =
                    "use `docker-container`, or `remote`, which also reaches `kube-pod://POD`";
                return Err(Problem::invalid(message).hint(hint).into());
            }
        };
        let default_load = saved.options.get("default-load").map(|value| value.to_lowercase());
        Ok(Self {
            name: saved.name.clone(),
            address: saved.endpoint.clone(),
            platforms: saved.platforms.iter().map(Platform::normalized).collect(),
            default_load: matches!(default_load.as_deref(), Some("true" | "t" | "1")),
            route,
        })
    }

    /// The Docker engine that this daemon is part of, and whose image store it writes to.
    pub fn engine(&self) -> Option<&Endpoint> {
        match &self.route {
            Route::Engine(engine) => Some(engine),
            Route::Container(_) | Route::Direct(_) => None,
        }
    }

    /// Its engine, if a session may have a connection of its own to that. Later engines have
    /// deprecated this, and over ssh each connection is a login.
    pub async fn engine_for_sessions(&self) -> Result<Option<&Endpoint>> {
        match self.engine().filter(|engine| engine.is_local()) {
            Some(engine) if engine.api_version().await? < NATIVE_GRPC => Ok(Some(engine)),
            _ => Ok(None),
        }
    }

    /// Opens a stream that speaks BuildKit's gRPC, starting the daemon's container if need be.
    pub async fn dial(&self) -> Result<Stream> {
        Ok(match &self.route {
            Route::Engine(engine) if engine.api_version().await? >= NATIVE_GRPC => {
                engine.dial(Protocol::Http2).await?
            }
            Route::Engine(engine) => engine.upgrade("/grpc", http::HeaderMap::new()).await?,
            Route::Container(daemon) => daemon.dial().await?,
            Route::Direct(transport) => transport.dial(Protocol::Http2).await.map_err(|cause| {
                let problem =
                    transport.unreachable(&format!("buildkitd at {}", self.address), &cause);
                problem.hint("check that it runs there, and the builder's address and TLS options")
            })?,
        })
    }

    /// Starts the daemon if that is our job, and waits until it answers.
    pub async fn bootstrap(&self) -> Result<()> {
        let checked = remote::check_http2(self.dial().await?).await;
        Ok(checked.map_err(|cause| {
            Problem::unreachable(format!("no buildkitd answers at {}: {cause}", self.address))
        })?)
    }

    /// `running`, `stopped`, or `inactive` if its container is yet to be made. Starts nothing.
    pub async fn status(&self) -> Result<&'static str> {
        match &self.route {
            Route::Container(daemon) => daemon.status().await,
            Route::Engine(engine) => Ok(engine.ping().await.map(|_| "running")?),
            Route::Direct(_) => self.bootstrap().await.map(|()| "running"),
        }
    }

    /// Stops the container that was made for it, if one was.
    pub async fn stop(&self) -> Result<()> {
        match &self.route {
            Route::Container(daemon) => daemon.stop().await,
            Route::Engine(_) | Route::Direct(_) => Ok(()),
        }
    }

    /// Removes the container that was made for it, if one was.
    pub async fn remove(&self, keep_state: bool) -> Result<()> {
        match &self.route {
            Route::Container(daemon) => daemon.remove(keep_state).await,
            Route::Engine(_) | Route::Direct(_) => Ok(()),
        }
    }
}
