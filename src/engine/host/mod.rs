//! What a place that runs containers must offer. Docker engines and Kubernetes both do.

mod container;
mod image;
mod spec;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use self::container::{ByteStream, Command, Container, Output, Process};
pub use self::image::{Image, ImageContent, is_local_name, same_platform};
pub use self::spec::{CacheVolume, ContainerSpec, Creator, Device, HostFolder, Secret};
use super::docker::DockerHost;
use crate::error::Problem;
use crate::units;

#[async_trait]
pub trait Host: Send + Sync {
    /// The address, as the user would give it to `--host`.
    fn name(&self) -> &str;

    async fn capacity(&self) -> Result<Capacity>;

    /// The most cores for a job that declares none, if its share of the host says nothing.
    fn usual_cores(&self) -> Option<usize> {
        None
    }

    /// Whether it may run more jobs than it has cores. A cluster's are a limit that the user set.
    fn allows_oversubscription(&self) -> bool {
        false
    }

    /// The attribute at fault and why, if `spec` asks for what this kind of host cannot give.
    fn lacks(&self, _spec: &ContainerSpec) -> Option<(&'static str, Problem)> {
        None
    }

    /// Returns if the host is there at all. [`until_unresponsive`] gives this a deadline.
    async fn ping(&self) -> Result<()>;

    /// The image, if it can be had without fetching layers.
    async fn find_image(&self, reference: &str, platform: Option<&str>) -> Result<Option<Image>>;

    async fn pull_image(&self, reference: &str, platform: Option<&str>) -> Result<Image>;

    /// The name under which it finds an image that it has received. It is an error if it can
    /// receive none.
    fn copy_name(&self, content: &ImageContent) -> Result<String, Problem>;

    /// The names under which it may hold `image`.
    fn names_of(&self, image: &Image) -> Vec<String>;

    /// Takes `image` from an engine that holds it, and gives the copy as it then finds it.
    async fn receive_image(&self, image: &Image, from: &DockerHost) -> Result<Option<Image>>;

    /// Starts an idle container from `image`, which this host found or pulled.
    async fn start(&self, image: &Image, spec: &ContainerSpec) -> Result<Box<dyn Container>>;

    /// Removes the containers that runs on `store` left behind, and says how many there were.
    async fn remove_abandoned(
        &self,
        store: &str,
        is_live: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<usize>;

    /// Waits until every dropped container is gone.
    async fn finish_cleanup(&self);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Capacity {
    pub cpus: f64,
    pub memory: u64,
    /// Such as `linux/amd64`.
    pub platforms: Vec<String>,
    /// The same by whatever address an engine is reached. A cluster shares itself out, and has none.
    pub engine: Option<String>,
}

/// Ends only when `host` refuses a ping, or leaves one unanswered for `deadline`.
pub async fn until_unresponsive(host: &dyn Host, deadline: Duration) -> anyhow::Error {
    loop {
        tokio::time::sleep(deadline / 6).await;
        if let Err(error) = within(deadline, host.name(), host.ping()).await {
            return error;
        }
    }
}

/// Gives a request that a healthy host answers at once a `deadline`.
pub async fn within<T>(
    deadline: Duration,
    host: &str,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(deadline, request).await.unwrap_or_else(|_| {
        let waited = units::duration(deadline);
        Err(Problem::unreachable(format!("the engine at {host} has not answered for {waited}"))
            .hint("restart it if it is frozen, or raise VBAKE_ENGINE_TIMEOUT if it is only slow")
            .into())
    })
}
