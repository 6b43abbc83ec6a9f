//! The `docker-container` driver: a buildkitd in a container, named and made as buildx does it.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::container::LogOutput;
use bollard::errors::Error as DockerError;
use bollard::exec::{CreateExecOptions, StartExecResults};
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, LogsOptions, RemoveContainerOptions,
    RemoveVolumeOptions, UploadToContainerOptions,
};
use bollard::{Docker, body_full};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::io::StreamReader;

use super::{SavedNode, config_files, remote};
use crate::engine::endpoint::{Endpoint, Stream};
use crate::error::Problem;
use crate::network::ErrorClass::{self, AlreadyDone, NotFound};
use crate::registry::{Keychain, Reference};
use crate::units::parse_size;

const DEFAULT_IMAGE: &str = "moby/buildkit:buildx-stable-1";
const START_DEADLINE: Duration = Duration::from_secs(60);

pub struct Daemon {
    engine: Endpoint,
    docker: Docker,
    name: String,
    /// How to make the container, if that is our job.
    spec: Option<Spec>,
    started: OnceCell<()>,
}

struct Spec {
    image: Reference,
    container: ContainerCreateBody,
    files: BTreeMap<String, String>,
    keychain: Keychain,
}

impl Daemon {
    pub fn existing(engine: Endpoint, name: &str) -> Self {
        let (docker, name) = (engine.docker(), name.to_owned());
        Self { engine, docker, name, spec: None, started: OnceCell::new() }
    }

    pub fn managed(engine: Endpoint, node: &SavedNode, keychain: Keychain) -> Result<Self> {
        let name = format!("buildx_buildkit_{}", node.name);
        let image = node.options.get("image").map_or(DEFAULT_IMAGE, String::as_str);
        let container = serde_json::from_value(describe(&name, image, node)?)
            .map_err(|error| Problem::invalid(format!("a driver option is wrong: {error}")))?;
        let spec = Spec { image: image.parse()?, container, files: node.files.clone(), keychain };
        Ok(Self { spec: Some(spec), ..Self::existing(engine, &name) })
    }

    pub async fn dial(&self) -> Result<Stream> {
        if let Some(spec) = &self.spec {
            let starting = self.started.get_or_try_init(|| self.start(spec));
            starting.await.with_context(|| format!("cannot start `{}`", self.name))?;
        }
        let stream = self.attach().await.map_err(|error| self.engine.explain(error));
        Ok(stream.map_err(|problem| {
            Problem::unreachable(format!("cannot reach buildkitd in `{}`: {problem}", self.name))
        })?)
    }

