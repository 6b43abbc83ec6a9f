//! Where a Docker engine is, and the connections to it. Nothing is dialled until it is needed.

mod address;
mod client;
mod command;
mod context;
mod dial;
mod tls;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

pub use self::client::ApiVersion;
pub use self::dial::{Protocol, Stream, Transport};
pub use self::tls::Tls;
use crate::environment::Environment;
use crate::error::Problem;

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";

/// A Docker engine. Clones share their connections.
#[derive(Clone)]
pub struct Endpoint(Arc<Shared>);

struct Shared {
    transport: Arc<Transport>,
    address: String,
    context: String,
    pool: client::Pool,
    pinned_version: Option<ApiVersion>,
    engine_version: OnceCell<ApiVersion>,
}

impl Endpoint {
    /// The engine at `host`, an address or the name of a context, or else the one that Docker
    /// would use: `DOCKER_HOST`, `DOCKER_CONTEXT`, the current context, the local socket.
    pub fn resolve(host: Option<&str>, environment: &Environment) -> Result<Self> {
        match host {
            Some(name) if context::exists(name, environment) => Self::of_context(name, environment),
            Some(address) => Self::at(address, environment),
            None => Self::of_context(&context::current(environment)?, environment),
        }
    }

    /// The engine of a Docker context.
    pub fn of_context(name: &str, environment: &Environment) -> Result<Self> {
        if name == context::DEFAULT {
            let address = environment.non_empty("DOCKER_HOST").unwrap_or(DEFAULT_ADDRESS);
            return Self::at(address, environment);
        }
        let stored = context::load(name, environment)?;
        let transport = address::parse(&stored.address, || stored.tls(environment))?;
        Self::new(&stored.address, name, transport, environment)
    }

    fn at(address: &str, environment: &Environment) -> Result<Self> {
        let transport = address::parse(address, || Tls::from_environment(environment))?;
        Self::new(address, context::DEFAULT, transport, environment)
    }

    fn new(
        address: &str,
        context: &str,
        transport: Transport,
        environment: &Environment,
    ) -> Result<Self> {
        let pinned_version = environment.non_empty("DOCKER_API_VERSION").map(|text| {
            ApiVersion::parse(text).ok_or_else(|| {
                Problem::invalid(format!("DOCKER_API_VERSION is `{text}`, which is not a version"))
                    .hint("write it like `1.44`, or unset it")
            })
        });
        let transport = Arc::new(transport);
        Ok(Self(Arc::new(Shared {
            pool: client::pool(&transport),
            transport,
            address: address.trim().to_owned(),
            context: context.to_owned(),
            pinned_version: pinned_version.transpose()?,
            engine_version: OnceCell::new(),
        })))
    }

    /// The address, such as `unix:///var/run/docker.sock`.
    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// The name of the Docker context that gave the address, or `default`.
    pub fn context(&self) -> &str {
        &self.0.context
    }

    /// What finds this engine again through [`Self::resolve`]: its context, or else its address.
    pub fn handle(&self) -> &str {
        if self.context() == context::DEFAULT { self.address() } else { self.context() }
    }

    /// The names of all Docker contexts, `default` first.
    pub fn contexts(environment: &Environment) -> Vec<String> {
        context::names(environment)
    }

    /// Whether the engine is behind a socket of this machine.
    pub fn is_local(&self) -> bool {
        matches!(*self.0.transport, Transport::Unix(_))
    }

    /// Opens a connection of the caller's own, on which it will speak `protocol`.
    pub async fn dial(&self, protocol: Protocol) -> Result<Stream, Problem> {
        self.0.transport.dial(protocol).await.map_err(|cause| self.unreachable(&cause))
    }

    /// The problem to report when `cause` keeps the engine from answering.
    pub fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> Problem {
        self.0.transport.unreachable(&format!("the Docker engine at {self}"), cause)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.address())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;
    use crate::error::Fault;

    fn resolve(host: Option<&str>, variables: &[(&str, &str)]) -> Result<String> {
        let config = tempfile::tempdir()?;
        fs_err::write(config.path().join("config.json"), r#"{"currentContext": "farm"}"#)?;
        for name in ["farm", "lab"] {
            let meta = format!(r#"{{"Endpoints": {{"docker": {{"Host": "ssh://{name}"}}}}}}"#);
            let path = format!("contexts/meta/{}/meta.json", Digest::of(name));
            crate::atomic::write(&config.path().join(path), meta)?;
        }
        let folder = [("DOCKER_CONFIG", config.path().to_str().unwrap())];
        let variables = folder.iter().chain(variables).map(|&(k, v)| (k.into(), v.into()));
        Ok(Endpoint::resolve(host, &Environment::new("/", variables))?.to_string())
    }

    #[test]
    fn follows_dockers_order_of_precedence() {
        let (host, context) = (("DOCKER_HOST", "tcp://a:1"), ("DOCKER_CONTEXT", "lab"));
        assert_eq!(resolve(None, &[]).unwrap(), "ssh://farm");
        assert_eq!(resolve(None, &[context]).unwrap(), "ssh://lab");
        assert_eq!(resolve(None, &[context, host]).unwrap(), "tcp://a:1");
        assert_eq!(resolve(None, &[("DOCKER_CONTEXT", "default")]).unwrap(), DEFAULT_ADDRESS);
        assert_eq!(resolve(Some("unix:///b"), &[context, host]).unwrap(), "unix:///b");
        assert_eq!(resolve(Some("lab"), &[host]).unwrap(), "ssh://lab");
    }

    #[test]
    fn a_missing_context_is_the_users_mistake() {
        let error = resolve(None, &[("DOCKER_CONTEXT", "gone")]).unwrap_err();
        assert_eq!(error.to_string(), "there is no Docker context named `gone`");
        assert_eq!(Fault::of(&error), Fault::Invalid);
    }
}
