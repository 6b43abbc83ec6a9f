//! What a step that does not fail comes to: a product for its dependents, or a reason to skip it.

use super::Step;
use crate::bakefile::Expansion;
use crate::error::Problem;
use crate::files::Tree;
use crate::steps::job::JobProduct;
use crate::steps::target::TargetProduct;

/// What a step hands to those that depend on it. All its files are in the store.
pub enum Product {
    Source(Tree),
    Job(Box<JobProduct>),
    Wheel(Tree),
    Target(Box<TargetProduct>),
}

impl Product {
    pub fn files(&self) -> &Tree {
        match self {
            Self::Source(files) | Self::Wheel(files) => files,
            Self::Job(job) => &job.files,
            Self::Target(target) => &target.files,
        }
    }
}

/// The result of a phase that `--dry-run` or `--only` can forbid.
#[must_use]
pub enum OrSkipped<T> {
    Done(T),
    /// The step ends here, for this reason, and so do those that depend on it.
    Skipped(String),
}

impl<T> OrSkipped<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> OrSkipped<U> {
        match self {
            Self::Done(value) => OrSkipped::Done(change(value)),
            Self::Skipped(reason) => OrSkipped::Skipped(reason),
        }
    }
}

/// The value in an [`OrSkipped`]. If there is none, the calling function returns as skipped too.
macro_rules! or_skip {
    ($phase:expr) => {
        match $phase {
            $crate::steps::step::OrSkipped::Done(value) => value,
            $crate::steps::step::OrSkipped::Skipped(reason) => {
                return Ok($crate::steps::step::OrSkipped::Skipped(reason));
            }
        }
    };
}
pub(crate) use or_skip;

/// What became of a step that did not fail.
pub enum Completion {
    Done(Product),
    /// Its `when` is false, so the others go without it.
    Off,
    /// It has work to do that this run may not do, so the others cannot go on.
    Skipped(String),
}

impl Step {
    /// The product of a dependency, or nothing if its `when` is false.
    pub fn product(&self, name: &str) -> Option<&Product> {
        match self.run.completions[self.plan().position(name)?].get()? {
            Completion::Done(product) => Some(product),
            Completion::Off | Completion::Skipped(_) => None,
        }
    }

    pub fn job_product(&self, name: &str) -> Option<&JobProduct> {
        if let Product::Job(job) = self.product(name)? { Some(job) } else { None }
    }

    pub fn target_product(&self, name: &str) -> Option<&TargetProduct> {
        if let Product::Target(target) = self.product(name)? { Some(target) } else { None }
    }

    /// The files behind a name that the step refers to, with a matrix's under `VARIANT/`.
    pub fn files_of(&self, name: &str) -> Result<Tree, Problem> {
        let expansion = self.bakefile().expand(name);
        let mut files = Tree::default();
        for name in expansion.steps() {
            let folder = if matches!(expansion, Expansion::Variants(_)) { name } else { "" };
            if let Some(product) = self.product(name) {
                files.graft(folder, product.files())?;
            }
        }
        Ok(files)
    }
}
