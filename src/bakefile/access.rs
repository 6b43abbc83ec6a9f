//! The files and privileges that a step names, checked against what `--allow` grants.

use std::path::{Path, PathBuf};

use super::field::Parsed;
use super::overrides::Overrides;
use super::{
    Base, Body, Definition, Device, Entitlements, Job, Location, NamedContext, Secret, Target,
};
use crate::environment::Environment;

enum Access {
    Read(PathBuf),
    Write(PathBuf),
    Privilege(String),
}

/// Each access, with the attribute that asks for it.
#[derive(Default)]
struct Accesses(Vec<(&'static str, Access)>);

/// A path or privilege that is given by `--set` needs no `--allow`, and is granted here.
pub fn check(
    step: &Definition,
    overrides: &Overrides,
    granted: &mut Entitlements,
    environment: &Environment,
) -> Parsed<()> {
    let mut accesses = Accesses::default();
    accesses.of_body(&step.body, environment);
    for (attribute, access) in accesses.0 {
        let (checked, key, value) = match &access {
            Access::Read(path) => (granted.check_read(path), "fs.read=", path.to_string_lossy()),
            Access::Write(path) => (granted.check_write(path), "fs.write=", path.to_string_lossy()),
            Access::Privilege(privilege) => (granted.check(privilege), "", privilege.into()),
        };
        match checked {
            Err(_) if overrides.gives(step.kind(), attribute, &value) => {
                granted.grant(&format!("{key}{value}"))?
            }
            checked => checked.map_err(|problem| problem.at(step.place_of(attribute)))?,
        }
    }
    Ok(())
}

/// The paths that `step` reads, each with the attribute that names it.
pub fn reads(step: &Definition, environment: &Environment) -> Vec<(&'static str, PathBuf)> {
    let mut accesses = Accesses::default();
    accesses.of_body(&step.body, environment);
    let reads = accesses.0.into_iter().filter_map(|(attribute, access)| match access {
        Access::Read(path) => Some((attribute, path)),
        Access::Write(_) | Access::Privilege(_) => None,
    });
    reads.collect()
}

impl Accesses {
    fn read<P: AsRef<Path>>(
        &mut self,
        attribute: &'static str,
        paths: impl IntoIterator<Item = P>,
    ) {
        self.0.extend(
            paths.into_iter().map(|path| (attribute, Access::Read(path.as_ref().to_owned()))),
        );
    }

    fn write<P: AsRef<Path>>(
        &mut self,
        attribute: &'static str,
        paths: impl IntoIterator<Item = P>,
    ) {
        self.0.extend(
            paths.into_iter().map(|path| (attribute, Access::Write(path.as_ref().to_owned()))),
        );
    }

    fn privilege(&mut self, attribute: &'static str, privilege: impl Into<String>) {
        self.0.push((attribute, Access::Privilege(privilege.into())));
    }

    fn of_body(&mut self, body: &Body, environment: &Environment) {
        match body {
            Body::Target(target) => self.of_target(target, environment),
            Body::Job(job) => self.of_job(job, environment),
            Body::Source(source) => self.read("path", &source.path),
            Body::Wheel(wheel) => {
                self.read("project", &wheel.project);
                self.write("dest", [&wheel.dest]);
                if let Some(Base::File(path)) = &wheel.base {
                    self.read("base", [path]);
                }
            }
        }
    }

    fn of_secrets(&mut self, secrets: &[Secret], environment: &Environment) {
        self.read("secret", secrets.iter().filter_map(|secret| secret.file(environment)));
    }

    fn of_target(&mut self, target: &Target, environment: &Environment) {
        if let Location::Local(context) = &target.context {
            self.read("context", [context]);
        }
        self.read("dockerfile", target.local_dockerfile());
        for context in target.contexts.values() {
            match context {
                NamedContext::Local(path) => self.read("contexts", [path]),
                NamedContext::OciLayout(layout) => {
                    self.read("contexts", layout.split(['@', ':']).next())
                }
                _ => {}
            }
        }
        self.of_secrets(&target.secrets, environment);
        for ssh in &target.ssh {
            self.read("ssh", &ssh.paths);
            if ssh.paths.is_empty() {
                self.privilege("ssh", "ssh");
            }
        }
        self.read("cache-from", target.cache_from.iter().filter_map(|cache| cache.local("src")));
        self.write("cache-to", target.cache_to.iter().filter_map(|cache| cache.local("dest")));
        for output in &target.outputs {
            self.write("output", output.path());
            if output.kind == "local"
                && output
                    .attributes
                    .get("mode")
                    .is_some_and(|mode| mode.trim().eq_ignore_ascii_case("delete"))
            {
                self.privilege("output", "buildx.local.delete");
            }
        }
        for entitlement in &target.entitlements {
            if matches!(
                entitlement.split('=').next(),
                Some("network.host" | "security.insecure" | "device")
            ) {
                self.privilege("entitlements", entitlement);
            }
        }
    }

    fn of_job(&mut self, job: &Job, environment: &Environment) {
        self.read("context", [&job.context]);
        self.write("dest", &job.dest);
        self.of_secrets(&job.secrets, environment);
        self.read("mounts", job.mounts.iter().map(|mount| &mount.from));
        self.write(
            "mounts",
            job.mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.from),
        );
        for device in &job.devices {
            let (Device::Node { host: name, .. } | Device::Cdi(name)) = device;
            self.privilege("devices", format!("device={name}"));
        }
        // Another container's network may be the host's.
        if job
            .network
            .as_deref()
            .is_some_and(|network| network == "host" || network.starts_with("container:"))
        {
            self.privilege("network", "network.host");
        }
    }
}
