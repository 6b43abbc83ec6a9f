//! Says how a wheel was made, as an in-toto statement with SLSA provenance.
//!
//! It is written anew on each run, from the definition and the steps' results, so it is in no key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};

use super::inputs::Start;
use crate::bakefile::{Body, Image, Job, Source, Target, Wheel};
use crate::digest::Digest;
use crate::files::{Node, Tree};
use crate::steps::container::ContainerSource;
use crate::steps::job::JobProduct;
use crate::steps::step::Step;

const HIDDEN: &str = "***";

/// `wheels`, and a statement beside each. `start` describes the project or base wheel.
pub async fn beside(
    step: &Step,
    wheel: &Wheel,
    start: Option<Value>,
    wheels: &Tree,
) -> Result<Tree> {
    let predicate = predicate(step, wheel, start);
    let mut files = wheels.clone();
    for (name, file) in wheels.files() {
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{ "name": name, "digest": { "sha256": hex::encode(file.sha256.0) } }],
            "predicateType": "https://slsa.dev/provenance/v1",
            "predicate": predicate,
        });
        let text = serde_json::to_string_pretty(&statement)? + "\n";
        let file = step.with_store(move |store| store.put(text.as_bytes(), false)).await?;
        files.insert(format!("{name}.intoto.json"), Node::File(file))?;
    }
    Ok(files)
}

/// The project or the base wheel, as a dependency. A merged wheel has only its jobs.
pub fn start(start: &Start) -> Result<Option<Value>> {
    Ok(match start {
        Start::Project(project) => {
            let listing = Digest::of_json(&(&project.metadata, project.contents.tree()?));
            Some(files("the project", listing))
        }
        Start::Base { name, sha256, .. } => {
            Some(json!({ "name": name, "digest": { "sha256": hex::encode(sha256.0) } }))
        }
        Start::Merge(_) => None,
    })
}

/// A dependency that is a set of files, by the digest of vbake's listing of them.
fn files(name: &str, listing: Digest) -> Value {
    json!({ "name": name, "digest": { "vbakeFiles": hex::encode(listing.0) } })
}

fn predicate(step: &Step, wheel: &Wheel, start: Option<Value>) -> Value {
    let (mut steps, mut dependencies) = (BTreeMap::new(), Vec::from_iter(start));
    let mut secrets = Vec::new();
    for name in BTreeSet::from_iter(step.plan().needed_by(step.name())) {
        let Some(product) = step.product(name) else { continue };
        let definition = &step.bakefile().steps[name];
        let (mut described, declared_secrets) = match (&definition.body, step.job_product(name)) {
            (Body::Job(job), Some(product)) => {
                dependencies.push(image(job, product));
                let inputs = product.inputs.map(|it| files(&format!("the inputs of {name}"), it));
                dependencies.extend(inputs);
                (describe_job(job), &job.secrets[..])
            }
            (Body::Source(source), _) => {
                dependencies.push(source_files(name, source, product.files()));
                (json!({ "patches": source.patches }), &[][..])
            }
            (Body::Target(target), _) => (describe_target(target), &target.secrets[..]),
            _ => (json!({}), &[][..]),
        };
        let references = definition.references().into_iter();
        let needs = references.flat_map(|reference| step.bakefile().expand(reference.name).steps());
        described["kind"] = definition.kind().keyword().into();
        described["needs"] = json!(BTreeSet::from_iter(needs));
        steps.insert(name, described);
        // A cached step needs no secret, so one may well be absent.
        let values = declared_secrets.iter().filter_map(|it| it.value(step.environment()).ok());
        secrets.extend(values.map(|value| String::from_utf8_lossy(&value).trim().to_owned()));
    }
    let mut seen = BTreeSet::new();
    dependencies.retain(|dependency| seen.insert(dependency.to_string()));
    let mut definition = json!({
        "buildType": "urn:vbake:wheel:1",
        "externalParameters": { "wheel": step.name(), "test": wheel.test, "steps": steps },
        "resolvedDependencies": dependencies,
    });
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    hide_secrets(&mut definition, &secrets);
    let builder =
        json!({ "id": "urn:vbake:builder", "version": { "vbake": env!("CARGO_PKG_VERSION") } });
    json!({ "buildDefinition": definition, "runDetails": { "builder": builder } })
}

/// Variables are only named, as nothing says which of their values are secret.
fn describe_job(job: &Job) -> Value {
    let variant: Vec<_> =
        job.variant.pairs().map(|(key, value)| format!("{key}={value}")).collect();
    json!({
        "image": image_name(job),
        "variant": variant,
        "shell": job.shell,
        "run": job.run,
        "env": Vec::from_iter(job.env.keys()),
        "secrets": Vec::from_iter(job.secrets.iter().map(|secret| &secret.id)),
    })
}

fn describe_target(target: &Target) -> Value {
    json!({
        "dockerfile": target.dockerfile,
        "dockerfile-inline": target.dockerfile_inline,
        "target": target.stage,
        "args": Vec::from_iter(target.args.keys()),
    })
}

fn image_name(job: &Job) -> String {
    match &job.image {
        Some(Image::Reference(name)) => name.clone(),
        Some(Image::Target(name)) => format!("target:{name}"),
        None => format!("container:{}", job.container.as_deref().unwrap_or_default()),
    }
}

/// An image's id changes with its labels and its store, so it is known by its layers.
fn image(job: &Job, product: &JobProduct) -> Value {
    let hex = |digest: &str| digest.trim_start_matches("sha256:").to_owned();
    let mut digests = BTreeMap::new();
    match &product.request.source {
        ContainerSource::Image(image) => {
            let layers = image.content.layers.iter().cloned();
            let chain = layers.reduce(|below, layer| Digest::of(format!("{below} {layer}")).oci());
            digests.extend(chain.map(|chain| ("ociChainId", hex(&chain))));
            digests.extend(image.pinned.split_once('@').map(|(_, it)| ("sha256", hex(it))));
        }
        ContainerSource::Existing(_, existing) => {
            digests.insert("dockerImageId", hex(&existing.image));
        }
    }
    json!({ "name": image_name(job), "digest": digests })
}

fn source_files(name: &str, source: &Source, tree: &Tree) -> Value {
    let mut described = files(name, Digest::of_json(tree));
    if let Some(url) = source.urls.first() {
        // A signed address has its token in the query.
        described["uri"] = url.split(['?', '#']).next().into();
    }
    if let Some(sha256) = source.sha256 {
        described["digest"]["sha256"] = hex::encode(sha256.0).into();
    }
    described
}

/// Hides `secrets`, and the user and password of any address, wherever a variable has put them.
fn hide_secrets(value: &mut Value, secrets: &[String]) {
    static CREDENTIALS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://[^/\s]+@").expect("the pattern is valid"));
    match value {
        // A short secret may be part of a digest by chance.
        Value::String(text) if text.parse::<Digest>().is_ok() && !secrets.contains(text) => {}
        Value::String(text) => {
            let hidden = secrets.iter().fold(text.clone(), |text, it| text.replace(it, HIDDEN));
            *text = CREDENTIALS.replace_all(&hidden, format!("://{HIDDEN}@")).into_owned();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_secrets(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hide_secrets(field, secrets)),
        _ => {}
    }
}
