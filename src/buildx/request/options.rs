//! A target's attributes, as the options of the Dockerfile frontend.

use std::net::IpAddr;

use anyhow::Result;

use crate::bakefile::{Attest, Target, parse_bool, switch};
use crate::buildx::compat::Support;
use crate::engine::buildkit::{Attributes, Request};
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::DockerConfig;

const HOST_GATEWAY: &str = "org.mobyproject.buildkit.worker.moby.host-gateway-ip";
const PROXIES: [(&str, &str); 4] = [
    ("httpProxy", "HTTP_PROXY"),
    ("httpsProxy", "HTTPS_PROXY"),
    ("noProxy", "NO_PROXY"),
    ("ftpProxy", "FTP_PROXY"),
];

/// Whether the build argument `name` is set to true.
pub fn is_on(target: &Target, name: &str) -> bool {
    is_true(target.args.get(name))
}

pub fn is_true(value: Option<&String>) -> bool {
    value.is_some_and(|value| parse_bool(value).unwrap_or(false))
}

/// Adds all that does not concern inputs, outputs or platforms.
pub fn apply(
    request: &mut Request,
    target: &Target,
    support: &Support,
    environment: &Environment,
) -> Result<()> {
    let options = &mut request.options;
    let prefixed = |prefix, pairs: &Attributes| {
        Vec::from_iter(pairs.iter().map(|(key, value)| (format!("{prefix}:{key}"), value.clone())))
    };
    options.extend(prefixed("build-arg", &target.args));
    options.extend(prefixed("label", &target.labels));
    options.extend(prefixed("attest", &attestations(target, support, environment)?));
    options.extend(limits(target, support)?);
    let mut set = |key: &str, value: &str| options.insert(key.into(), value.into());
    if let Some(stage) = target.stage.as_deref().filter(|stage| !stage.is_empty()) {
        set("target", stage);
    }
    if target.no_cache {
        set("no-cache", "");
    } else if !target.no_cache_filter.is_empty() {
        set("no-cache", &target.no_cache_filter.join(","));
    }
    if target.pull || support.is_engine {
        set("image-resolve-mode", if target.pull { "pull" } else { "local" });
    }
    if is_on(target, "BUILDKIT_MULTI_PLATFORM") {
        set("multi-platform", "true");
    }
    if !target.extra_hosts.is_empty() {
        set("add-hosts", &extra_hosts(target, support)?);
    }
    request.entitlements.extend(target.entitlements.iter().cloned());
    network(request, target)?;
    Ok(frontend(request, target)?)
}

