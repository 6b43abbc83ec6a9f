//! A job's or wheel's `dest`: what the publisher has to know of the step.

use std::path::Path;

use anyhow::Result;

use super::step::Step;
use crate::bakefile::Body;
use crate::event::Artifact;
use crate::files::Tree;
use crate::paths::real_path;
use crate::publish::{Owner, Replacing};

pub fn write(step: &Step, files: &Tree, dest: &Path) -> Result<Vec<Artifact>> {
    let (definition, folder) = (step.definition(), real_path(&step.path(dest)));
    let context = match &definition.body {
        Body::Job(job) => real_path(&step.path(&job.context)),
        _ => step.path(""),
    };
    // One step name serves every release and Python that `vbake wheel` is run for.
    let is_merged = matches!(&definition.body, Body::Wheel(it) if !it.merge.is_empty());
    let wheel =
        files.files().next().filter(|_| is_merged).and_then(|(name, _)| name.rsplit_once('-'));
    let replacing = Replacing {
        among_sources: context.starts_with(&folder) || step.path("").starts_with(&folder),
        stale_prefix: wheel.map_or("", |(without_platform, _)| without_platform),
    };
    let owner = Owner { step: step.name(), place: definition.place_of("dest") };
    step.publisher().write_result(&owner, files, &step.path(dest), replacing)?;
    let listed = files.files().map(|(path, file)| {
        let path = dest.join(path).to_string_lossy().into_owned();
        Artifact { path, sha256: file.sha256, size: file.size }
    });
    Ok(listed.collect())
}
