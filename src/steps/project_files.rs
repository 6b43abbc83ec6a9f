//! What steps share in reading the project: which files to pass over.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::step::Step;
use crate::bakefile::{Destination, ProjectPaths, Writes};
use crate::error::Problem;
use crate::paths::real_path;
use crate::plan::Intent;
use crate::wheel::{Contents, Source};

/// What no step is given, wherever it lies: the secrets' files, and the store.
pub fn withheld(step: &Step) -> Vec<PathBuf> {
    let secrets = step.bakefile().paths.secrets.iter().cloned();
    secrets.chain([step.store().root().to_owned()]).collect()
}

/// Takes out of a wheel's project, which lies in `project`, what must not be packed.
pub fn screen_wheel(step: &Step, project: &Path, contents: &mut Contents) {
    let on_disk = contents.iter().filter_map(|(name, entry)| match &entry.source {
        Source::File(path) => Some((name, path)),
        Source::Bytes(_) => None,
    });
    let (unwanted, packed): (Vec<_>, Vec<_>) =
        on_disk.partition(|(_, path)| stays_out_of_wheels(step, path));
    let folders = HashSet::<&Path>::from_iter(packed.iter().filter_map(|(_, path)| path.parent()));
    let folders = Vec::from_iter(folders.into_iter().filter(|it| *it != project).map(real_path));
    let hint =
        "take a step's files through `files` or `plugins`, and keep its `dest` out of the package";
    warn_of_unordered(step, "packages", hint, |it| {
        it.writes != Writes::Wheels && folders.iter().any(|folder| it.path.starts_with(folder))
    });
    for name in Vec::from_iter(unwanted.into_iter().map(|(name, _)| name.to_owned())) {
        contents.remove(&name);
    }
}

/// Whether the file at `path` is a secret's, or a wheel that a step has written.
fn stays_out_of_wheels(step: &Step, path: &Path) -> bool {
    let ProjectPaths { secrets, destinations } = &step.bakefile().paths;
    let is_wheel = path.extension().is_some_and(|extension| extension == "whl");
    if secrets.is_empty() && !is_wheel {
        return false;
    }
    let path = real_path(path);
    let holds_it =
        |it: &Destination| it.writes == Writes::Wheels && Some(&*it.path) == path.parent();
    secrets.contains(&path) || (is_wheel && destinations.iter().any(holds_it))
}

/// Warns if `step`, which must be given the folder as it is, `reads` a destination that is written
/// in this run and not before it.
pub fn warn_of_unordered(
    step: &Step,
    attribute: &str,
    hint: &str,
    reads: impl Fn(&Destination) -> bool,
) {
    let plan = step.plan();
    let earlier = LazyCell::new(|| plan.needed_by(step.name()));
    let runs = |name| plan.position(name).is_some_and(|id| plan.nodes()[id].intent == Intent::Run);
    let mut destinations = plan.bakefile().paths.destinations.iter();
    let found = destinations.find(|it| runs(&it.step) && reads(it) && !earlier.contains(&*it.step));
    if let Some(Destination { step: writer, path, .. }) = found {
        let problem = Problem::invalid(format!(
            "it reads `{}`, which `{writer}` writes in this run, and not before it",
            step.shown(path)
        ));
        step.reporter.warn(step.blame(attribute, problem.hint(hint)));
    }
}
