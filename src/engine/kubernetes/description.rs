//! The Kubernetes Job that stands for one container.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::Settings;
use super::user::User;
use crate::engine::host::{ContainerSpec, Creator, Device, Image};

pub const CONTAINER: &str = "job";

/// Beyond any wait for room. It ends a Job whose pod never ran after its client was killed.
const LONGEST_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const KEPT_WHEN_FINISHED: Duration = Duration::from_secs(60);

/// Process 1. It ends the pod once `$1` seconds pass without a signal from the client's idle shell.
const IDLE: &str = r#"
trap 'exit 0' TERM
trap 'wanted=1' USR1
wanted=1
while [ -n "$wanted" ]; do
  wanted=
  sleep "$1" &
  while kill -0 $! 2>/dev/null; do wait $!; done
done
"#;

/// Makes a folder that the pod's user owns, with what the image has in `$1`.
const PREPARE: &str = r#"
mkdir /.vbake/work || exit
for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
  [ ! -e "$entry" ] || cp -Rp "$entry" /.vbake/work/ || exit
done
"#;

pub struct Description<'a> {
    pub settings: &'a Settings,
    pub image: &'a Image,
    pub spec: &'a ContainerSpec,
    pub user: Option<User>,
    /// How long the pod outlives a client that has gone silent.
    pub lease: Duration,
}

impl Description<'_> {
    pub fn job(&self, name: &str) -> Value {
        let creator = &self.spec.creator;
        let labels = json!({
            "app.kubernetes.io/managed-by": "vbake",
            Creator::STORE_LABEL: creator.store,
            Creator::RUN_LABEL: creator.run,
        });
        let annotations = json!({
            Creator::STEP_LABEL: creator.step,
            // An autoscaler would otherwise throw away hours of work to save a node.
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
        });
        let life = LONGEST_LIFE.saturating_add(self.spec.timeout.unwrap_or_default());
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": { "name": name, "labels": labels },
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": life.as_secs().min(i32::MAX as u64),
                "ttlSecondsAfterFinished": KEPT_WHEN_FINISHED.as_secs(),
                "template": {
                    "metadata": { "labels": labels, "annotations": annotations },
                    "spec": self.pod(),
                },
            },
        })
    }

    fn pod(&self) -> Value {
        let Self { settings, spec, .. } = self;
        let workdir = spec.workdir_or_default();
        let (system, architecture) =
            self.image.content.platform.split_once('/').unwrap_or_default();
        let mut selector = settings.node_selector.clone();
        selector.entry("kubernetes.io/os".into()).or_insert(system.into());
        selector.entry("kubernetes.io/arch".into()).or_insert(architecture.into());
        let secrets = settings.pull_secrets.iter().map(|name| json!({ "name": name }));

        let mut main = self.container(CONTAINER, IDLE, &self.lease.as_secs().to_string());
        let variables =
            spec.env.iter().map(|(name, value)| json!({ "name": name, "value": literal(value) }));
        main["env"] = variables.collect();
        main["workingDir"] = workdir.into();
        let (volumes, mounts) = self.volumes();
        main["volumeMounts"] = mounts.into();
        let preparation = self.needs_own_workdir().then(|| {
            let mut first = self.container("prepare", PREPARE, workdir);
            first["volumeMounts"] = json!([{ "name": "work", "mountPath": "/.vbake" }]);
            first
        });
        let user = self.user.map(|user| json!({ "runAsUser": user.id, "runAsGroup": user.group }));
        json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            // Builds write the host's name into their output.
            "hostname": "vbake",
            "hostNetwork": spec.network.as_deref() == Some("host"),
            "enableServiceLinks": false,
            "serviceAccountName": settings.service_account,
            "automountServiceAccountToken": settings.service_account.is_some(),
            "imagePullSecrets": secrets.collect::<Value>(),
            "nodeSelector": selector,
            "tolerations": settings.tolerations,
            "securityContext": user,
            "initContainers": Vec::from_iter(preparation),
            "containers": [main],
            "volumes": volumes,
        })
    }

    fn container(&self, name: &str, script: &str, argument: &str) -> Value {
        json!({
            "name": name,
            "image": self.image.pinned,
            "imagePullPolicy": "IfNotPresent",
            "command": (["/bin/sh", "-c", script, "sh", argument].map(literal)),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": self.resources(),
        })
    }

    fn resources(&self) -> Value {
        let mut devices = BTreeMap::new();
        for device in &self.spec.devices {
            // The kind in a name such as `amd.com/gpu=0` is also what the cluster counts.
            if let Device::Cdi(name) = device {
                *devices.entry(name.split('=').next().unwrap_or(name)).or_insert(0) += 1;
            }
        }
        let mut limits = self.settings.resources.clone();
        limits.extend(devices.into_iter().map(|(kind, count)| (kind.into(), count.to_string())));
        limits.extend(self.spec.memory.map(|bytes| ("memory".into(), bytes.to_string())));
        let mut requests = limits.clone();
        requests.insert("cpu".into(), format!("{}m", (self.spec.cpus * 1000.0).ceil()));
        requests
            .extend(self.spec.disk.map(|bytes| ("ephemeral-storage".into(), bytes.to_string())));
        json!({ "requests": requests, "limits": limits })
    }

    /// A pod cannot become root for a moment to hand a folder over, as a Docker container can.
    fn needs_own_workdir(&self) -> bool {
        let image_user = self.image.content.user.split(':').next();
        let is_root =
            self.user.map_or(matches!(image_user, Some("" | "0" | "root")), |user| user.id == 0);
        !is_root && self.spec.workdir_or_default() != "/"
    }

    fn volumes(&self) -> (Vec<Value>, Vec<Value>) {
        let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
        if self.needs_own_workdir() {
            let workdir = self.spec.workdir_or_default();
            volumes.push(json!({ "name": "work", "emptyDir": {} }));
            mounts.push(json!({ "name": "work", "mountPath": workdir, "subPath": "work" }));
        }
        if !self.spec.secrets.is_empty() {
            volumes.push(json!({ "name": "secrets", "emptyDir": { "medium": "Memory" } }));
            mounts.push(json!({ "name": "secrets", "mountPath": "/run/secrets" }));
        }
        if !self.spec.caches.is_empty() {
            volumes.push(match &self.settings.cache_claim {
                Some(claim) => {
                    json!({ "name": "caches", "persistentVolumeClaim": { "claimName": claim } })
                }
                None => json!({ "name": "caches", "emptyDir": {} }),
            });
        }
        for cache in &self.spec.caches {
            mounts
                .push(json!({ "name": "caches", "mountPath": cache.path, "subPath": cache.name }));
        }
        (volumes, mounts)
    }
}

/// Kubernetes would replace `$(NAME)` in variables and commands.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
