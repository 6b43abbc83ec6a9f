//! What `bake` does only for targets: remote definitions, the metadata file, and answers to calls.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{block_on, definition, session};
use crate::bakefile::{self, Bakefile, Body, Fallback, Location, switch};
use crate::buildx::{Answer, Fetched, Results, Settings, fetch_definition};
use crate::engine::builder::{BuildSource, SavedBuilders};
use crate::engine::endpoint::Endpoint;
use crate::environment::Environment;
use crate::error::Problem;
use crate::files::clean_path;
use crate::{atomic, ui};

/// Loads the definition, through the builder if the command line starts with an address.
pub fn load(
    args: &definition::Args,
    session: &session::Args,
    environment: &Environment,
    fallback: Fallback,
) -> Result<Option<Bakefile>> {
    let Some(remote) = args.remote() else { return args.load(environment, fallback) };
    let (local, names): (Vec<String>, _) = bakefile::named_files(&args.files, environment)
        .into_iter()
        .partition(|name| name.starts_with("cwd://"));
    let settings = Settings { builder: session.builder.clone(), ..Settings::default() };
    let fetched = block_on(async {
        let engine =
            Endpoint::resolve(session.hosts.addresses.first().map(String::as_str), environment)?;
        fetch_definition(&remote.url, &names, &settings, engine, environment).await
    })?;
    let mut args = args.clone();
    let mut files = match fetched {
        Fetched::Tree(files) => files,
        // With no files beside it, its contexts are those of this machine.
        Fetched::File(file) => {
            args.names.retain(|name| !bakefile::is_remote(name));
            vec![file]
        }
    };
    if !local.is_empty() {
        files.extend(bakefile::read_files(&local, environment)?);
    }
    if files.is_empty() {
        let problem = Problem::invalid("there is no definition at that address");
        return Err(problem.hint("name its file with `-f`").into());
    }
    args.load_files(files, environment, fallback)
}

/// Writes what buildx would, for each target that got as far as having metadata.
pub fn write_metadata(path: &Path, results: &Results, environment: &Environment) -> Result<()> {
    let mut metadata =
        Map::from_iter(results.metadata.iter().map(|(name, entry)| (name.clone(), json!(entry))));
    metadata.extend(warnings_entry(results, environment)?);
    atomic::write_or_stream(path, serde_json::to_vec_pretty(&metadata)?)
}

/// The metadata file's entry for the frontend's warnings, if there are some and they are wanted.
pub fn warnings_entry(
    results: &Results,
    environment: &Environment,
) -> Result<Option<(String, Value)>> {
    let is_wanted = !results.warnings.is_empty()
        && switch(environment, "BUILDX_METADATA_WARNINGS")? == Some(true);
    Ok(is_wanted.then(|| ("buildx.build.warnings".into(), json!(results.warnings))))
}

/// Where each target's context and Dockerfile are.
pub fn sources(bakefile: &Bakefile, working_dir: &Path) -> Vec<BuildSource> {
    let absolute = |path: &Path| clean_path(&working_dir.join(path).to_string_lossy());
    let source = |(name, step): (&String, &bakefile::Definition)| {
        let Body::Target(target) = &step.body else { return None };
        let local_path = match &target.context {
            Location::Local(path) => absolute(path),
            Location::Remote(address) => address.clone(),
        };
        let dockerfile_path = match target.local_dockerfile() {
            Some(path) => absolute(&path),
            None if target.dockerfile_inline.is_some() => "-".into(),
            None => target.dockerfile.clone(),
        };
        Some(BuildSource { target: name.clone(), local_path, dockerfile_path })
    };
    bakefile.steps.iter().filter_map(source).collect()
}

/// The GitHub actions turn a warning into an annotation only if buildx's folder has its source.
pub fn record_sources(
    sources: &[BuildSource],
    results: &Results,
    environment: &Environment,
) -> Result<()> {
    if sources.is_empty() || warnings_entry(results, environment)?.is_none() {
        return Ok(());
    }
    for source in sources {
        let entry = results.metadata.get(&source.target);
        if let Some(reference) = entry.and_then(|entry| entry.get("buildx.build.ref")?.as_str())
            && let Err(error) = SavedBuilders::new(environment).record(reference, source)
        {
            ui::warning(&Problem::flatten(&error));
        }
    }
    Ok(())
}

/// Prints what belongs on standard output, and says whether a check has found fault.
pub fn print(results: &mut Results, printed: Option<&str>) -> Result<bool> {
    if let Some(archive) = &mut results.for_stdout {
        ui::print_from(archive)?;
    }
    let answers = &results.answers;
    if answers.values().any(|answer| answer.call.format.as_deref() == Some("json")) {
        ui::print(format!("{:#}\n", as_json(answers, printed.unwrap_or("{}"))?))?;
    } else {
        let sections = answers.iter().map(|(name, answer)| {
            let heading = format!("{name}\n{}", answer.description);
            format!("{}\n\n{}", heading.trim_end(), answer.text)
        });
        ui::print(Vec::from_iter(sections).join("\n"))?;
    }
    Ok(answers.values().any(|answer| answer.is_adverse))
}

/// The `printed` definition, with each target's attributes under `build` and its answer beside them.
fn as_json(answers: &BTreeMap<String, Answer>, printed: &str) -> Result<Value> {
    let mut definition: Value = serde_json::from_str(printed)?;
    for (name, target) in definition["target"].as_object_mut().into_iter().flatten() {
        *target = json!({"build": target.take()});
        if let Some(Answer { call, json, .. }) = answers.get(name) {
            target[if call.name == "lint" { "check" } else { &call.name }] = json.clone();
        }
    }
    Ok(definition)
}
