//! A Kubernetes cluster as a [`Host`]. Each container is a Job, which the cluster places, and whose
//! pod idles while commands and files pass through the API. Nothing is installed there.

mod api;
mod client;
mod description;
mod exec;
mod images;
mod job;
mod pod;
mod settings;
mod state;
mod transfer;
mod user;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::batch::v1::Job;
use kube::api::ListParams;
use tokio_util::task::TaskTracker;

use self::api::Server;
use self::description::Description;
use self::pod::RunningPod;
pub use self::settings::SCHEME;
use self::settings::Settings;
use self::user::User;
use super::capture::capture;
use super::docker::DockerHost;
use super::host::{
    Capacity, Command, Container, ContainerSpec, Creator, Device, Host, Image, ImageContent, within,
};
use crate::environment::Environment;
use crate::error::{Fault, Problem};
use crate::registry::{self, Platform};

/// From Kubernetes 1.30 on, `exec` can end a command's input and still read its output.
const OLDEST_MINOR: u32 = 30;
const SHORTEST_LEASE: Duration = Duration::from_secs(10);

/// Clones share their connection and their cleaning up.
#[derive(Clone)]
pub struct Cluster {
    settings: Arc<Settings>,
    server: Arc<Server>,
    registries: registry::Client,
    deadline: Duration,
    cleanups: TaskTracker,
    /// Each pod that is on a node holds a token.
    placed_pods: TaskTracker,
}

impl Cluster {
    pub fn new(address: &str, environment: &Environment, deadline: Duration) -> Result<Self> {
        let settings = Settings::parse(address)?;
        let insecure = settings.insecure_registries.clone();
        Ok(Self {
            server: Arc::new(Server::new(&settings, environment)),
            registries: registry::Client::new(environment).with_insecure(insecure),
            settings: Arc::new(settings),
            deadline,
            cleanups: TaskTracker::new(),
            placed_pods: TaskTracker::new(),
        })
    }

    async fn minor_version(&self) -> Result<u32> {
        let version = self.server.client().await?.apiserver_version().await;
        let version = version.map_err(|error| self.server.explain(error))?;
        Ok(version.minor.trim_end_matches('+').parse().unwrap_or(OLDEST_MINOR))
    }

    async fn answers(&self) -> bool {
        within(self.deadline, self.name(), self.ping()).await.is_ok()
    }

    async fn run(
        &self,
        image: &Image,
        spec: &ContainerSpec,
        user: Option<User>,
    ) -> Result<RunningPod> {
        let lease = self.deadline.saturating_mul(2).max(SHORTEST_LEASE);
        let description = Description { settings: &self.settings, image, spec, user, lease };
        RunningPod::start(self, &description).await
    }

    /// Only a pod can say what a name means in its image.
    async fn user(&self, name: &str, image: &Image, spec: &ContainerSpec) -> Result<User> {
        if let Some(numbered) = User::find(name, "", "") {
            return Ok(numbered);
        }
        let small = ContainerSpec {
            creator: spec.creator.clone(),
            on_wait: spec.on_wait.clone(),
            workdir: Some("/".into()),
            cpus: 0.1,
            ..ContainerSpec::default()
        };
        let pod = self.run(image, &small, None).await?;
        let read = async |path| {
            let table = capture(&pod, Command::new(["cat", path])).await?.stdout;
            anyhow::Ok(String::from_utf8_lossy(&table).into_owned())
        };
        let (users, groups) = tokio::try_join!(read("/etc/passwd"), read("/etc/group"))?;
        let unknown = || Problem::failed(format!("`{}` has no user `{name}`", image.name));
        Ok(User::find(name, &users, &groups).ok_or_else(unknown)?)
    }
}

#[async_trait]
impl Host for Cluster {
    fn name(&self) -> &str {
        &self.settings.name
    }