    pub async fn status(&self) -> Result<&'static str> {
        let found = self.allow(NotFound, self.docker.inspect_container(&self.name, None).await)?;
        Ok(match found.map(|container| container.state?.running) {
            Some(Some(true)) => "running",
            Some(_) => "stopped",
            None => "inactive",
        })
    }

    pub async fn stop(&self) -> Result<()> {
        if self.spec.is_some() && self.status().await? == "running" {
            self.allow(AlreadyDone, self.docker.stop_container(&self.name, None).await)?;
        }
        Ok(())
    }

    pub async fn remove(&self, keep_state: bool) -> Result<()> {
        if self.spec.is_none() {
            return Ok(());
        }
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        self.allow(NotFound, self.docker.remove_container(&self.name, Some(options)).await)?;
        if !keep_state {
            let (volume, options) = (format!("{}_state", self.name), None::<RemoveVolumeOptions>);
            self.allow(NotFound, self.docker.remove_volume(&volume, options).await)?;
        }
        Ok(())
    }

    async fn start(&self, spec: &Spec) -> Result<()> {
        let status = self.status().await?;
        if status == "inactive" {
            self.create(spec).await?;
        }
        if status != "running" {
            self.allow(AlreadyDone, self.docker.start_container(&self.name, None).await)?;
        }
        // Another process may have started it a moment ago, so it is asked in any case.
        let deadline = Instant::now() + START_DEADLINE;
        loop {
            let check = async { remote::check_http2(self.attach().await?).await };
            if let Ok(Ok(())) = tokio::time::timeout_at(deadline, check).await {
                return Ok(());
            }
            if Instant::now() >= deadline || self.has_exited().await? {
                let message = format!("buildkitd does not answer{}", self.last_lines().await);
                return Err(Problem::unreachable(message).into());
            }
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    }

    async fn has_exited(&self) -> Result<bool, Problem> {
        let found = self.docker.inspect_container(&self.name, None).await;
        let state = found.map_err(|error| self.engine.explain(error))?.state.unwrap_or_default();
        Ok(state.running != Some(true) || state.restarting == Some(true))
    }

    async fn create(&self, spec: &Spec) -> Result<()> {
        self.pull(spec).await?;
        let options =
            CreateContainerOptions { name: Some(self.name.clone()), ..Default::default() };
        let created = self.docker.create_container(Some(options), spec.container.clone()).await;
        if self.allow(AlreadyDone, created)?.is_some() && !spec.files.is_empty() {
            let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
            let archive = body_full(archive(&spec.files)?.into());
            let uploaded = self.docker.upload_to_container(&self.name, Some(options), archive);
            uploaded.await.map_err(|error| self.engine.explain(error))?;
        }
        Ok(())
    }

    /// The default tag moves, so it is pulled afresh. A copy that is there will do if that fails.
    async fn pull(&self, spec: &Spec) -> Result<()> {
        let image = spec.image.clone().or_latest().to_string();
        let present = self.docker.inspect_image(&image).await.is_ok();
        if present && spec.container.image.as_deref() != Some(DEFAULT_IMAGE) {
            return Ok(());
        }
        let login = spec.keychain.for_engine(&spec.image.registry).await?;
        let options = CreateImageOptions { from_image: Some(image.clone()), ..Default::default() };
        let progress = self.docker.create_image(Some(options), None, Some(login));
        match progress.try_for_each(|_| future::ok(())).await {
            Err(error) if !present => {
                let message = format!("cannot pull {image}: {}", self.engine.explain(error));
                Err(Problem::unreachable(message)
                    .hint("`--driver-opt image=` names another")
                    .into())
            }
            _ => Ok(()),
        }
    }

    async fn attach(&self) -> Result<Stream, DockerError> {
        let options = CreateExecOptions {
            cmd: Some(vec!["buildctl", "dial-stdio"]),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let exec = self.docker.create_exec(&self.name, options).await?;
        let StartExecResults::Attached { output, input } =
            self.docker.start_exec(&exec.id, None).await?
        else {
            unreachable!("it was not asked to detach");
        };
        let output = output.map_ok(LogOutput::into_bytes).map_err(io::Error::other);
        Ok(Box::new(tokio::io::join(StreamReader::<_, Bytes>::new(output), input)))
    }

    async fn last_lines(&self) -> String {
        let options =
            LogsOptions { stdout: true, stderr: true, tail: "5".into(), ..Default::default() };
        let lines: Vec<_> = self.docker.logs(&self.name, Some(options)).collect().await;
        lines.iter().flatten().map(|line| format!("\n{}", line.to_string().trim())).collect()
    }

    fn allow<T>(&self, class: ErrorClass, outcome: Result<T, DockerError>) -> Result<Option<T>> {
        match outcome {
            Err(error) if ErrorClass::of_docker(&error) == class => Ok(None),
            outcome => Ok(Some(outcome.map_err(|error| self.engine.explain(error))?)),
        }
    }
}

/// The container, in the terms of Docker's API.
fn describe(name: &str, image: &str, node: &SavedNode) -> Result<Value, Problem> {
    let mut variables = Vec::new();
    let mut host = json!({
        "Privileged": true,
        "Init": true,
        "UsernsMode": "host",
        "RestartPolicy": { "Name": "unless-stopped" },
        "Mounts": [{ "Type": "volume", "Source": format!("{name}_state"), "Target": "/var/lib/buildkit" }],
    });
    for (key, value) in &node.options {
        let number = |text: &str| {
            let invalid = |_| Problem::invalid(format!("`{key}={value}` needs a whole number"));
            text.parse::<i64>().map(Value::from).map_err(invalid)
        };
        let (field, setting) = match key.as_str() {
            "network" => ("NetworkMode", json!(value)),
            "memory" => ("Memory", parse_size(value)?.into()),
            "memory-swap" if value == "-1" => ("MemorySwap", json!(-1)),
            "memory-swap" => ("MemorySwap", parse_size(value)?.into()),
            "cpu-period" => ("CpuPeriod", number(value)?),
            "cpu-quota" => ("CpuQuota", number(value)?),
            "cpu-shares" => ("CpuShares", number(value)?),
            "cpuset-cpus" => ("CpusetCpus", json!(value)),
            "cpuset-mems" => ("CpusetMems", json!(value)),
            "cgroup-parent" => ("CgroupParent", json!(value)),
            "restart-policy" => {
                let (policy, limit) = value.split_once(':').unwrap_or((value, "0"));
                ("RestartPolicy", json!({ "Name": policy, "MaximumRetryCount": number(limit)? }))
            }
            "image" | "default-load" | "provenance-add-gha" | "allow-untrusted-image" => continue,
            _ => {
                let unknown = format!("the docker-container driver has no option `{key}`");
                let variable = key.strip_prefix("env.").ok_or(Problem::invalid(unknown))?;
                variables.push(format!("{variable}={value}"));
                continue;
            }
        };
        host[field] = setting;
    }
    let config = format!("--config={}/{}", config_files::FOLDER, config_files::MAIN);
    let config = node.files.contains_key(config_files::MAIN).then_some(&config);
    let flags: Vec<_> = config.into_iter().chain(&node.flags).collect();
    Ok(json!({ "Image": image, "Env": variables, "Cmd": flags, "HostConfig": host }))
}

fn archive(files: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, encoded) in files {
        let content = BASE64_STANDARD.decode(encoded)?;
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        let path = format!("{}/{name}", config_files::FOLDER.trim_start_matches('/'));
        archive.append_data(&mut header, path, content.as_slice())?;
    }
    Ok(archive.into_inner()?)
}
