//! Assembles a wheel into the store, reusing what its last build compressed.

use std::fs::File;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, Start};
use crate::bakefile::Wheel;
use crate::digest::Digest;
use crate::error::Problem;
use crate::files::{Node, Tree};
use crate::schedule::Demand;
use crate::steps::blocking;
use crate::steps::step::Step;
use crate::units;
use crate::wheel::{self, Assembly, DEFAULT_LEVEL, Index, Manifest, Packing, Written};

const TOPIC: &str = "wheels-1";

pub struct Packed {
    /// The wheel alone, under its name.
    pub files: Tree,
    pub name: String,
    pub manifest: Manifest,
    /// How the names of its loader's variables begin.
    pub variable_prefix: String,
    /// What can be imported from it.
    pub top_level_names: Vec<String>,
    summary: String,
}

/// The last wheel that a step wrote, whether or not it passed its test.
#[derive(Serialize, Deserialize)]
struct Earlier {
    sha256: Digest,
    index: Index,
}

pub async fn pack(step: &Step, wheel: &Wheel, inputs: Inputs) -> Result<Packed> {
    let _slot = step.reserve(Demand::default()).await?;
    step.reporter.activity("assembling");
    // Starts a new log, so that a failure does not show the last run's.
    step.reporter.record(b"")?;
    let (owner, wheel) = (step.clone(), wheel.clone());
    let packed = blocking(move || assemble(&owner, &wheel, inputs)).await;
    let packed =
        packed.map_err(|error| Problem::flatten(&error).at(step.definition().place.clone()))?;
    step.reporter.line(&packed.summary).await?;
    Ok(packed)
}

fn assemble(step: &Step, wheel: &Wheel, inputs: Inputs) -> Result<Packed> {
    let store = step.store();
    let unpacked = tempfile::tempdir_in(store.scratch())?;
    let base_contents = match inputs.start {
        Start::Project(base_contents) => *base_contents,
        Start::Base { path, name, sha256 } => {
            let is_whole = Digest::of_file(&path)?.0 == sha256;
            anyhow::ensure!(
                is_whole,
                "the base wheel `{name}` has changed or is damaged; run again"
            );
            wheel::unpack_base(&path, &name, wheel.version.as_deref(), unpacked.path())
                .map_err(|error| step.blame("base", Problem::flatten(&error)))?
        }
        Start::Merge(merge) => {
            let blame = |problem| step.blame("merge", problem);
            let merged = merge.run(unpacked.path());
            let (base_contents, warnings) =
                merged.map_err(|error| blame(Problem::flatten(&error)))?;
            warnings.into_iter().for_each(|warning| step.reporter.warn(warning));
            base_contents
        }
    };
    let assembly = Assembly::new(base_contents, inputs.recipe)?;
    assembly.warnings.iter().for_each(|warning| step.reporter.warn(warning.clone()));

    let project = &assembly.name.release.project;
    let level = wheel.compression.unwrap_or(DEFAULT_LEVEL);
    // Another vbake may compress differently, and its bytes would not be those of a clean build.
    let key = Digest::of_json(&(project, step.name(), level, env!("CARGO_PKG_VERSION")));
    let mut packing = Packing::new(level);
    if let Some(Earlier { sha256, index }) =
        store.note(TOPIC, key)?.filter(|_| !step.node().rebuild)
        && let Ok(archive) = File::open(store.blob_path(sha256))
    {
        packing = packing.reusing(archive, index);
    }
    let draft = store.draft()?;
    let Written { file, index, reused } = assembly.write(draft.as_file(), &packing)?;
    store.adopt_hashed(draft, &file)?;
    let sizes = assembly.sizes(&index);
    store.save_note(TOPIC, key, &Earlier { sha256: file.sha256, index })?;
    check_size(file.size, wheel.max_size, &sizes)
        .map_err(|problem| step.blame("max-size", problem))?;

    let name = assembly.name.to_string();
    let mut files = Tree::default();
    files.insert(name.clone(), Node::File(file))?;
    let summary = format!("packed {name}: {}, {reused} entries reused", units::size(file.size));
    Ok(Packed {
        files,
        name,
        variable_prefix: wheel::variable_prefix(project),
        top_level_names: assembly.top_level_names(),
        manifest: assembly.manifest,
        summary,
    })
}

fn check_size(size: u64, limit: Option<u64>, variants: &[String]) -> Result<(), Problem> {
    let Some(limit) = limit.filter(|&limit| size > limit) else { return Ok(()) };
    let mut message = format!(
        "the wheel is {}, which is over its `max-size` of {}",
        units::size(size),
        units::size(limit)
    );
    message.extend(variants.iter().map(|line| format!("\n{line}")));
    Err(Problem::failed(message)
        .hint("leave variants out, `strip` the artifacts, or raise `compression`"))
}