    /// What may be asked for at once. The cluster queues or grows to meet it.
    async fn capacity(&self) -> Result<Capacity> {
        let minor = self.minor_version().await?;
        if minor < OLDEST_MINOR {
            let message = format!(
                "{} runs Kubernetes 1.{minor}, and vbake needs 1.{OLDEST_MINOR}",
                self.name()
            );
            return Err(Problem::failed(message).into());
        }
        let Settings { cpus, memory, platforms, .. } = &*self.settings;
        let platforms = platforms.iter().map(Platform::to_string).collect();
        Ok(Capacity { cpus: *cpus as f64, memory: *memory, platforms, engine: None })
    }

    fn usual_cores(&self) -> Option<usize> {
        Some(self.settings.job_cpus)
    }

    fn lacks(&self, spec: &ContainerSpec) -> Option<(&'static str, Problem)> {
        let is_node = |device: &Device| matches!(device, Device::Node { .. });
        let (attribute, what, hint) = if !spec.mounts.is_empty() {
            ("mounts", "this machine's folders", "pass the files as `inputs` or `needs`")
        } else if spec.devices.iter().any(is_node) {
            ("devices", "a device by its path", "name its kind, such as `amd.com/gpu=0`")
        } else if !matches!(spec.network.as_deref(), None | Some("default" | "bridge" | "host")) {
            ("network", "that network", "leave `network` out; a NetworkPolicy can isolate the pods")
        } else {
            return None;
        };
        let message = format!("the cluster {} cannot give a job {what}", self.name());
        Some((attribute, Problem::invalid(message).hint(format!("{hint}, or add a Docker host"))))
    }

    async fn ping(&self) -> Result<()> {
        self.minor_version().await.map(drop)
    }

    /// Whatever keeps the registry from answering is reported if it comes to a pull.
    async fn find_image(&self, reference: &str, platform: Option<&str>) -> Result<Option<Image>> {
        Ok(images::resolve(self, reference, platform).await.ok())
    }

    /// The nodes pull for themselves, so this only asks the registry what the name means.
    async fn pull_image(&self, reference: &str, platform: Option<&str>) -> Result<Image> {
        images::resolve(self, reference, platform).await
    }

    fn copy_name(&self, content: &ImageContent) -> Result<String, Problem> {
        images::copy_name(self, content).map(|reference| reference.to_string())
    }

    fn names_of(&self, image: &Image) -> Vec<String> {
        [image.pinned.clone()].into_iter().chain(self.copy_name(&image.content).ok()).collect()
    }

    async fn receive_image(&self, image: &Image, from: &DockerHost) -> Result<Option<Image>> {
        let target = images::copy_name(self, &image.content)?;
        match from.push_image(image, &target).await {
            // Another run has pushed the same, and taken the tag off the engine from under us.
            Err(error) if Fault::of(&error) == Fault::Failed => {
                self.registries.resolve(&target).await.map(drop).or(Err(error))?;
            }
            pushed => pushed?,
        }
        self.pull_image(&target.to_string(), Some(image.platform())).await.map(Some)
    }

    async fn start(&self, image: &Image, spec: &ContainerSpec) -> Result<Box<dyn Container>> {
        let user = match &spec.user {
            Some(name) => Some(self.user(name, image, spec).await?),
            None => None,
        };
        Ok(Box::new(self.run(image, spec, user).await?))
    }

    async fn remove_abandoned(
        &self,
        store: &str,
        is_live: &(dyn for<'a> Fn(&'a str) -> bool + Sync),
    ) -> Result<usize> {
        let ours = ListParams::default().labels(&format!("{}={store}", Creator::STORE_LABEL));
        let listed = self.server.api::<Job>().await?.list(&ours).await;
        let listed = listed.map_err(|error| self.server.explain(error))?;
        let abandoned = listed.into_iter().filter_map(|job| {
            let run = job.metadata.labels.as_ref()?.get(Creator::RUN_LABEL)?;
            job.metadata.name.filter(|_| !is_live(run))
        });
        let abandoned: Vec<String> = abandoned.collect();
        for name in &abandoned {
            self.cleanups.spawn(job::delete(self.clone(), name.clone()));
        }
        Ok(abandoned.len())
    }

    async fn finish_cleanup(&self) {
        self.cleanups.close();
        self.cleanups.wait().await;
    }
}
