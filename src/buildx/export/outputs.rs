//! A target's `output`s, as exporters of a given builder and the places that they write to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::bakefile::{Annotation, Bakefile, Body, Output, Target, parse_bool, switch};
use crate::buildx::compat::Support;
use crate::buildx::request::options::is_true;
use crate::engine::buildkit::{Backend, Layout};
use crate::environment::Environment;
use crate::error::Problem;
use crate::files::clean_path;
use crate::paths::real_path;
use crate::registry::Reference;

#[derive(Clone)]
pub struct Export {
    pub backend: Backend,
    pub to: Destination,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// The builder keeps the image, or pushes it.
    Builder,
    /// An archive that is loaded into the engine of this Docker context, or into the usual one.
    Engine(Option<String>),
    Folder {
        path: PathBuf,
        delete: bool,
    },
    File(PathBuf),
    Stdout,
    Layout(Layout),
}

impl Export {
    pub fn new(kind: &str, to: Destination) -> Self {
        Self { backend: Backend { kind: kind.into(), ..Backend::default() }, to }
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.backend.attributes.insert(key.into(), value.into());
    }

    pub fn is_on(&self, key: &str) -> bool {
        is_true(self.backend.attributes.get(key))
    }

    pub fn pushes(&self) -> bool {
        self.to == Destination::Builder && self.is_on("push")
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.backend.attributes.get("name").map_or("", String::as_str);
        names.split(',').filter(|name| !name.is_empty())
    }

    pub fn is_image(&self) -> bool {
        !matches!(self.backend.kind.as_str(), "local" | "tar")
    }

    /// What `output` means on any builder. `cacheonly` means nothing.
    fn of(output: &Output, working_dir: &Path) -> Result<Option<Self>, Problem> {
        let kind = output.kind.as_str();
        let dest = output.dest.as_deref().filter(|dest| !dest.is_empty());
        let path = |dest| PathBuf::from(clean_path(&working_dir.join(dest).to_string_lossy()));
        let folder = || {
            let missing =
                || Problem::invalid(format!("this `{kind}` output needs a folder as its `dest`"));
            dest.filter(|dest| *dest != "-").map(path).ok_or_else(missing)
        };
        let is_unpacked =
            output.attributes.get("tar").is_some_and(|tar| parse_bool(tar).is_ok_and(|tar| !tar));
        let to = match (kind, dest) {
            ("cacheonly", _) => return Ok(None),
            ("local", _) => Destination::Folder { path: folder()?, delete: deletes(output)? },
            ("oci" | "docker", _) if is_unpacked => Destination::Layout(Layout(folder()?)),
            ("docker", None) => Destination::Engine(output.attributes.get("context").cloned()),
            ("tar" | "oci" | "docker", None | Some("-")) => Destination::Stdout,
            ("tar" | "oci" | "docker", Some(dest)) => Destination::File(path(dest)),
            ("image" | "registry" | "moby", _) => Destination::Builder,
            _ => {
                let known = ["cacheonly", "docker", "image", "local", "oci", "registry", "tar"];
                return Err(Problem::invalid(format!("there is no output of type `{kind}`"))
                    .suggest(kind, known));
            }
        };
        let mut export = Self::new(if kind == "registry" { "image" } else { kind }, to);
        export.backend.attributes = output.attributes.clone();
        if kind == "registry" {
            export.set("push", "true");
            export.backend.attributes.entry("unpack".into()).or_insert("false".into());
        }
        Ok(Some(export))
    }

    /// Gives an image the target's tags and annotations.
    fn describe(&mut self, target: &Target) -> Result<(), Problem> {
        if !self.is_image() {
            return Ok(());
        }
        if !target.tags.is_empty() {
            self.set("name", target.tags.join(","));
        }
        self.names().try_for_each(|name| name.parse::<Reference>().map(drop))?;
        if self.pushes() && self.names().next().is_none() {
            return Err(
                Problem::invalid("an image cannot be pushed without a name").hint("set `tags`")
            );
        }
        for annotation in &target.annotations {
            self.set(&annotation_key(annotation), &annotation.value);
        }
        Ok(())
    }

