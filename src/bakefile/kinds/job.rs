//! `job`: a script run in a container, and the files that it leaves.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::{Artifact, Bytes, Platform, Secret};
use crate::bakefile::field::{
    Field, Parsed, Record, as_written, entries, escaped, folders, one_or_many, within,
};
use crate::bakefile::schema::{Form, schema};
use crate::bakefile::settings::Settings;
use crate::error::Problem;
use crate::gpu::{SmTarget, Target};
use crate::hcl::Value;

schema! {
    pub struct Job {
        /// Exactly one of `image` and `container` is set: see [`Job::runs_in`].
        "image" => image: Option<Image>,
        "container" => container: Option<String>,
        "context" => context: PathBuf = ".".into(),
        /// Patterns in `.dockerignore` syntax. Unset is everything, and empty is nothing.
        "inputs" => inputs: Option<Vec<String>>,
        /// A clean relative folder (`.` for the working folder), and the name placed there.
        "needs".written(|value| folders(value, String::canonical)) => needs: BTreeMap<String, String>,
        "run".printed(escaped) => run: String,
        "shell" => shell: Vec<String> = vec!["/bin/sh".into(), "-ec".into()],
        /// Unset is `/src`, or in a `container` a fresh folder.
        "workdir" => workdir: Option<String>,
        "env".printed(escaped) => env: BTreeMap<String, String>,
        "secret".accumulates().set_as("secrets") => secrets: Vec<Secret>,
        "user" => user: Option<String>,
        "platform" => platform: Option<Platform>,
        "network" => network: Option<String>,
        "artifacts" => artifacts: Vec<Artifact>,
        "variant" => variant: JobVariant,
        "caches" => caches: Vec<CacheMount>,
        "compile-cache" => compile_cache: bool,
        "mounts" => mounts: Vec<Mount>,
        "devices" => devices: Vec<Device>,
        "fingerprint".printed(escaped) => fingerprint: Option<String>,
        "cpus" => cpus: Option<f64>,
        "memory" => memory: Option<Bytes>,
        "disk" => disk: Option<Bytes>,
        "timeout" => timeout: Option<Duration>,
        "retries" => retries: u32,
        /// `out/NAME` unless it is set, and none if it is set to nothing.
        "dest".written(String::canonical) => dest: Option<PathBuf>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Image {
    Reference(String),
    /// The name of one target.
    Target(String),
}

#[derive(Clone, Copy, Debug)]
pub enum RunsIn<'a> {
    Image(&'a Image),
    Container(&'a str),
}

impl Job {
    pub(super) fn resolve(settings: &Settings) -> Parsed<Self> {
        settings.require_one_of(["image", "container"])?;
        let job = Self::read(settings)?;
        settings.require(
            "container",
            job.container.as_ref().is_none_or(|name| !name.is_empty()),
            "is empty",
        )?;
        settings.require("shell", !job.shell.is_empty(), "names no program")?;
        settings.require(
            "workdir",
            job.workdir.as_ref().is_none_or(|path| path.starts_with('/')),
            "must be an absolute path",
        )?;
        let is_name = |name: &String| !name.is_empty() && !name.contains(['=', '\0']);
        settings.require(
            "env",
            job.env.keys().all(is_name),
            "has a name that is empty or holds `=`",
        )?;
        let is_file_name = |secret: &Secret| {
            !secret.id.contains(['/', '\0']) && !matches!(&*secret.id, "." | "..")
        };
        settings.require(
            "secret",
            job.secrets.iter().all(is_file_name),
            "has an `id` that is not a file name",
        )?;
        let has_image = !job.compile_cache || job.container.is_none();
        settings.require("compile-cache", has_image, "needs `image`, and not `container`")?;
        settings.require(
            "variant",
            !job.variant.stable_abi || job.variant.torch.is_some(),
            "has `stable-abi` without `torch`, the oldest version that it serves",
        )?;
        settings.require("timeout", job.timeout != Some(Duration::ZERO), "must be above zero")?;
        Ok(job)
    }

    pub fn bundles(&self) -> bool {
        self.artifacts.iter().any(|artifact| artifact.bundle.is_some())
    }

    pub fn runs_in(&self) -> RunsIn<'_> {
        match &self.image {
            Some(image) => RunsIn::Image(image),
            None => RunsIn::Container(self.container.as_deref().unwrap_or_default()),
        }
    }
}

/// What a job's artifacts are for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct JobVariant {
    pub torch: Option<String>,
    pub cxx11_abi: Option<bool>,
    /// Left out when it is false, so that the keys of other jobs stay as they were.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stable_abi: bool,
    pub gfx: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sm: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

impl JobVariant {
    /// The label `python`, if it is a version such as `3`, `3.12`, `3.12.1` or `3.13t`.
    pub fn python(&self) -> Option<&str> {
        let label = self.labels.get("python")?;
        let numbers: Vec<_> = label.strip_suffix('t').unwrap_or(label).split('.').collect();
        let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|c| c.is_ascii_digit());
        (numbers[0] == "3" && numbers.len() <= 3 && numbers.iter().all(is_number)).then_some(label)
    }

    /// Every key with its value. `gfx` and `sm` come once for each target.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let torch = self.torch.iter().map(|torch| ("torch", torch.as_str()));
        let abi = self.cxx11_abi.map(|abi| ("cxx11-abi", if abi { "true" } else { "false" }));
        let gfx = self.gfx.iter().map(|gfx| ("gfx", gfx.as_str()));
        let sm = self.sm.iter().map(|sm| ("sm", sm.as_str()));
        let labels = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let stable = self.stable_abi.then_some(("stable-abi", "true"));
        torch.chain(abi).chain(stable).chain(gfx).chain(sm).chain(labels)
    }
}

