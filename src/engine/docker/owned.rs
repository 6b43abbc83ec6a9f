//! A container made for one job. It removes itself if vbake dies.

use std::collections::HashMap;

use anyhow::Result;
use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount, MountType, MountVolumeOptions,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions,
};

use super::container::DockerContainer;
use super::exec::{self, Setting};
use super::keeper::{Greeting, Keeper, PRELUDE};
use super::{CACHE_LABEL, DockerHost, RUN_LABEL, STEP_LABEL, STORE_LABEL};
use crate::engine::host::{ContainerSpec, Device, Image};
use crate::error::{Fault, Problem};

pub(super) async fn start(
    host: DockerHost,
    image: Image,
    spec: ContainerSpec,
) -> Result<DockerContainer> {
    let workdir = spec.workdir.clone().unwrap_or(ContainerSpec::DEFAULT_WORKDIR.into());
    let options = CreateContainerOptions { name: Some(name(&spec)), ..Default::default() };
    let creation = host.docker.create_container(Some(options), describe(&image, &spec, &workdir));
    let id = host.call(creation).await?.id;
    let mut container = DockerContainer {
        host: host.clone(),
        id: id.clone(),
        is_owned: true,
        setting: Setting::default(),
        workdir: workdir.clone(),
        host_folders: spec.mounts.iter().map(|mount| mount.to.clone()).collect(),
        greeting: Greeting { owner: (0, 0), oom_kills: 0 },
        keepers: Vec::new(),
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
    started.map_err(|error| refusal(host.endpoint.explain(error), &doing))?;
    let output = exec::chunks(&host, attached.output);
    let (keeper, greeting) = Keeper::meet(attached.input, output, &doing).await?;
    container.keepers.push(keeper);
    container.greeting = greeting;

    if let (user @ 1.., group) = greeting.owner {
        let owner = format!("{user}:{group}");
        let caches = spec.caches.iter().map(|cache| cache.path.as_str());
        let folders = [workdir.as_str()].into_iter().filter(|folder| !is_mounted(folder, &spec));
        let arguments: Vec<&str> =
            [owner.as_str()].into_iter().chain(folders).chain(caches).collect();
        let script = r#"{ [ $# = 1 ] || chown "$@"; } && greet"#;
        container
            .keep(&Setting::root(), (script, &arguments), b"", "hand the folders to `user`")
            .await?;
    }
    container.add_secrets(&spec.secrets).await?;
    Ok(container)
}

/// A container that resists is left to the next run's sweep.
pub(super) async fn remove(host: DockerHost, id: String) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    let _ = host.docker.remove_container(&id, Some(options)).await;
}

fn is_mounted(folder: &str, spec: &ContainerSpec) -> bool {
    spec.mounts.iter().any(|mount| std::path::Path::new(folder).starts_with(&mount.to))
}

fn name(spec: &ContainerSpec) -> String {
    let step = spec.tenant.step.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    format!("vbake-{step}-{:08x}", uuid::Uuid::new_v4().as_fields().0)
}

fn refusal(cause: Problem, doing: &str) -> Problem {
    if cause.fault == Fault::Unreachable {
        return cause;
    }
    let problem = Problem::failed(format!("cannot {doing}: {cause}"));
    match cause.message.contains("/bin/sh") {
        true => problem.hint("a job's image needs a /bin/sh that this engine can run"),
        false => problem,
    }
}

fn describe(image: &Image, spec: &ContainerSpec, workdir: &str) -> ContainerCreateBody {
    let tenant = &spec.tenant;
    let labels =
        [(STORE_LABEL, &tenant.store), (RUN_LABEL, &tenant.run), (STEP_LABEL, &tenant.step)];
    let has_own_network = matches!(spec.network.as_deref(), None | Some("none"));
    ContainerCreateBody {
        image: Some(image.pinned.clone()),
        entrypoint: Some(vec!["/bin/sh".into()]),
        cmd: Some(vec!["-c".into(), format!("{PRELUDE}greet; linger")]),
        env: Some(exec::assignments(spec.env.iter())),
        user: spec.user.clone(),
        working_dir: Some(workdir.into()),
        // Builds write the host's name into their output.
        hostname: has_own_network.then(|| "vbake".into()),
        labels: Some(labels.map(|(label, value)| (label.into(), value.clone())).into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        open_stdin: Some(true),
        stdin_once: Some(true),
        host_config: Some(resources(spec)),
        ..Default::default()
    }
}

fn resources(spec: &ContainerSpec) -> HostConfig {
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
