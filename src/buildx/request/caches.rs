//! `cache-from` and `cache-to`: the credentials that backends need, and local caches' folders.

use anyhow::{Context, Result};

use super::options::{is_on, is_true};
use crate::bakefile::{Cache, Target};
use crate::buildx::compat::Support;
use crate::engine::buildkit::{Attachables, Attributes, Backend, Layout};
use crate::environment::Environment;
use crate::error::Problem;

#[derive(Default)]
pub struct Caches {
    pub imports: Vec<Backend>,
    pub exports: Vec<Backend>,
    /// What was left out, and why. A build is only slower without it.
    pub warnings: Vec<Problem>,
}

impl Caches {
    pub fn of(
        target: &Target,
        support: &Support,
        environment: &Environment,
        attachables: &mut Attachables,
    ) -> Result<Self> {
        let mut caches = Self::default();
        for cache in &target.cache_from {
            let import = backend(cache, support, environment)
                .and_then(|import| find_local(import, environment, attachables));
            match import {
                Ok(import) => caches.imports.extend(import),
                Err(problem) => caches.warnings.push(problem),
            }
        }
        for cache in &target.cache_to {
            if cache.kind != "inline" {
                support.require_manifests(&format!("`cache-to` of type `{}`", cache.kind))?;
            }
            let export = backend(cache, support, environment)?;
            if export.kind == "gha" && !is_in_workflow(&export) {
                caches.warnings.push(outside_workflow());
                continue;
            }
            if let Some(layout) = local_export(&export, environment)? {
                attachables.layouts.insert(format!("local:{}", export.attributes["dest"]), layout);
            }
            caches.exports.push(export);
        }
        if is_on(target, "BUILDKIT_INLINE_CACHE") && !caches.exports.iter().any(is_inline) {
            caches.exports.push(Backend { kind: "inline".into(), ..Backend::default() });
        }
        Ok(caches)
    }
}

pub fn is_inline(cache: &Backend) -> bool {
    cache.kind == "inline"
}

pub fn tag_of(cache: &Backend) -> &str {
    cache.attributes.get("tag").map_or("latest", String::as_str)
}

/// The folder of a `local` cache export.
pub fn local_export(cache: &Backend, environment: &Environment) -> Result<Option<Layout>, Problem> {
    let folder = (cache.kind == "local").then(|| required(cache, "dest")).transpose()?;
    Ok(folder.map(|folder| Layout(environment.working_dir().join(folder))))
}

/// Lists the cache that a build has written in the index of each local cache.
pub fn index_local(
    exports: &[Backend],
    response: &Attributes,
    environment: &Environment,
) -> Result<()> {
    let Some(manifest) = response.get("cache.manifest") else { return Ok(()) };
    for export in exports {
        if let Some(layout) = local_export(export, environment)? {
            let descriptor = serde_json::from_str(manifest).context("the cache has no manifest")?;
            layout.put(descriptor, tag_of(export), None)?;
            if is_true(export.attributes.get("reset")) {
                layout.remove_unused()?;
            }
        }
    }
    Ok(())
}

fn required<'a>(cache: &'a Backend, key: &str) -> Result<&'a String, Problem> {
    let missing = || Problem::invalid(format!("a cache of type `{}` needs `{key}`", cache.kind));
    cache.attributes.get(key).filter(|value| !value.is_empty()).ok_or_else(missing)
}

fn backend(
    cache: &Cache,
    support: &Support,
    environment: &Environment,
) -> Result<Backend, Problem> {
    let mut backend = Backend { kind: cache.kind.clone(), attributes: cache.attributes.clone() };
    let feature = format!("caches of type `{}`", cache.kind);
    match cache.kind.as_str() {
        "gha" => {
            support.require("cache.gha", &feature, "0.9")?;
            support.require_manifests(&feature)?;
            add_workflow_token(&mut backend.attributes, environment);
        }
        "s3" => {
            support.require_buildkitd(&feature)?;
            support.require("cache.s3", &feature, "0.11")?;
            add_aws_keys(&mut backend.attributes, environment);
        }
        "azblob" => {
            support.require_buildkitd(&feature)?;
            support.require("cache.azblob", &feature, "0.11")?;
        }
        "registry" => drop(required(&backend, "ref")?),
        _ => {}
    }
    Ok(backend)
}

