//! Assembles a wheel into the store, reusing what its last build compressed.

use std::fs::File;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, Start};
use crate::bakefile::Wheel;
use crate::digest::Digest;
use crate::error::Problem;
use crate::files::{FileNode, Node, Tree};
use crate::schedule::Demand;
use crate::steps::blocking;
use crate::steps::step::Step;
use crate::units;
use crate::wheel::{self, Assembly, DEFAULT_LEVEL, Index, Manifest, Packing, Written};

const TOPIC: &str = "wheels-1";
const PYPI_LIMIT: u64 = 100 << 20;

pub struct Packed {
    /// The wheel and its device wheels, under their names.
    pub files: Tree,
    pub name: String,
    pub manifest: Manifest,
    /// How the names of its loader's variables begin.
    pub variable_prefix: String,
    /// What can be imported from it.
    pub top_level_names: Vec<String>,
    summary: Vec<String>,
}

impl Packed {
    /// What the extras for the targets of the variant `name` would install. Without targets, all.
    pub fn files_for(&self, name: &str) -> Tree {
        let variants = self.manifest.variants.iter();
        let mut files = self.files.clone();
        let own = variants.clone().filter(|variant| variant.name == name);
        let extras = Vec::from_iter(own.flat_map(|it| &it.device_wheel).flat_map(|it| &it.extras));
        for device in variants.flat_map(|variant| &variant.device_wheel) {
            if !extras.is_empty() && !device.extras.iter().any(|extra| extras.contains(&extra)) {
                let (_, after_project) = self.name.split_once('-').unwrap_or_default();
                files.remove(&format!("{}-{after_project}", device.project));
            }
        }
        files
    }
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
    for line in &packed.summary {
        step.reporter.line(line).await?;
    }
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
    let assembly = Assembly::new(base_contents, inputs.additions)?;
    assembly.warnings.iter().for_each(|warning| step.reporter.warn(warning.clone()));

    let (mut files, mut summary) = (Tree::default(), Vec::new());
    for one in [&assembly].into_iter().chain(&assembly.device_wheels) {
        let (name, (file, reused)) = (one.name.to_string(), write(step, wheel, one)?);
        summary.push(format!("packed {name}: {}, {reused} entries reused", units::size(file.size)));
        files.insert(name, Node::File(file))?;
    }
    Ok(Packed {
        files,
        name: assembly.name.to_string(),
        variable_prefix: wheel::variable_prefix(&assembly.name.release.project),
        top_level_names: assembly.top_level_names(),
        manifest: assembly.manifest,
        summary,
    })
}

/// Writes one wheel into the store. Also gives how many entries were not compressed again.
fn write(step: &Step, wheel: &Wheel, assembly: &Assembly) -> Result<(FileNode, usize)> {
    let (store, project) = (step.store(), &assembly.name.release.project);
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
    if file.size > PYPI_LIMIT {
        step.reporter.warn(over_pypis_limit(wheel, assembly, file.size));
    }
    Ok((file, reused))
}

fn over_pypis_limit(wheel: &Wheel, assembly: &Assembly, size: u64) -> Problem {
    let (name, size) = (&assembly.name, units::size(size));
    let problem = Problem::failed(format!("{name} is {size}, and PyPI takes 100 MiB by default"));
    let has_gpu_code = assembly.manifest.variants.iter().any(|it| !it.targets().is_empty());
    problem.hint(match has_gpu_code && wheel.split.is_none() {
        true => "`split = \"gpu\"` gives each GPU target a wheel of its own",
        false => "`strip` the artifacts, leave variants out, or ask PyPI to raise the limit",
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
