//! `target`: an image or files built from a Dockerfile, with buildx's attributes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{
    Annotation, Attest, Bytes, Cache, Call, Location, NamedContext, Output, Platform, Policy,
    Resources, Secret, Ssh, Ulimit,
};
use crate::bakefile::catalog::distinct;
use crate::bakefile::field::{Parsed, escaped};
use crate::bakefile::files::is_scp_address;
use crate::bakefile::load::Context;
use crate::bakefile::schema::schema;
use crate::bakefile::settings::Settings;
use crate::bakefile::{is_remote, relocation};
use crate::error::{Place, Problem};
use crate::files::clean_path;
use crate::hcl::Value;

schema! {
    pub struct Target {
        "annotations".unique().accumulates().set_appends().printed(escaped) => annotations: Vec<Annotation>,
        "attest".accumulates().set_appends() => attest: Vec<Attest>,
        "context" => context: Location,
        "contexts" => contexts: BTreeMap<String, NamedContext>,
        /// Relative to the context, unless it is absolute or a URL.
        "dockerfile" => dockerfile: String,
        "dockerfile-inline".not_settable().printed(escaped) => dockerfile_inline: Option<String>,
        "args".printed(escaped) => args: BTreeMap<String, String>,
        "labels".printed(escaped) => labels: BTreeMap<String, String>,
        "tags".unique() => tags: Vec<String>,
        "cache-from".accumulates() => cache_from: Vec<Cache>,
        "cache-to" => cache_to: Vec<Cache>,
        /// The stage of the Dockerfile.
        "target" => stage: Option<String>,
        "secret".accumulates().set_as("secrets") => secrets: Vec<Secret>,
        "ssh".accumulates() => ssh: Vec<Ssh>,
        "platforms".unique().set_as("platform") => platforms: Vec<Platform>,
        /// `cacheonly` for a target that is there only because another step refers to it.
        "output" => outputs: Vec<Output>,
        "pull" => pull: bool,
        "no-cache" => no_cache: bool,
        "network" => network: Option<String>,
        "no-cache-filter".unique().accumulates() => no_cache_filter: Vec<String>,
        "shm-size" => shm_size: Option<Bytes>,
        "ulimits".unique().accumulates() => ulimits: Vec<Ulimit>,
        "resources" => resources: Resources,
        /// What to ask of the frontend instead of a build.
        "call" => call: Option<Call>,
        /// With those of the targets in `contexts`.
        "entitlements".unique().accumulates().set_appends() => entitlements: Vec<String>,
        "extra-hosts".printed(escaped) => extra_hosts: BTreeMap<String, String>,
        "policy".accumulates().printed(Policy::printed) => policy: Vec<Policy>,
    }
}

impl Target {
    /// The Dockerfile's path, if it is a file on this machine.
    pub fn local_dockerfile(&self) -> Option<PathBuf> {
        let dockerfile = Path::new(&self.dockerfile);
        if self.dockerfile_inline.is_some() || is_remote(&self.dockerfile) {
            return None;
        }
        match &self.context {
            Location::Local(context) => Some(context.join(dockerfile)),
            Location::Remote(_) => dockerfile.is_absolute().then(|| dockerfile.to_owned()),
        }
    }

    /// Applies what one attribute implies for another, at each level of inheritance.
    pub(in crate::bakefile) fn normalize(settings: &mut Settings) {
        if settings.text("network") == Some("host") {
            add_entitlements(settings, &["network.host".into()]);
        }
        // An empty value takes an inherited context away.
        if let Some(mut contexts) =
            settings.get("contexts").and_then(|contexts| contexts.value.entries()).cloned()
        {
            contexts.retain(|_, context| context.as_str() != Some(""));
            settings.set("contexts", Value::object(contexts));
        }
    }

