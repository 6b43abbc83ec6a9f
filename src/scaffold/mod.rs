//! Reads a Python project, without running any of it, and makes its definition.

mod definition;
mod gpus;
mod matrix;
mod pip;
mod project;
mod requirements;
mod sdist;
mod settings;
mod sources;
mod starter;
mod torch_releases;

use std::path::Path;

use anyhow::{Result, bail};
use regex::{Captures, Regex};

pub use self::definition::{Origin, definition};
pub use self::pip::{Pip, Release, SECRET_VARIABLE};
pub use self::project::Project;
pub use self::settings::Settings;
use self::sources::Sources;
use crate::error::Problem;

pub const DEFINITION: &str = "vbake.hcl";

/// What is to be written and said, settled before any of it is.
pub struct Draft {
    /// Paths and texts. The definition comes last, so that a run which fails can be repeated.
    pub files: Vec<(String, String)>,
    pub notes: Vec<String>,
}

/// What `vbake init` writes into `root`. `name` is for a project that has none yet.
pub fn first_draft(root: &Path, name: Option<String>) -> Result<Draft> {
    let (sources, project) = (Sources(root), Project::of_folder(root)?);
    if starter::suits(&sources, &project) {
        return starter::draft(&sources, &project, name);
    }
    let mut settings = Settings::default().or(&project)?;
    if settings.test.is_none()
        && let Some(folder) = sources.tests()
    {
        settings.test = Some(format!("python3 -m pytest {{project}}/{folder}"));
        settings.test_requires.extend(requirements::of_tests(&sources, &project, folder));
    }
    let origin = Origin::Folder(".".into());
    let (text, warnings) = definition(&project, &origin, &settings, false)?;
    let notes = warnings.iter().map(Problem::to_string).collect();
    Ok(Draft { files: vec![(DEFINITION.into(), text)], notes })
}

pub fn refuse_existing(root: &Path) -> Result<()> {
    if Sources(root).has(DEFINITION) {
        let problem = Problem::invalid(format!("there is already a `{DEFINITION}` here"));
        bail!(problem.hint("move it away to start again"));
    }
    Ok(())
}

/// Replaces each `@NAME@`, in one pass, so that no value is taken for a name.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let value = |found: &Captures| {
        let value = values.iter().find(|(name, _)| *name == &found[0]);
        value.map_or(&found[0], |(_, value)| value).to_owned()
    };
    pattern("@[A-Z_]+@").replace_all(template, value).into_owned()
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
