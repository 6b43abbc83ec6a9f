//! Selected steps that meet at a path or an image tag, without naming each other.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::load::Context;
use super::{Bakefile, Body, Cache, Definition, Destination, Image, NamedContext, Target, access};
use crate::error::Problem;
use crate::paths::real_path;
use crate::registry::Reference;

#[derive(Debug, Default)]
pub struct Overlaps {
    /// For a step, those that write what it reads. With the references, they form no cycle.
    pub after: BTreeMap<String, BTreeSet<String>>,
    /// The targets that give each tag.
    tags: HashMap<String, Vec<String>>,
}

impl Overlaps {
    /// Orders what can be ordered, and warns of the rest.
    pub(super) fn of(bakefile: &Bakefile, context: &Context) -> Self {
        let steps = || bakefile.steps.values().filter(|step| step.when);
        let mut overlaps = Self::default();
        for (step, target) in steps().filter_map(|step| Some((step, as_target(step)?))) {
            for tag in given_tags(target) {
                overlaps.tags.entry(tag).or_default().push(step.name.clone());
            }
        }
        let mut destinations: HashMap<&Path, Vec<&Destination>> = HashMap::new();
        for destination in &bakefile.paths.destinations {
            if bakefile.steps.get(&destination.step).is_some_and(|step| step.when) {
                destinations.entry(&destination.path).or_default().push(destination);
            }
        }
        for step in steps() {
            let mut writers = Vec::new();
            for (attribute, image) in images(step) {
                let targets = overlaps.targets_tagged(image).iter();
                writers.extend(targets.map(|name| (attribute, image.to_owned(), name.clone())));
            }
            for (attribute, path) in paths(step, context) {
                let (shown, project) =
                    (path.display().to_string(), context.environment.working_dir());
                let real = real_path(&project.join(&path));
                warn_of_secret(bakefile, step, attribute, &real, context);
                let found = writers_of(step, attribute, &real, project, &destinations);
                writers.extend(
                    found.into_iter().map(|name| (attribute, shown.clone(), name.to_owned())),
                );
            }
            for (attribute, what, writer) in writers.into_iter().filter(|it| it.2 != step.name) {
                if !overlaps.waits_for(bakefile, &writer, &step.name) {
                    overlaps.after.entry(step.name.clone()).or_default().insert(writer);
                    continue;
                }
                let problem = Problem::invalid(format!(
                    "`{}` reads `{what}` before `{writer}` writes it, as `{writer}` has to wait for it",
                    step.name
                ));
                let hint = "it gets what an earlier run left; give the two different names";
                context.warn(problem.hint(hint).at(step.place_of(attribute)));
            }
        }
        warn_of_shared_caches(bakefile, context);
        overlaps
    }

    /// The selected targets that give an image the name `reference`.
    pub fn targets_tagged(&self, reference: &str) -> &[String] {
        full_tag(reference).and_then(|tag| self.tags.get(&tag)).map_or(&[], Vec::as_slice)
    }

    fn waits_for(&self, bakefile: &Bakefile, step: &str, other: &str) -> bool {
        let (mut pending, mut seen) = (vec![step], HashSet::new());
        while let Some(name) = pending.pop() {
            if seen.insert(name) {
                let references = bakefile.steps[name].references().into_iter();
                let named = references.flat_map(|it| bakefile.expand(it.name).steps());
                let implied = self.after.get(name).into_iter().flatten();
                pending.extend(named.chain(implied).map(String::as_str));
            }
        }
        seen.contains(other)
    }
}

fn as_target(step: &Definition) -> Option<&Target> {
    if let Body::Target(target) = &step.body { Some(target) } else { None }
}

/// Nothing for a name that a digest pins.
fn full_tag(name: &str) -> Option<String> {
    let reference = name.parse::<Reference>().ok().filter(|it| it.digest.is_none())?;
    Some(reference.or_latest().to_string())
}

fn given_tags(target: &Target) -> Vec<String> {
    let is_image = |kind: &str| !matches!(kind, "local" | "tar" | "cacheonly");
    let mut outputs =
        target.outputs.iter().filter(|it| is_image(&it.kind) && it.path().is_none()).peekable();
    if target.call.is_some() || (outputs.peek().is_none() && !target.outputs.is_empty()) {
        return Vec::new();
    }
    let named = outputs.filter_map(|it| it.attributes.get("name")).flat_map(|it| it.split(','));
    target.tags.iter().map(String::as_str).chain(named).filter_map(full_tag).collect()
}

