//! The files that a job is given: its `inputs` from the project, and its `needs` from other steps.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::kept_folders;
use crate::bakefile::Job;
use crate::blocking::blocking;
use crate::changes::{digest_of_listing, hash_listing};
use crate::digest::Digest;
use crate::engine::host::{Container, Process};
use crate::error::Problem;
use crate::files::{Listing, Patterns, Selection, Tree};
use crate::once::Once;
use crate::paths::real_path;
use crate::steps::container::{FileSet, upload_dated};
use crate::steps::input_listing;
use crate::steps::step::Step;
use crate::store::{KeyParts, Store};

/// The run's scans, by folder and patterns. The variants of a matrix share one.
pub type Scans = Once<Digest, Arc<Scan>>;

pub struct Scan {
    id: Digest,
    root: PathBuf,
    listing: Listing,
    digest: Digest,
    /// Not worked out while the listing is as it was last time and no job needs the files.
    tree: Mutex<Option<Arc<Tree>>>,
}

pub(super) struct Inputs {
    scan: Option<Arc<Scan>>,
    needs: Arc<Tree>,
    needs_digest: Option<Digest>,
}

impl Inputs {
    pub(super) async fn gather(step: &Step, job: &Job) -> Result<Self> {
        let mut needs = Tree::default();
        for (folder, name) in &job.needs {
            let grafted = step.files_of(name).and_then(|files| needs.graft(folder, &files));
            grafted.map_err(|problem| step.blame("needs", problem))?;
        }
        let (needs, mut needs_digest) = (Arc::new(needs), None);
        if !needs.is_empty() {
            let (store, needs) = (step.store().clone(), needs.clone());
            needs_digest = Some(blocking(move || store.save_tree(&needs)).await?);
        }
        let scan = match job.inputs.as_deref() {
            Some([]) => None,
            patterns => Some(scan(step, job, patterns.unwrap_or_default()).await?),
        };
        Ok(Self { scan, needs, needs_digest })
    }

    /// Of the project's files alone.
    pub(super) fn digest(&self) -> Option<Digest> {
        self.scan.as_ref().map(|scan| scan.digest)
    }

    pub(super) fn add_to(&self, key_parts: &mut KeyParts) {
        let inputs = self.digest().map(|digest| ("inputs", digest));
        let needs = self.needs_digest.map(|digest| ("needs", digest));
        inputs
            .into_iter()
            .chain(needs)
            .for_each(|(label, digest)| key_parts.add_digest(label, digest));
    }

    /// What it gives keeps other jobs out of the working folder, until it is dropped.
    pub(super) async fn copy_in(
        &self,
        step: &Step,
        job: &Job,
        container: &dyn Container,
    ) -> Result<Option<Process>> {
        let sets = self.file_sets(step).await?;
        let lock = kept_folders::remove_old_inputs(step, job, container, &sets).await?;
        step.reporter.activity("copying its inputs in");
        let modified = kept_folders::time_for_inputs(job, container, &sets).await?;
        upload_dated(step.store(), container, sets, modified).await?;
        Ok(lock)
    }

    async fn file_sets(&self, step: &Step) -> Result<Vec<FileSet>> {
        let needs = FileSet { files: self.needs.clone(), folder: None };
        let Some(scan) = self.scan.clone() else { return Ok(vec![needs]) };
        let step = step.clone();
        blocking(move || {
            let files = scan.tree(step.store())?;
            if !needs.files.is_empty() {
                let hint = "leave the project's own copy out of `inputs`, or choose another folder";
                let together = Tree::clone(&files).graft("", &needs.files);
                together.map_err(|problem| step.blame("needs", problem.hint(hint)))?;
            }
            Ok(vec![FileSet { files, folder: Some(scan.root.clone()) }, needs])
        })
        .await
    }
}

async fn scan(step: &Step, job: &Job, patterns: &[String]) -> Result<Arc<Scan>, Problem> {
    let root = step.path(&job.context);
    let is_in_place = job.context != Path::new(".")
        && job.dest.iter().any(|dest| real_path(&root).starts_with(real_path(&step.path(dest))));
    let id = Digest::of_json(&(root.to_string_lossy(), patterns, is_in_place));
    let scanning = async {
        let (step, patterns) = (step.clone(), patterns.to_vec());
        blocking(move || Scan::new(&step, id, &root, &patterns, is_in_place).map(Arc::new)).await
    };
    step.reporter.activity("reading its inputs");
    step.scans().get(id, scanning).await.map_err(|problem| step.blame("inputs", problem))
}

impl Scan {
    fn new(
        step: &Step,
        id: Digest,
        root: &Path,
        patterns: &[String],
        is_in_place: bool,
    ) -> Result<Self> {
        let root = root.canonicalize().ok().filter(|root| root.is_dir()).ok_or_else(|| {
            let problem = Problem::invalid(format!("there is no folder `{}`", root.display()));
            step.blame("context", problem.hint("`context` is relative to the working directory"))
        })?;
        let selection = Selection {
            include: Patterns::from_list(patterns)?,
            ignore: ignore_file(&root.join(".dockerignore"))?,
            omit: Vec::new(),
        };
        let listing = input_listing::list(step, &root, selection, is_in_place)?;
        if let Some(pattern) = listing.unmatched.first() {
            return Err(matches_nothing(&patterns[pattern.position], &root).into());
        }

        let (store, mut tree) = (step.store(), None);
        let digest = digest_of_listing(store, id, listing.signature(), |known| {
            store.save_tree(tree.insert(Arc::new(listing.hash(known)?)))
        })?;
        Ok(Self { id, root, listing, digest, tree: Mutex::new(tree) })
    }

    fn tree(&self, store: &Store) -> Result<Arc<Tree>> {
        let mut known = self.tree.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tree) = &*known {
            return Ok(tree.clone());
        }
        let tree = hash_listing(store, self.id, &self.listing)?;
        anyhow::ensure!(
            store.save_tree(&tree)? == self.digest,
            "the inputs changed while vbake was running; run again"
        );
        Ok(known.insert(Arc::new(tree)).clone())
    }
}

fn ignore_file(path: &Path) -> Result<Patterns> {
    if !path.exists() {
        return Ok(Patterns::default());
    }
    Patterns::from_file(&fs_err::read(path)?).with_context(|| format!("in `{}`", path.display()))
}

fn matches_nothing(pattern: &str, root: &Path) -> Problem {
    let problem =
        Problem::invalid(format!("the input `{pattern}` matches nothing in `{}`", root.display()));
    let path = root.join(pattern.trim_start_matches('/'));
    if path.exists() {
        return problem.hint("it is left out by `.dockerignore` or a `!` pattern, or it is a secret or some step's output");
    }
    let siblings =
        path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let siblings: Vec<String> =
        siblings.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    problem
        .hint("patterns are relative to the job's `context`")
        .suggest(&name, siblings.iter().map(String::as_str))
}
