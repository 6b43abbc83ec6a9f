//! A container made for one job. It removes itself if vbake dies.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount, MountType, MountVolumeOptions,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions,
};

use super::container::DockerContainer;
use super::exec::{self, ExecSettings};
use super::idle_shell::IdleShell;
use super::{CACHE_LABEL, DockerHost};
use crate::engine::capture::capture;
use crate::engine::host::{Command, ContainerSpec, Creator, Device, Image};
use crate::engine::prelude::{PRELUDE, StartupReport};
use crate::error::{Fault, Problem};

pub(super) async fn start(
    host: DockerHost,
    image: Image,
    spec: ContainerSpec,
) -> Result<DockerContainer> {
    let mut container = create(&host, &image, &spec, Vec::new()).await?;
    // Only a container shows the groups of the engine's devices, and only a new one can join them.
    let groups = device_groups(&container, &spec).await?;
    if !groups.is_empty() {
        container = create(&host, &image, &spec, groups).await?;
    }
    chown_folders(&mut container, &spec).await?;
    container.add_secrets(&spec.secrets).await?;
    Ok(container)
}

async fn create(
    host: &DockerHost,
    image: &Image,
    spec: &ContainerSpec,
    groups: Vec<String>,
) -> Result<DockerContainer> {
    // Without the platform, the engine would take the nearest that it holds by now.
    let platform = image.platform.clone().unwrap_or_default();
    let options = CreateContainerOptions { name: Some(name(spec)), platform };
    let creation = host.docker.create_container(Some(options), describe(image, spec, groups));
    let id = host.call(creation).await?.id;
    // From here on, a failure drops it and so removes it.
    let mut container = DockerContainer {
        host: host.clone(),
        id: id.clone(),
        is_owned: true,
        settings: ExecSettings::default(),
        workdir: spec.workdir_or_default().into(),
        host_folders: spec.mounts.iter().map(|mount| mount.to.clone()).collect(),
        startup: StartupReport::default(),
        idle_shells: Vec::new(),
    };

    let streams = AttachContainerOptions {
        stream: true,
        stdin: true,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let attached = host.call(host.docker.attach_container(&id, Some(streams))).await?;
    let doing = format!("start a container from `{}`", image.name);
    let started = host.docker.start_container(&id, None).await;
    started.map_err(|error| cannot_start(host.endpoint.explain(error), &doing))?;
    let output = exec::chunks(host, attached.output);
    let (idle_shell, startup) = IdleShell::wait_until_ready(attached.input, output, &doing).await?;
    container.idle_shells.push(idle_shell);
    container.startup = startup;
    Ok(container)
}

/// The groups that a user other than root needs to open the job's devices. `/dev/kfd` keeps its
/// machine's number for `render` or `video`, which no image can know.
async fn device_groups(container: &DockerContainer, spec: &ContainerSpec) -> Result<Vec<String>> {
    /// What a group reads as when a user namespace does not map it.
    const UNMAPPED: &str = "65534";
    if spec.devices.is_empty() || container.startup.owner.0 == 0 {
        return Ok(Vec::new());
    }
    // A CDI name does not say where its devices are.
    let paths = spec.devices.iter().filter_map(|device| device_node(device)?.path_in_container);
    let listed = capture(container, Command::script(r#"ls -lnR /dev "$@""#, paths)).await?;
    let group = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [mode, _, _, group, ..] if mode.starts_with(['b', 'c']) && group != UNMAPPED => {
            let (of_group, of_others) = (mode.get(4..6)?, mode.get(7..9)?);
            (of_others != "rw" && of_group != of_others).then(|| group.to_owned())
        }
        _ => None,
    };
    let groups: BTreeSet<_> =
        String::from_utf8_lossy(&listed.stdout).lines().filter_map(group).collect();
    Ok(groups.into_iter().collect())
}

/// If this fails, the next run removes the container.
pub(super) async fn remove(host: DockerHost, id: String) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    let _ = host.docker.remove_container(&id, Some(options)).await;
}

/// The engine makes the working folder and the caches for root, whoever the job's user is.
async fn chown_folders(container: &mut DockerContainer, spec: &ContainerSpec) -> Result<()> {
    let (user @ 1.., group) = container.startup.owner else { return Ok(()) };
    let (owner, workdir) = (format!("{user}:{group}"), spec.workdir_or_default());
    let mut arguments = vec![owner.as_str()];
    if !spec.mounts.iter().any(|mount| Path::new(workdir).starts_with(&mount.to)) {
        arguments.push(workdir);
    }
    arguments.extend(spec.caches.iter().map(|cache| cache.path.as_str()));
    let script = r#"{ [ $# = 1 ] || chown "$@"; } && report_ready"#;
    container
        .start_idle_shell(
            &ExecSettings::root(),
            script,
            &arguments,
            b"",
            "hand the folders to `user`",
        )
        .await?;
    Ok(())
}

fn name(spec: &ContainerSpec) -> String {
    let step = spec.creator.step.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    format!("vbake-{step}-{:08x}", uuid::Uuid::new_v4().as_fields().0)
}

fn cannot_start(cause: Problem, doing: &str) -> Problem {
    if cause.fault == Fault::Unreachable {
        return cause;
    }
    let problem = Problem::failed(format!("cannot {doing}: {cause}"));
    if cause.message.contains("/bin/sh") {
        return problem.hint("a job's image needs a /bin/sh that this engine can run");
    }
    problem
}

fn describe(image: &Image, spec: &ContainerSpec, groups: Vec<String>) -> ContainerCreateBody {
    let creator = &spec.creator;
    let labels = [
        (Creator::STORE_LABEL, &creator.store),
        (Creator::RUN_LABEL, &creator.run),
        (Creator::STEP_LABEL, &creator.step),
    ];
    let has_own_network = matches!(spec.network.as_deref(), None | Some("none"));
    ContainerCreateBody {
        image: Some(image.pinned.clone()),
        entrypoint: Some(vec!["/bin/sh".into()]),
        cmd: Some(vec!["-c".into(), format!("{PRELUDE}report_ready; wait_for_input")]),
        env: Some(exec::assignments(spec.env.iter())),
        user: spec.user.clone(),
        working_dir: Some(spec.workdir_or_default().into()),
        // Builds write the host's name into their output.
        hostname: has_own_network.then(|| "vbake".into()),
        labels: Some(labels.map(|(label, value)| (label.into(), value.clone())).into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        open_stdin: Some(true),
        stdin_once: Some(true),
        host_config: Some(HostConfig { group_add: Some(groups), ..host_config(spec) }),
        ..Default::default()
    }
}

fn host_config(spec: &ContainerSpec) -> HostConfig {
    let caches = spec.caches.iter().map(|cache| Mount {
        typ: Some(MountType::VOLUME),
        source: Some(cache.name.clone()),
        target: Some(cache.path.clone()),
        volume_options: Some(MountVolumeOptions {
            labels: Some(HashMap::from([(CACHE_LABEL.into(), cache.path.clone())])),
            ..Default::default()
        }),
        ..Default::default()
    });
    let folders = spec.mounts.iter().map(|mount| Mount {
        typ: Some(MountType::BIND),
        source: Some(mount.from.clone()),
        target: Some(mount.to.clone()),
        read_only: Some(!mount.writable),
        ..Default::default()
    });
    let in_memory = HashMap::from([("/run/secrets".into(), "mode=755".into())]);
    let memory = spec.memory.map(|bytes| bytes as i64);
    HostConfig {
        auto_remove: Some(true),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        network_mode: spec.network.clone(),
        memory,
        // Equal to the limit, which leaves none: a compiler that swaps stalls the whole server.
        memory_swap: memory,
        mounts: Some(caches.chain(folders).collect()),
        tmpfs: (!spec.secrets.is_empty()).then_some(in_memory),
        devices: Some(spec.devices.iter().filter_map(device_node).collect()),
        device_requests: Some(spec.devices.iter().filter_map(device_request).collect()),
        ..Default::default()
    }
}

fn device_node(device: &Device) -> Option<DeviceMapping> {
    let Device::Node { host, container, permissions } = device.clone() else { return None };
    Some(DeviceMapping {
        path_on_host: Some(host),
        path_in_container: Some(container),
        cgroup_permissions: Some(permissions),
    })
}

fn device_request(device: &Device) -> Option<DeviceRequest> {
    let Device::Cdi(name) = device.clone() else { return None };
    Some(DeviceRequest {
        driver: Some("cdi".into()),
        device_ids: Some(vec![name]),
        ..Default::default()
    })
}