    pub(super) fn resolve(
        settings: &mut Settings,
        block: &Place,
        context: &Context,
    ) -> Parsed<Self> {
        complete(settings, block, context)?;
        let mut target = Self::read(settings)?;
        let request = context.request;
        target.dockerfile = match target.dockerfile.strip_prefix("cwd://") {
            Some(local) => context
                .environment
                .working_dir()
                .join(clean_path(local))
                .to_string_lossy()
                .into_owned(),
            None => target.dockerfile,
        };
        for named in target.contexts.values_mut() {
            if let NamedContext::Local(path) = named {
                let located = relocation::locate(&path.to_string_lossy(), request.remote.as_ref());
                *named = if is_remote(&located) {
                    NamedContext::Remote(located)
                } else {
                    NamedContext::Local(located.into())
                };
            }
        }
        if let Location::Remote(url) = &target.context
            && target.ssh.is_empty()
            && (url.starts_with("ssh://") || is_scp_address(url))
        {
            target.ssh.push(Ssh { id: "default".into(), paths: Vec::new() });
        }
        target.call =
            request.shorthands.call()?.or(target.call).filter(|call| !call.name.is_empty());
        target.stage = target.stage.filter(|stage| !stage.is_empty());
        target.network = target.network.filter(|network| !network.is_empty());
        target.dockerfile_inline = target.dockerfile_inline.filter(|text| !text.is_empty());
        target.check(settings, context)?;
        Ok(target)
    }

    /// Refuses what cannot work on this machine, as buildx does even for `--print`.
    fn check(&self, settings: &Settings, context: &Context) -> Parsed<()> {
        let environment = context.environment;
        let at = |attribute| move |problem: Problem| problem.at(settings.place(attribute));
        context
            .budget
            .spend_steps(32 * (self.secrets.len() + self.ssh.len() + self.outputs.len()))?;
        self.secrets
            .iter()
            .try_for_each(|secret| secret.check(environment))
            .map_err(at("secret"))?;
        self.ssh.iter().try_for_each(|ssh| ssh.check(environment)).map_err(at("ssh"))?;
        self.outputs
            .iter()
            .try_for_each(|output| output.check(environment.working_dir()))
            .map_err(at("output"))?;
        let is_archive =
            |output: &&Output| matches!(output.kind.as_str(), "tar" | "oci" | "docker");
        let streamed = self
            .outputs
            .iter()
            .filter(is_archive)
            .filter(|output| output.dest.as_deref() == Some("-"));
        settings.require("output", streamed.count() < 2, "has several entries for standard output")
    }

    /// Takes on what follows from having the target `name` as a context.
    pub(in crate::bakefile) fn link(
        &mut self,
        settings: &mut Settings,
        name: &str,
        linked: &Settings,
    ) -> Parsed<()> {
        let (own, theirs) = (settings.items("platforms"), linked.items("platforms"));
        let missing =
            own.iter().find(|platform| !theirs.iter().any(|other| other.equals(platform)));
        if let Some(missing) =
            missing.and_then(Value::as_str).filter(|_| own.len() > 1 && theirs.len() > 1)
        {
            return Err(Problem::invalid(format!("`{name}` is not built for `{missing}`"))
                .hint("add it to that target's `platforms`"));
        }
        add_entitlements(settings, linked.items("entitlements"));
        self.entitlements = settings.read("entitlements", None)?;
        Ok(())
    }
}

fn add_entitlements(settings: &mut Settings, more: &[Value]) {
    let all = settings.items("entitlements").iter().chain(more).filter_map(Value::as_text).cloned();
    let all = distinct(all);
    settings.set("entitlements", Value::strings(all.into_iter().map(Value::String)));
}

/// Fills in what a target has even if it is not written.
fn complete(settings: &mut Settings, block: &Place, context: &Context) -> Parsed<()> {
    for attribute in ["context", "dockerfile"] {
        settings.require(
            attribute,
            settings.text(attribute) != Some("-"),
            "cannot be standard input",
        )?;
    }
    let default =
        if context.relative_to_files { relocation::beside(block, ".") } else { ".".into() };
    let written = settings.text("context").or(default.as_str()).unwrap_or_default();
    settings.set(
        "context",
        Value::verbatim(&relocation::locate(written, context.request.remote.as_ref())),
    );
    if settings.text("dockerfile").is_none_or(str::is_empty) {
        settings.set("dockerfile", "Dockerfile".into());
    }
    if let Some(epoch) = context.environment.non_empty("SOURCE_DATE_EPOCH") {
        let mut args =
            settings.get("args").and_then(|args| args.value.entries()).cloned().unwrap_or_default();
        args.entry("SOURCE_DATE_EPOCH".into()).or_insert_with(|| epoch.into());
        settings.set("args", Value::object(args));
    }
    if settings.get("output").is_some() {
        let outputs = settings.items("output").iter().map(Output::with_default_dest);
        settings.set("output", Value::tuple(outputs.collect::<Parsed<_>>()?));
    }
    if context.request.shorthands.disables_policy() {
        settings.set("policy", Value::strings(["disabled=true"]));
    }
    Ok(())
}