/// A folder of the container that persists between runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CacheMount {
    pub path: String,
    /// Jobs that give the same id share the folder.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Mount {
    /// Relative to the working directory, or absolute.
    pub from: PathBuf,
    pub to: String,
    pub writable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    /// `/dev/kfd`, or `HOST:CONTAINER:PERMISSIONS` as for `docker run --device`.
    Node { host: String, container: String, permissions: String },
    /// A Container Device Interface name, such as `amd.com/gpu=all`.
    Cdi(String),
}

impl Field for Image {
    fn read(value: &Value) -> Parsed<Self> {
        let text = String::read(value)?;
        match text.strip_prefix("target:") {
            Some(name) => Ok(Self::Target(name.to_owned())),
            None if text.is_empty() => Err(Problem::invalid("the image has no name")),
            None => Ok(Self::Reference(
                text.strip_prefix("docker-image://").unwrap_or(&text).to_owned(),
            )),
        }
    }
}

impl Field for JobVariant {
    const FORM: Form = Form::Map;

    fn canonical(value: &Value) -> Parsed {
        as_written::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        let mut variant = Self::default();
        for (key, value) in entries(value)?.iter().filter(|(_, value)| !value.is_null()) {
            variant.set(key, value).map_err(within(key))?;
        }
        Ok(variant)
    }

    fn unset() -> Option<Self> {
        Some(Self::default())
    }

    fn blank() -> Value {
        Value::NULL
    }
}

impl JobVariant {
    fn set(&mut self, key: &str, value: &Value) -> Parsed<()> {
        match (key, value) {
            ("torch", Value::Number(_)) => {
                return Err(value
                    .mismatch("a string")
                    .hint("put the version in quotes: as a number, 2.10 is 2.1"));
            }
            ("torch", _) => self.torch = Some(String::read(value)?),
            ("cxx11-abi", _) => self.cxx11_abi = Some(Value::String(value.to_text()?).to_bool()?),
            ("gfx", _) => self.gfx = Vec::read(&one_or_many(value)?)?,
            // Any other text is a label, as it was before targets were checked.
            ("sm", _)
                if String::read(value).map_or(true, |text| text.parse::<SmTarget>().is_ok()) =>
            {
                self.sm = Vec::read(&one_or_many(value)?)?;
                for target in &self.sm {
                    Target::Sm(target.parse()?).check_exists()?;
                }
            }
            ("stable-abi", _) => self.stable_abi = Value::String(value.to_text()?).to_bool()?,
            ("cxx11_abi" | "cxx11abi", _) => {
                return Err(Problem::invalid("the key is written `cxx11-abi`"));
            }
            _ => drop(self.labels.insert(key.to_owned(), String::read(value)?)),
        }
        Ok(())
    }
}

fn container_path(value: &Value) -> Parsed {
    match String::read(value)? {
        path if path.starts_with('/') => Ok(value.clone()),
        path => Err(Problem::invalid(format!("`{path}` is not an absolute path in the container"))),
    }
}

impl Field for CacheMount {
    fn canonical(value: &Value) -> Parsed {
        as_written::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        if value.entries().is_none() {
            return Ok(Self { path: String::read(&container_path(value)?)?, id: None });
        }
        Record::read(value, |cache| {
            Ok(Self { path: cache.get_with("path", container_path)?, id: cache.get("id")? })
        })
    }
}

impl Field for Mount {
    fn canonical(value: &Value) -> Parsed {
        as_written::<Self>(value)
    }

    fn read(value: &Value) -> Parsed<Self> {
        Record::read(value, |mount| {
            Ok(Self {
                from: mount.get("from")?,
                to: mount.get_with("to", container_path)?,
                writable: mount.get("writable")?,
            })
        })
    }
}

impl Field for Device {
    fn read(value: &Value) -> Parsed<Self> {
        let text = String::read(value)?;
        let is_permissions =
            |text: &str| !text.is_empty() && text.chars().all(|c| "rwm".contains(c));
        let (host, container, permissions) = match text.split(':').collect::<Vec<_>>()[..] {
            _ if !text.starts_with('/') && text.contains('=') => return Ok(Self::Cdi(text)),
            [host] => (host, host, "rwm"),
            [host, permissions] if is_permissions(permissions) => (host, host, permissions),
            [host, container] => (host, container, "rwm"),
            [host, container, permissions] => (host, container, permissions),
            _ => ("", "", ""),
        };
        if !(host.starts_with('/') && container.starts_with('/') && is_permissions(permissions)) {
            let problem = Problem::invalid(format!("`{text}` is not a device"));
            return Err(problem.hint(
                "write one such as `/dev/kfd`, `/dev/sda:/dev/xvda:r` or `amd.com/gpu=all`",
            ));
        }
        Ok(Self::Node {
            host: host.into(),
            container: container.into(),
            permissions: permissions.into(),
        })
    }
}