    /// Renames the exporter for a builder inside an engine, and refuses what the builder lacks.
    pub(super) fn adapt(&mut self, support: &Support) -> Result<(), Problem> {
        if self.backend.attributes.keys().any(|key| key.starts_with("annotation")) {
            support.require("exporter.image.annotations", "annotations", "0.11")?;
        }
        if self.is_on("rewrite-timestamp") && !support.has_several_exporters() {
            return Err(support.too_old("`rewrite-timestamp`", "0.13"));
        }
        if !self.is_image() || !support.is_engine {
            return Ok(());
        }
        if !matches!(self.to, Destination::Builder | Destination::Engine(_)) {
            return support
                .require_manifests(&format!("writing an image as `{}`", self.backend.kind));
        }
        if self.is_on("push-by-digest") {
            return Err(
                support.lacks("`push-by-digest`", "use a `docker-container` or `remote` builder")
            );
        }
        self.backend.kind = "moby".into();
        self.to = Destination::Builder;
        Ok(())
    }
}

fn deletes(output: &Output) -> Result<bool, Problem> {
    match output.attributes.get("mode").map(|mode| mode.trim().to_lowercase()).as_deref() {
        None | Some("" | "copy") => Ok(false),
        Some("delete") => Ok(true),
        Some(other) => Err(Problem::invalid(format!("a local output has no mode `{other}`"))
            .hint("use `copy` or `delete`")),
    }
}

fn annotation_key(annotation: &Annotation) -> String {
    let level = annotation.level.as_ref().map(|level| format!("-{level}")).unwrap_or_default();
    let platform = annotation.platform.as_ref().map(|platform| format!("[{platform}]"));
    format!("annotation{level}{}.{}", platform.unwrap_or_default(), annotation.key)
}

/// The exports that `target` names.
pub fn declared(target: &Target, working_dir: &Path) -> Result<Vec<Export>, Problem> {
    let mut exports = Vec::new();
    for output in &target.outputs {
        exports.extend(Export::of(output, working_dir)?);
    }
    exports.iter_mut().try_for_each(|export| export.describe(target))?;
    Ok(exports)
}

/// The exports of `target` on one builder, which loads an image by default if `default_load`.
pub(super) fn resolve(
    target: &Target,
    support: &Support,
    default_load: bool,
    environment: &Environment,
) -> Result<Vec<Export>, Problem> {
    let mut exports = declared(target, environment.working_dir())?;
    if target.outputs.is_empty()
        && default_load
        && switch(environment, "BUILDX_NO_DEFAULT_LOAD")? != Some(true)
    {
        let mut load = Export::new("docker", Destination::Engine(None));
        load.describe(target)?;
        exports.push(load);
    }
    let plain_attestations = switch(environment, "BUILDX_NO_DEFAULT_OCI_ARTIFACT")? == Some(true);
    for export in &mut exports {
        export.adapt(support)?;
        if plain_attestations && export.is_image() {
            export.backend.attributes.entry("oci-artifact".into()).or_insert("false".into());
        }
    }
    Ok(exports)
}

/// Refuses, before anything is built, outputs that are malformed or would overwrite each other.
pub fn check_destinations(bakefile: &Bakefile, working_dir: &Path) -> Result<(), Problem> {
    let mut writers: HashMap<PathBuf, (&str, bool)> = HashMap::new();
    for step in bakefile.steps.values().filter(|step| step.when) {
        let Body::Target(target) = &step.body else { continue };
        let at_output = |problem: Problem| problem.at(step.place_of("output"));
        let exports = if target.call.is_some() {
            Vec::new()
        } else {
            declared(target, working_dir).map_err(at_output)?
        };
        for export in exports {
            let (path, is_folder) = match export.to {
                Destination::File(path) => (path, false),
                Destination::Stdout => (PathBuf::from("-"), false),
                Destination::Folder { path, .. } | Destination::Layout(Layout(path)) => {
                    (path, true)
                }
                Destination::Builder | Destination::Engine(_) => continue,
            };
            let shown = path.strip_prefix(working_dir).unwrap_or(&path).display().to_string();
            if path.is_absolute() && path.metadata().is_ok_and(|found| found.is_dir() != is_folder)
            {
                let [found, wanted] =
                    if is_folder { ["file", "folder"] } else { ["folder", "file"] };
                return Err(at_output(Problem::invalid(format!(
                    "`{shown}` is a {found}, but this output is a {wanted}"
                ))));
            }
            match writers.insert(real_path(&path), (&step.name, is_folder)) {
                Some((other, was_folder)) if !(was_folder && is_folder) => {
                    let message =
                        format!("`{other}` and `{}` would both write `{shown}`", step.name);
                    return Err(at_output(
                        Problem::invalid(message).hint("give each output a `dest` of its own"),
                    ));
                }
                _ => {}
            }
        }
    }
    Ok(())
}