fn images(step: &Definition) -> Vec<(&'static str, &str)> {
    match &step.body {
        Body::Job(job) if let Some(Image::Reference(image)) = &job.image => vec![("image", image)],
        Body::Target(target) => {
            let images = target.contexts.values().filter_map(|context| match context {
                NamedContext::Image(image) => Some(("contexts", image.as_str())),
                _ => None,
            });
            images.collect()
        }
        _ => Vec::new(),
    }
}

fn paths(step: &Definition, context: &Context) -> Vec<(&'static str, PathBuf)> {
    let mut paths = access::reads(step, context.environment);
    // An old cache only makes a build slower.
    paths.retain(|(attribute, _)| *attribute != "cache-from");
    match &step.body {
        Body::Source(source) => {
            paths.extend(source.patches.iter().map(|it| ("patches", it.into())))
        }
        Body::Job(job) => {
            let plain = job.inputs.iter().flatten().filter(|it| !it.contains(['*', '?', '[', '!']));
            paths.extend(plain.map(|it| ("inputs", job.context.join(it.trim_start_matches('/')))));
        }
        Body::Target(_) | Body::Wheel(_) => {}
    }
    paths
}

/// The steps that write `path`, or all that is in it.
fn writers_of<'a>(
    reader: &Definition,
    attribute: &str,
    path: &Path,
    project: &Path,
    destinations: &HashMap<&Path, Vec<&'a Destination>>,
) -> Vec<&'a str> {
    let mut writers = Vec::new();
    for (above, found) in path.ancestors().filter_map(|above| destinations.get_key_value(above)) {
        let inside = path.strip_prefix(above).unwrap_or(path).to_string_lossy();
        let holds_project = project.starts_with(above);
        let writes = |destination: &&&Destination| match (inside.is_empty(), holds_project) {
            (true, _) => !holds_project,
            (false, true) => destination.names_its_files() && destination.matcher()(&inside),
            (false, false) => destination.matcher()(&inside),
        };
        // Outputs are left out of a job's inputs, and of a folder that the reader writes to itself.
        let is_in_place = found.iter().any(|destination| destination.step == reader.name);
        if holds_project || !(is_in_place || attribute == "inputs") {
            writers.extend(found.iter().filter(writes).map(|destination| &*destination.step));
        }
    }
    writers
}

/// A mount, or a file that is named by itself, cannot go without a secret's file.
fn warn_of_secret(
    bakefile: &Bakefile,
    step: &Definition,
    attribute: &str,
    path: &Path,
    context: &Context,
) {
    let is_given = |secret: &&PathBuf| match attribute {
        "mounts" => secret.starts_with(path),
        "path" => *secret == path,
        _ => false,
    };
    if let Some(secret) = bakefile.paths.secrets.iter().find(is_given) {
        let shown = secret.strip_prefix(context.environment.working_dir()).unwrap_or(secret);
        let message =
            format!("`{attribute}` gives `{}` the secret's file `{}`", step.name, shown.display());
        context.warn(
            Problem::invalid(message)
                .hint("keep the secret elsewhere")
                .at(step.place_of(attribute)),
        );
    }
}

fn warn_of_shared_caches(bakefile: &Bakefile, context: &Context) {
    let mut writers = HashMap::new();
    for step in bakefile.steps.values() {
        let caches = as_target(step).into_iter().flat_map(|target| &target.cache_to);
        for place in caches.filter_map(|cache| cache_place(cache, context)) {
            let first = *writers.entry(place).or_insert(&step.name);
            if *first != step.name {
                let problem = Problem::invalid(format!(
                    "`{first}` and `{}` export their caches to one place, which keeps only the last",
                    step.name
                ));
                let hint = "give each its own `dest`, `tag`, `ref`, `scope` or `name`";
                context.warn(problem.hint(hint).at(step.place_of("cache-to")));
            }
        }
    }
}

/// What tells one exported cache from another.
fn cache_place(cache: &Cache, context: &Context) -> Option<Vec<String>> {
    let get =
        |key: &str, default: &str| cache.attributes.get(key).cloned().unwrap_or(default.into());
    let mut place = match cache.kind.as_str() {
        "local" => {
            let folder = real_path(&context.environment.working_dir().join(cache.local("dest")?));
            vec![folder.display().to_string(), get("tag", "latest")]
        }
        "registry" => vec![full_tag(cache.attributes.get("ref")?)?],
        "gha" => vec![get("scope", "buildkit")],
        "s3" | "azblob" => {
            let keys = [
                "endpoint_url",
                "account_url",
                "bucket",
                "container",
                "prefix",
                "manifests_prefix",
            ];
            keys.iter().map(|key| get(key, "")).chain([get("name", "buildkit")]).collect()
        }
        _ => return None,
    };
    place.push(cache.kind.clone());
    Some(place)
}
