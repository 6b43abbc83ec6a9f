//! A Docker engine as a [`Host`]. Nothing is mounted from this machine, so it may be remote.

mod caches;
mod container;
mod exec;
mod existing;
mod idle_shell;
mod images;
mod moving;
mod owned;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error as DockerError;
use bollard::query_parameters::{ListContainersOptions, PruneVolumesOptions};
use tokio_util::task::TaskTracker;

pub use self::existing::Existing;
use super::endpoint::{ApiVersion, Endpoint};
use super::host::{Capacity, Container, ContainerSpec, Creator, Host, Image, ImageContent, within};
use crate::environment::Environment;
use crate::error::Problem;
use crate::network::ErrorClass;
use crate::registry::Keychain;

const CACHE_LABEL: &str = "vbake.cache";

/// Clones share their connections and their cleaning up.
#[derive(Clone)]
pub struct DockerHost {
    endpoint: Endpoint,
    docker: Docker,
    keychain: Keychain,
    deadline: Duration,
    cleanups: TaskTracker,
}

impl DockerHost {
    pub fn new(endpoint: Endpoint, environment: &Environment, deadline: Duration) -> Self {
        let (docker, keychain) = (endpoint.docker(), Keychain::new(environment));
        Self { endpoint, docker, keychain, deadline, cleanups: TaskTracker::new() }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub async fn info(&self) -> Result<bollard::models::SystemInfo> {
        within(self.deadline, self.name(), self.call(self.docker.info())).await
    }

    /// Removes the jobs' `caches` that no container is using, and returns the bytes freed.
    pub async fn prune_caches(&self) -> Result<u64> {
        let mut filters = with_label(CACHE_LABEL);
        // From this version on, named volumes are spared unless asked for.
        if self.endpoint.api_version().await? >= ApiVersion(1, 42) {
            filters.insert("all".into(), vec!["true".into()]);
        }
        let options = PruneVolumesOptions { filters: Some(filters) };
        let pruned = self.call(self.docker.prune_volumes(Some(options))).await?;
        Ok(pruned.space_reclaimed.unwrap_or_default() as u64)
    }

    /// Awaits a request, and explains its failure.
    async fn call<T>(&self, request: impl Future<Output = Result<T, DockerError>>) -> Result<T> {
        Ok(request.await.map_err(|error| self.endpoint.explain(error))?)
    }

    /// As [`Self::call`], for something that may not exist.
    async fn find<T>(
        &self,
        request: impl Future<Output = Result<T, DockerError>>,
    ) -> Result<Option<T>> {
        match request.await {
            Ok(found) => Ok(Some(found)),
            Err(error) if ErrorClass::of_docker(&error) == ErrorClass::NotFound => Ok(None),
            Err(error) => Err(self.endpoint.explain(error).into()),
        }
    }

    /// Runs `setup` to its end even if the caller is cancelled, so that what it makes is dropped,
    /// and thereby removed, and is never left half made.
    async fn uncancelled<T: Send + 'static>(
        &self,
        setup: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (made, received) = tokio::sync::oneshot::channel();
        self.cleanups.spawn(async move { drop(made.send(setup.await)) });
        received.await?
    }
}

#[async_trait]
impl Host for DockerHost {
    fn name(&self) -> &str {
        self.endpoint.address()
    }

    async fn capacity(&self) -> Result<Capacity> {
        let info = self.info().await?;
        let architecture = match info.architecture.as_deref().unwrap_or_default() {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "armv7l" => "arm",
            other => other,
        };
        let system = info.os_type.as_deref().unwrap_or("linux");
        Ok(Capacity {
            cpus: info.ncpu.unwrap_or(1) as f64,
            memory: info.mem_total.unwrap_or_default() as u64,
            platforms: vec![format!("{system}/{architecture}")],
            // Machines made from one disk image share their engines' id.
            engine: Some(format!(
                "{} {}",
                info.id.unwrap_or_else(|| self.name().into()),
                info.name.unwrap_or_default()
            )),
        })
    }

    fn allows_oversubscription(&self) -> bool {
        true
    }

    async fn ping(&self) -> Result<()> {
        self.endpoint.ping().await?;
        Ok(())
    }

    async fn find_image(&self, reference: &str, platform: Option<&str>) -> Result<Option<Image>> {
        images::find(self, reference, platform).await
    }

    async fn pull_image(&self, reference: &str, platform: Option<&str>) -> Result<Image> {
        images::pull(self, reference, platform).await
    }

    fn copy_name(&self, content: &ImageContent) -> Result<String, Problem> {
        Ok(moving::copy_name(content))
    }

    fn names_of(&self, image: &Image) -> Vec<String> {
        vec![image.pinned.clone(), image.name.clone(), moving::copy_name(&image.content)]
    }

    async fn receive_image(&self, image: &Image, from: &DockerHost) -> Result<Option<Image>> {
        self.load(image, from).await?;
        self.find_image(&moving::copy_name(&image.content), Some(image.platform())).await
    }

    async fn start(&self, image: &Image, spec: &ContainerSpec) -> Result<Box<dyn Container>> {
        Ok(Box::new(caches::start_when_caches_are_free(self, image, spec).await?))
    }

    async fn remove_abandoned(
        &self,
        store: &str,
        is_live: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<usize> {
        let filters = Some(with_label(&format!("{}={store}", Creator::STORE_LABEL)));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let listed = self.call(self.docker.list_containers(Some(options))).await?;
        let abandoned = listed.into_iter().filter_map(|container| {
            let run = container.labels.as_ref()?.get(Creator::RUN_LABEL)?;
            container.id.filter(|_| !is_live(run))
        });
        let abandoned: Vec<String> = abandoned.collect();
        for id in &abandoned {
            self.cleanups.spawn(owned::remove(self.clone(), id.clone()));
        }
        Ok(abandoned.len())
    }

    async fn finish_cleanup(&self) {
        self.cleanups.close();
        self.cleanups.wait().await;
    }
}

fn with_label(label: &str) -> HashMap<String, Vec<String>> {
    HashMap::from([("label".into(), vec![label.into()])])
}
