//! What steps share in reading the project: which files to pass over, and how to avoid
//! hashing the rest twice.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::secret;
use super::step::Step;
use crate::bakefile::Body;
use crate::context::{KnownFiles, Listing, Tree};
use crate::digest::Digest;
use crate::store::Store;

const STAMPS: &str = "stamps";

/// Reads only the files that have changed since the listing named `id` was last hashed.
pub fn hash_listing(store: &Store, id: Digest, listing: &Listing) -> Result<Tree> {
    with_known_files(store, id, |known| listing.hash(known))
}

/// Lends `read` what it found out about files the last time under `id`, and keeps what it leaves.
pub fn with_known_files<T>(
    store: &Store,
    id: Digest,
    read: impl FnOnce(&mut KnownFiles) -> Result<T>,
) -> Result<T> {
    let mut known = store.note(STAMPS, id)?.unwrap_or_default();
    let result = read(&mut known)?;
    store.save_note(STAMPS, id, &known)?;
    Ok(result)
}

/// What lies under `root` and is vbake's own output, or a secret.
pub fn not_inputs(step: &Step, root: &Path) -> Vec<String> {
    let (run, bakefile) = (&step.run, step.run.plan.bakefile());
    let secrets = bakefile.steps.values().flat_map(|definition| match &definition.body {
        Body::Job(job) => &job.secrets[..],
        Body::Target(target) => &target.secrets,
        Body::Source(_) | Body::Wheel(_) => &[],
    });
    let secrets = secrets.filter_map(|declared| secret::file(declared, &run.environment));
    let outputs = bakefile.destinations.iter().chain(&run.options.reports).map(PathBuf::as_path);
    let paths = secrets.chain(outputs).chain([step.store().root()]);
    let inside = |path: &Path| {
        Some(resolved(&step.path(path)).strip_prefix(root).ok()?.to_str()?.to_owned())
    };
    paths.filter_map(inside).collect()
}

/// `path` with the links and `..` of its existing part resolved.
fn resolved(path: &Path) -> PathBuf {
    let known =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(known).unwrap_or_else(|| path.to_owned()).components().collect()
}
