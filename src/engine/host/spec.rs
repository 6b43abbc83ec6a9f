//! What a job asks of its container.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

/// Whose a container is, so that a later run can tell when it has been abandoned.
#[derive(Clone, Debug, Default)]
pub struct Creator {
    pub store: String,
    pub run: String,
    pub step: String,
}

impl Creator {
    pub const STORE_LABEL: &str = "vbake.store";
    pub const RUN_LABEL: &str = "vbake.run";
    pub const STEP_LABEL: &str = "vbake.step";
}

#[derive(Clone, Default)]
pub struct ContainerSpec {
    pub creator: Creator,
    /// By default `/src`, or a fresh folder in an existing container.
    pub workdir: Option<String>,
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    pub network: Option<String>,
    /// What was reserved for it. Only `memory` is also a limit.
    pub cpus: f64,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// How long its work may take, for a host that can end it without us.
    pub timeout: Option<Duration>,
    pub caches: Vec<CacheVolume>,
    pub mounts: Vec<HostFolder>,
    pub devices: Vec<Device>,
    pub secrets: Vec<Secret>,
    /// Is told what the container is waiting for, if it cannot start at once.
    pub on_wait: Option<Arc<dyn Fn(String) + Send + Sync>>,
}

impl ContainerSpec {
    pub const DEFAULT_WORKDIR: &str = "/src";

    /// Where work is done in a container that is made for it.
    pub fn workdir_or_default(&self) -> &str {
        self.workdir.as_deref().unwrap_or(Self::DEFAULT_WORKDIR)
    }

    pub fn report_wait(&self, why: &str) {
        if let Some(report) = &self.on_wait {
            report(format!("waiting: {why}"));
        }
    }
}

/// A folder that outlives the container. `name` is a valid DNS label.
#[derive(Clone, Debug)]
pub struct CacheVolume {
    pub name: String,
    pub path: String,
}

#[derive(Clone, Debug)]
pub struct HostFolder {
    pub from: String,
    pub to: String,
    pub writable: bool,
}

#[derive(Clone, Debug)]
pub enum Device {
    Node {
        host: String,
        container: String,
        permissions: String,
    },
    /// A Container Device Interface name, such as `amd.com/gpu=all`.
    Cdi(String),
}

/// A file for `/run/secrets/ID`. It has no `Debug`, so that it cannot reach a message.
#[derive(Clone)]
pub struct Secret {
    pub id: String,
    pub value: Bytes,
}