/// The proxies that Docker's configuration sets for `engine`, as build arguments.
pub fn proxies(config: &DockerConfig, engine: &str, target: &Target) -> Attributes {
    let all = config.proxies.as_ref();
    let chosen = all.and_then(|all| all.get(engine).or_else(|| all.get("default")));
    let is_free = |name: &str| !target.args.keys().any(|given| given.eq_ignore_ascii_case(name));
    PROXIES
        .into_iter()
        .filter(|(_, name)| is_free(name))
        .filter_map(|(key, name)| Some((format!("build-arg:{name}"), chosen?.get(key)?.clone())))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// Tells the frontend to fail, or to hand over to one that can, if it lacks `capability`.
pub fn require_capability(request: &mut Request, capability: &str) {
    let required = request.options.entry("frontend.caps".into()).or_default();
    if !required.contains(capability) {
        let comma = if required.is_empty() { "" } else { "," };
        required.push_str(&format!("{comma}moby.buildkit.frontend.{capability}"));
    }
}

fn frontend(request: &mut Request, target: &Target) -> Result<(), Problem> {
    let Some(command) = target.args.get("BUILDKIT_SYNTAX") else { return Ok(()) };
    let image = command.split_whitespace().next().ok_or_else(|| {
        Problem::invalid("the argument BUILDKIT_SYNTAX is empty")
            .hint("name an image, or set it to null")
    })?;
    request.frontend = "gateway.v0".into();
    request.options.extend([("source".into(), image.into()), ("cmdline".into(), command.clone())]);
    Ok(())
}

fn network(request: &mut Request, target: &Target) -> Result<(), Problem> {
    match target.network.as_deref() {
        None | Some("" | "default") => {}
        Some(mode @ ("host" | "none")) => {
            request.options.insert("force-network-mode".into(), mode.into());
            request.entitlements.extend((mode == "host").then(|| "network.host".into()));
        }
        Some(other) => {
            return Err(Problem::invalid(format!("BuildKit cannot build on the network `{other}`"))
                .hint("use `default`, `host` or `none`, or a builder made with `--driver-opt network=NAME`"));
        }
    }
    Ok(())
}

fn attestations(
    target: &Target,
    support: &Support,
    environment: &Environment,
) -> Result<Attributes> {
    let mut wanted = Attributes::new();
    for attest in target.attest.iter().filter(|attest| !attest.disabled) {
        support.attestations()?;
        wanted.entry(attest.kind.clone()).or_insert(as_csv(attest)?);
    }
    let is_default = target.attest.iter().all(|attest| attest.kind != "provenance")
        && switch(environment, "BUILDX_NO_DEFAULT_ATTESTATIONS")? != Some(true);
    if is_default && support.attestations().is_ok() {
        wanted.insert("provenance".into(), "mode=min,inline-only=true".into());
    }
    Ok(wanted)
}

fn as_csv(attest: &Attest) -> Result<String> {
    let fields = attest.attributes.iter().map(|(key, value)| format!("{key}={value}"));
    let mut record = csv::Writer::from_writer(Vec::new());
    record.write_record([format!("type={}", attest.kind)].into_iter().chain(fields))?;
    Ok(String::from_utf8(record.into_inner()?)?.trim_end().to_owned())
}

fn limits(target: &Target, support: &Support) -> Result<Attributes, Problem> {
    let number =
        |value: Option<i64>| value.filter(|&value| value != 0).map(|value| value.to_string());
    let resources = &target.resources;
    let given = [
        ("memory", number(resources.memory.map(|bytes| bytes as i64))),
        ("memswap", number(resources.memory_swap)),
        ("cpushares", number(resources.cpu_shares)),
        ("cpuperiod", number(resources.cpu_period)),
        ("cpuquota", number(resources.cpu_quota)),
        ("cpusetcpus", resources.cpuset_cpus.clone()),
        ("cpusetmems", resources.cpuset_mems.clone()),
    ];
    let mut limits: Attributes =
        given.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    if !limits.is_empty() {
        support.require("exec.meta.linux.resources", "`resources`", "0.31")?;
    }
    if let Some(size) = target.shm_size.filter(|&size| size > 0) {
        support.require("exec.mount.tmpfs.size", "`shm-size`", "0.10")?;
        limits.insert("shm-size".into(), size.to_string());
    }
    if !target.ulimits.is_empty() {
        support.require("exec.meta.ulimit", "`ulimits`", "0.10")?;
        let last_of_each: Attributes = (target.ulimits.iter())
            .map(|limit| {
                (limit.name.clone(), format!("{}={}:{}", limit.name, limit.soft, limit.hard))
            })
            .collect();
        limits.insert("ulimit".into(), Vec::from_iter(last_of_each.into_values()).join(","));
    }
    Ok(limits)
}

fn extra_hosts(target: &Target, support: &Support) -> Result<String, Problem> {
    let mut entries = Vec::new();
    for (host, addresses) in &target.extra_hosts {
        let addresses = match addresses.as_str() {
            "host-gateway" => support.features.labels.get(HOST_GATEWAY).ok_or_else(|| {
                support.lacks(
                    "`host-gateway` in `extra-hosts`",
                    "write the address, or build on Docker 25 or later",
                )
            })?,
            _ => addresses,
        };
        for address in addresses.split(',').map(|address| address.trim_matches(['[', ']'])) {
            if address.parse::<IpAddr>().is_err() {
                let message = format!("`extra-hosts` gives `{host}` the address `{address}`");
                return Err(
                    Problem::invalid(message).hint("write an IP address, or `host-gateway`")
                );
            }
            entries.push(format!("{host}={address}"));
        }
    }
    Ok(entries.join(","))
}