/// Points a local import at its manifest. One that is not written yet is left out.
fn find_local(
    mut cache: Backend,
    environment: &Environment,
    attachables: &mut Attachables,
) -> Result<Option<Backend>, Problem> {
    if cache.kind == "gha" && !is_in_workflow(&cache) {
        return Err(outside_workflow());
    }
    if cache.kind != "local" {
        return Ok(Some(cache));
    }
    let folder = required(&cache, "src")?.clone();
    let layout = Layout(environment.working_dir().join(&folder));
    let digest = match cache.attributes.get("digest") {
        Some(digest) => digest.parse().ok(),
        None => {
            layout.find(tag_of(&cache)).map_err(|error| Problem::failed(format!("{error:#}")))?
        }
    };
    let Some(digest) = digest.filter(|digest| layout.blob(digest).exists()) else {
        return Ok(None);
    };
    cache.attributes.insert("digest".into(), digest.oci());
    attachables.layouts.insert(format!("local:{folder}"), layout);
    Ok(Some(cache))
}

fn fill(attributes: &mut Attributes, key: &str, value: Option<&str>) {
    if let Some(value) = value {
        attributes.entry(key.into()).or_insert_with(|| value.into());
    }
}

fn add_workflow_token(attributes: &mut Attributes, environment: &Environment) {
    let results = environment.get("ACTIONS_RESULTS_URL");
    let is_second_version = match attributes.get("version") {
        Some(version) => version == "2",
        None => is_true(environment.variables().get("ACTIONS_CACHE_SERVICE_V2")),
    };
    fill(attributes, "token", environment.get("ACTIONS_RUNTIME_TOKEN"));
    fill(attributes, "url_v2", results.filter(|_| is_second_version));
    fill(attributes, "url", environment.get("ACTIONS_CACHE_URL").or(results));
}

fn is_in_workflow(cache: &Backend) -> bool {
    let has = |key| required(cache, key).is_ok();
    has("token") && (has("url") || has("url_v2"))
}

fn outside_workflow() -> Problem {
    Problem::failed("the `gha` cache is left out: there is no address or token for it")
        .hint("in a workflow, expose ACTIONS_RUNTIME_TOKEN and ACTIONS_RESULTS_URL to this step")
}

/// Takes keys from the environment or the shared credentials file. Without any, the daemon looks
/// for its own.
fn add_aws_keys(attributes: &mut Attributes, environment: &Environment) {
    if attributes.contains_key("access_key_id") && attributes.contains_key("secret_access_key") {
        return;
    }
    let from_variables = environment.non_empty("AWS_ACCESS_KEY_ID").is_some();
    let profile = if from_variables { Attributes::new() } else { aws_profile(environment) };
    for key in ["access_key_id", "secret_access_key", "session_token"] {
        let name = format!("aws_{key}");
        let variable = environment.non_empty(&name.to_uppercase()).filter(|_| from_variables);
        fill(attributes, key, variable.or(profile.get(&name).map(String::as_str)));
    }
}

fn aws_profile(environment: &Environment) -> Attributes {
    let named = environment.non_empty("AWS_SHARED_CREDENTIALS_FILE").map(Into::into);
    let path = named.or_else(|| Some(environment.home()?.join(".aws/credentials")));
    let text = path.and_then(|path| fs_err::read_to_string(path).ok()).unwrap_or_default();
    let header = format!("[{}]", environment.non_empty("AWS_PROFILE").unwrap_or("default"));
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let section =
        lines.skip_while(|line| *line != header).skip(1).take_while(|line| !line.starts_with('['));
    let pairs = section.filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(add: fn(&mut Attributes, &Environment), variables: &[(&str, &str)]) -> String {
        let mut attributes = Attributes::new();
        add(
            &mut attributes,
            &Environment::new("/", variables.iter().map(|&(k, v)| (k.into(), v.into()))),
        );
        Vec::from_iter(attributes.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
    }

    #[test]
    fn a_workflow_gives_the_address_and_token() {
        let variables = [
            ("ACTIONS_RUNTIME_TOKEN", "t"),
            ("ACTIONS_RESULTS_URL", "results"),
            ("ACTIONS_CACHE_SERVICE_V2", "True"),
        ];
        assert_eq!(filled(add_workflow_token, &variables), "token=t,url=results,url_v2=results");
        assert_eq!(filled(add_workflow_token, &variables[..2]), "token=t,url=results");
    }

    #[test]
    fn aws_keys_come_from_one_place() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let profiles = "[default]\r\naws_session_token = old\r\n[ci]\r\naws_access_key_id = a\r\naws_secret_access_key=b";
        fs_err::write(file.path(), profiles).unwrap();
        let file = ("AWS_SHARED_CREDENTIALS_FILE", file.path().to_str().unwrap());
        assert_eq!(
            filled(add_aws_keys, &[file, ("AWS_PROFILE", "ci")]),
            "access_key_id=a,secret_access_key=b"
        );
        let variables = [file, ("AWS_ACCESS_KEY_ID", "c"), ("AWS_SECRET_ACCESS_KEY", "d")];
        assert_eq!(filled(add_aws_keys, &variables), "access_key_id=c,secret_access_key=d");
    }
}
