//! A job's session in a container of the user's, which is left running and as it was found.

use anyhow::Result;
use bollard::models::ContainerInspectResponse;

use super::DockerHost;
use super::container::DockerContainer;
use super::exec::ExecSettings;
use crate::engine::host::{Container, ContainerSpec};
use crate::engine::prelude::StartupReport;

/// Marks every process of one session, as the API has no way to kill a command.
const TAG_VARIABLE: &str = "VBAKE_JOB_TAG";

/// Takes the tag, the working folder, whether that is `fresh` or `kept`, and the temporary folder.
const SESSION: &str = r#"
mkdir -p "$2" || exit
mkdir -m 1777 "$4" 2>/dev/null
report_ready && wait_for_input
exec >/dev/null 2>&1
kill_tagged "$1"
rm -rf "$4"
[ "$3" = fresh ] || exit 0
rm -rf "$2" || { chmod -R u+rwx "$2"; rm -rf "$2"; }
"#;

/// A container that the user made.
#[derive(Clone)]
pub struct Existing {
    host: DockerHost,
    pub id: String,
    /// The id of its image: of the one platform, where the engine tells.
    pub image: String,
    pub env: Vec<String>,
    pub user: String,
    pub is_running: bool,
    name: String,
    /// The paths at which it has folders of its machine, as opposed to volumes.
    mounted: Vec<String>,
}

impl DockerHost {
    pub async fn find_container(&self, name: &str) -> Result<Option<Existing>> {
        let found = self.find(self.docker.inspect_container(name, None)).await?;
        Ok(found.map(|found| Existing::new(self, name, found)))
    }
}

impl Existing {
    /// Starts the container if it is stopped, and makes a working folder in it for one job.
    pub async fn enter(&self, spec: &ContainerSpec) -> Result<Box<dyn Container>> {
        Ok(Box::new(self.host.uncancelled(set_up(self.clone(), spec.clone())).await?))
    }

    fn new(host: &DockerHost, name: &str, found: ContainerInspectResponse) -> Self {
        let config = found.config.unwrap_or_default();
        let manifest = found.image_manifest_descriptor.and_then(|manifest| manifest.digest);
        let mounts = found.mounts.unwrap_or_default().into_iter();
        Self {
            host: host.clone(),
            id: found.id.unwrap_or_default(),
            image: manifest.or(found.image).unwrap_or_default(),
            env: config.env.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            name: name.into(),
            is_running: found.state.and_then(|state| state.running) == Some(true),
            mounted: mounts
                .filter(|mount| mount.name.is_none())
                .filter_map(|mount| mount.destination)
                .collect(),
        }
    }
}

async fn set_up(existing: Existing, spec: ContainerSpec) -> Result<DockerContainer> {
    let host = existing.host;
    if !existing.is_running {
        host.call(host.docker.start_container(&existing.id, None)).await?;
    }
    let tag = uuid::Uuid::new_v4().simple().to_string();
    let workdir = spec.workdir.clone().unwrap_or_else(|| format!("/tmp/vbake-{}", &tag[..12]));
    let mut env = spec.env.clone();
    env.push((TAG_VARIABLE.into(), tag.clone()));
    // A compiler that is killed cannot remove its temporary files.
    let temporary = format!("/tmp/vbake-{}-tmp", &tag[..12]);
    let has_tmpdir = env.iter().any(|(name, _)| name == "TMPDIR")
        || existing.env.iter().any(|pair| pair.starts_with("TMPDIR="));
    if !has_tmpdir {
        env.push(("TMPDIR".into(), temporary.clone()));
    }
    // A fresh folder is ours wherever it lies.
    let is_fresh = spec.workdir.is_none();
    let host_folders = if is_fresh { Vec::new() } else { existing.mounted };
    let mut container = DockerContainer {
        host,
        id: existing.id,
        is_owned: false,
        settings: ExecSettings { user: spec.user.clone(), workdir: Some(workdir.clone()), env },
        workdir: workdir.clone(),
        host_folders,
        startup: StartupReport::default(),
        idle_shells: Vec::new(),
    };

    // The same user as the job, for no other may read its processes' variables.
    let settings = ExecSettings { user: spec.user, ..ExecSettings::root() };
    let lifetime = if is_fresh { "fresh" } else { "kept" };
    let arguments = [&format!("{TAG_VARIABLE}={tag}"), &workdir, lifetime, &temporary];
    let doing = format!("make `{workdir}` in the container `{}`", existing.name);
    container.startup =
        container.start_idle_shell(&settings, SESSION, &arguments, b"", &doing).await?;
    container.add_secrets(&spec.secrets).await?;
    Ok(container)
}
