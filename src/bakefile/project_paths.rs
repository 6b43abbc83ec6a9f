//! Where a definition writes and keeps its secrets, whichever of its steps are selected.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::catalog::Catalog;
use super::inheritance::Inheritance;
use super::load::Context;
use super::overrides::Overrides;
use super::settings::Settings;
use super::{Artifact, Cache, Kind, Output, Secret, Ssh, kinds};
use crate::files::Patterns;
use crate::paths::{clean_path, name_of, real_path};

/// All paths are absolute, with their links followed.
#[derive(Debug, Default)]
pub struct ProjectPaths {
    pub destinations: Vec<Destination>,
    /// The files of secrets and SSH keys.
    pub secrets: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Destination {
    pub step: String,
    pub path: PathBuf,
    pub writes: Writes,
}

/// What a step may put in its destination.
#[derive(Debug, PartialEq)]
pub enum Writes {
    /// All of it: one file, an OCI layout, or a job's own folder under `out`.
    Whole,
    /// What a target exports.
    AnyFile,
    Wheels,
    /// What these patterns match.
    Artifacts(Vec<String>),
}

impl Destination {
    /// Tells whether the step could have written a path that is relative to the destination.
    pub fn matcher(&self) -> Box<dyn Fn(&str) -> bool> {
        match &self.writes {
            Writes::Whole | Writes::AnyFile => Box::new(|_| true),
            Writes::Wheels => Box::new(|path| path.ends_with(".whl") && !path.contains('/')),
            Writes::Artifacts(patterns) => {
                let patterns = Patterns::verbatim(patterns).ok();
                Box::new(move |path| patterns.as_ref().is_none_or(|it| it.matches(path)))
            }
        }
    }

    /// Whether the definition tells its files from others by their names.
    pub fn names_its_files(&self) -> bool {
        match &self.writes {
            Writes::Whole | Writes::AnyFile => false,
            Writes::Wheels => true,
            Writes::Artifacts(patterns) => !patterns.iter().any(|it| matches!(&**it, "*" | "**")),
        }
    }
}

impl ProjectPaths {
    pub(super) fn of<'a>(
        catalog: &'a Catalog,
        overrides: &'a Overrides<'a>,
        context: &'a Context<'a>,
    ) -> Self {
        let environment = context.environment;
        let real = |path: &Path| real_path(&environment.working_dir().join(path));
        let mut inheritance = Inheritance::new(catalog, overrides, context);
        let (mut destinations, mut secrets) = (Vec::new(), BTreeSet::new());
        for (name, step) in &catalog.steps {
            // A step that cannot be resolved cannot have written anything.
            let resolved = inheritance.resolve(name, step).ok();
            for (path, writes) in resolved.iter().flat_map(|settings| written(name, settings)) {
                destinations.push(Destination {
                    step: name.to_string(),
                    path: real(&path),
                    writes,
                });
            }
            // A file stays a secret when `--set` names another in its place.
            for settings in resolved.iter().chain([&step.settings]) {
                let declared: Vec<Secret> = settings.read("secret", None).unwrap_or_default();
                let files = declared.iter().filter_map(|secret| secret.file(environment));
                secrets.extend(files.map(Path::to_owned));
                let agents: Vec<Ssh> = settings.read("ssh", None).unwrap_or_default();
                secrets.extend(agents.into_iter().flat_map(|agent| agent.paths));
            }
        }
        let secrets = secrets.iter().map(|path| real(path)).filter(|path| path.is_file());
        Self { destinations, secrets: secrets.collect() }
    }
}

fn written(name: &str, settings: &Settings) -> Vec<(PathBuf, Writes)> {
    let outputs: Vec<Output> = settings.read("output", None).unwrap_or_default();
    let caches: Vec<Cache> = settings.read("cache-to", None).unwrap_or_default();
    let exports = outputs.iter().filter_map(|output| {
        let writes = if output.kind == "local" { Writes::AnyFile } else { Writes::Whole };
        Some((output.path()?.into(), writes))
    });
    let caches =
        caches.iter().filter_map(|cache| Some((cache.local("dest")?.into(), Writes::Whole)));
    let own = kinds::dest(name, settings).map(|dest| {
        let writes = match settings.kind {
            Kind::Wheel => Writes::Wheels,
            _ if clean_path(&dest) == format!("out/{name}") => Writes::Whole,
            _ => {
                let artifacts: Vec<Artifact> = settings.read("artifacts", None).unwrap_or_default();
                Writes::Artifacts(artifacts.iter().flat_map(patterns).collect())
            }
        };
        (dest.into(), writes)
    });
    exports.chain(caches).chain(own).collect()
}

/// Patterns that cover all that an entry can put in a result.
fn patterns(artifact: &Artifact) -> Vec<String> {
    let name = match name_of(artifact.from.trim_end_matches('/')) {
        "" | "." | ".." => "*",
        name => name,
    };
    let own = match artifact.to.as_deref() {
        None => name.to_owned(),
        // Of a folder, the contents go to the top.
        Some("." | "./") if !name.contains('.') => "*".into(),
        Some(to) if to == "." || to.ends_with('/') => format!("{to}/{name}"),
        Some(to) => to.to_owned(),
    };
    let bundle = artifact.bundle.iter().map(|folder| format!("{folder}/*.so*"));
    [own].into_iter().chain(bundle).map(|pattern| clean_path(&pattern)).collect()
}
