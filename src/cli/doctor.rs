//! `vbake doctor`: whether this machine and its engines are fit to build.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::session::{Hosts, store_limit};
use super::{block_on, exit_code};
use crate::buildx;
use crate::engine::builder::Builder;
use crate::engine::docker::DockerHost;
use crate::engine::host::{Host, within};
use crate::engine::{buildkit, connect};
use crate::environment::Environment;
use crate::error::Problem;
use crate::store::{FORMAT, Store};
use crate::ui::checklist::Checklist;
use crate::units;

/// One torch image and its build do not fit in less.
const LITTLE_DISK: u64 = 10 << 30;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  vbake doctor -H ssh://build1 -H ssh://build2")]
pub struct Args {
    #[command(flatten)]
    hosts: Hosts,
}

pub fn run(args: &Args, environment: &Environment) -> Result<ExitCode> {
    let mut list = Checklist::default();
    block_on(async {
        let hosts = connect::hosts(&args.hosts.addresses, environment)?;
        for (position, host) in hosts.all.iter().enumerate() {
            let engine = hosts.engines.get(&position);
            list.heading(host.name());
            if let Err(error) = check_host(&mut list, &**host, engine, environment).await {
                list.fail("engine", &Problem::flatten(&error));
            }
        }
        Ok(())
    })?;
    let root = Store::locate(environment)?;
    list.heading(&root.to_string_lossy());
    if let Err(error) = check_store(&mut list, &root, environment) {
        list.fail("store", &Problem::flatten(&error));
    }
    Ok(list.print()?.map_or(ExitCode::SUCCESS, exit_code))
}

async fn check_host(
    list: &mut Checklist,
    host: &dyn Host,
    engine: Option<&DockerHost>,
    environment: &Environment,
) -> Result<()> {
    let deadline = connect::deadline(environment)?;
    let capacity = within(deadline, host.name(), host.capacity()).await?;
    let (memory, platforms) = (units::size(capacity.memory), capacity.platforms.join(", "));
    list.pass("size", &format!("{} cores and {memory} of memory, {platforms}", capacity.cpus));
    if let Some(docker) = engine {
        check_docker(list, docker).await?;
        check_buildkit(list, docker, deadline).await?;
    }
    Ok(())
}

async fn check_docker(list: &mut Checklist, docker: &DockerHost) -> Result<()> {
    let (info, api) = (docker.info().await?, docker.endpoint().api_version().await?);
    list.pass("engine", &format!("Docker {}, API {api}", info.server_version.unwrap_or_default()));
    if info.memory_limit == Some(false) {
        let problem =
            Problem::failed("the engine cannot limit memory, so `memory` only reserves it");
        list.warn("limits", &problem.hint("enable the kernel's memory cgroup"));
    }
    let root = info.docker_root_dir.filter(|_| docker.endpoint().is_local());
    // Docker Desktop's folder is in its virtual machine.
    if let Some(root) = root.filter(|root| Path::new(root).exists()) {
        check_disk(list, Path::new(&root), "`docker system df` shows what takes the room")?;
    }
    Ok(())
}

async fn check_buildkit(
    list: &mut Checklist,
    docker: &DockerHost,
    deadline: Duration,
) -> Result<()> {
    let node = Builder::of_engine(docker.endpoint()).nodes.swap_remove(0);
    let lacking = buildx::lacking(&buildkit::Client::new(node, deadline)).await?;
    if lacking.is_empty() {
        list.pass("builder", "BuildKit, with several platforms, attestations and cache export");
    } else {
        list.pass("builder", &format!("BuildKit, without {}", lacking.join(", ")));
    }
    Ok(())
}

fn check_store(list: &mut Checklist, root: &Path, environment: &Environment) -> Result<()> {
    let store = Store::open(root)?;
    // Proves that it can be written to.
    store.draft()?;
    let (results, damaged) = (store.results()?.len(), store.verify()?);
    let (size, limit) = (units::size(store.size()?), units::size(store_limit(environment)?));
    list.pass("store", &format!("format {FORMAT}, {results} results, {size} of at most {limit}"));
    if damaged > 0 {
        let problem =
            Problem::failed(format!("{damaged} results are damaged, and will be built again"));
        list.warn("results", &problem.hint("check the disk"));
    }
    check_disk(list, root, "`vbake cache prune --max-size` makes room")
}

fn check_disk(list: &mut Checklist, folder: &Path, remedy: &str) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let finding = format!("{} free in {}", units::size(free), folder.display());
    if free < LITTLE_DISK {
        list.warn("disk", &Problem::failed(format!("only {finding}")).hint(remedy));
    } else {
        list.pass("disk", &finding);
    }
    Ok(())
}
