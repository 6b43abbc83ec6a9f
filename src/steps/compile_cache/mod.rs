//! `compile-cache`: keeps the objects that a job's compilers make, from one run to the next.
//!
//! This module moves the cache between the store and the container. `wrapper/` is the program that
//! stands before the compilers there. Whatever goes wrong with either is a warning.

mod ccache;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::container::{ContainerSource, FileSet, PathMapping, download, now, upload_into};
use super::step::Step;
use crate::bakefile::Job;
use crate::digest::Digest;
use crate::engine::capture::capture;
use crate::engine::host::{CacheVolume, Command, Container, Image};
use crate::error::{Fault, Problem};
use crate::event::Compile;
use crate::files::{Node, Tree};
use crate::store::{Existing, Store, Stored};

const PARENT: &str = "/tmp";
const FOLDER: &str = "vbake-compile-cache";
/// Precompiled headers are too large to copy in for each run, so they stay on the engine.
const HEADERS: &str = "/tmp/vbake-precompiled-headers";
const METHOD: &str = "compile cache 1";
const LAST_COMPILES: &str = "compiles-1";

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("wrapper/", $name)))),*] };
}
const WRAPPER: [(&str, &str); 13] = sources![
    "__main__.py",
    "cached.py",
    "command.py",
    "headers.py",
    "job.py",
    "names.py",
    "popen.py",
    "preprocessed.py",
    "reasons.py",
    "shims.py",
    "slots.py",
    "state.py",
    "toolchain.py"
];

const NO_PYTHON: i64 = 97;
const RUN_WRAPPER: &str = r#"
python3 -I -S -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null || exit 97
exec python3 -I -S "$@""#;

/// A job's compile cache, while it is in a container.
pub struct CompileCache<'a> {
    step: &'a Step,
    container: &'a dyn Container,
    keys: Keys,
    /// What leads the job's script to the cache. There are none if it goes without.
    variables: Option<BTreeMap<String, String>>,
}

/// Where a job's cache is kept. Which one a job starts from decides only how much it compiles.
#[derive(Clone, Copy)]
struct Keys {
    /// For this project's folder, whatever becomes of the definition.
    local: Digest,
    /// For any checkout of it, on any machine.
    shared: Digest,
}

fn is_wanted(step: &Step, job: &Job) -> bool {
    job.compile_cache && step.options().compile_cache
}

fn local_key(project: &Path, step: &str) -> Digest {
    Digest::of_json(&(METHOD, project.to_string_lossy(), step))
}

/// The volume that the job's container needs, if it uses the cache.
pub fn volume(step: &Step, job: &Job) -> Option<CacheVolume> {
    let owner = local_key(step.environment().working_dir(), step.name());
    let name = format!("vbake-headers-{}", owner.short());
    is_wanted(step, job).then(|| CacheVolume { name, path: HEADERS.into() })
}

/// What was compiled when `step` last ran with the cache.
pub fn last_compiles(store: &Store, project: &Path, step: &str) -> Result<Vec<Compile>> {
    Ok(store.note(LAST_COMPILES, local_key(project, step))?.unwrap_or_default())
}

impl<'a> CompileCache<'a> {
    /// Puts the job's cache into its container, if it wants one and can have it.
    pub async fn begin(
        step: &'a Step,
        job: &Job,
        source: &ContainerSource,
        container: &'a dyn Container,
    ) -> Result<Self> {
        let keys = Keys {
            local: local_key(step.environment().working_dir(), step.name()),
            shared: Digest::of_json(&(METHOD, step.name(), &job.run, &job.artifacts, &job.variant)),
        };
        let cache = Self { step, container, keys, variables: None };
        let (true, ContainerSource::Image(image)) = (is_wanted(step, job), source) else {
            return Ok(cache);
        };
        step.reporter.activity("copying its compile cache in");
        warn_of(step, "starting with an empty compile cache", cache.restore().await)?;
        let variables =
            warn_of(step, "going without the compile cache", cache.install(image).await)?;
        Ok(Self { variables, ..cache })
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        self.variables.clone().into_iter().flatten().collect()
    }

    /// Lets `count` compilers run at once, and waits until no more do. False means that it cannot.
    pub async fn set_slots(&self, count: usize) -> bool {
        self.variables.is_some() && self.ask::<usize>(&["slots", &count.to_string()]).await.is_ok()
    }

    /// Reports what was compiled and keeps it, also after a script that failed.
    pub async fn end(self) -> Result<()> {
        if self.variables.is_none() {
            return Ok(());
        }
        self.step.reporter.activity("copying its compile cache out");
        warn_of(self.step, "cannot keep the compile cache", self.save().await).map(drop)
    }

    async fn restore(&self) -> Result<()> {
        let Keys { local, shared } = self.keys;
        let look = move |store: &Store| match store.result(local)?.found() {
            Some(stored) => Ok(Some(stored)),
            None => Ok(store.result(shared)?.found()),
        };
        let stored = match self.step.with_store(look).await? {
            Some(stored) => Some(stored),
            None => self.step.shared_caches().fetch(shared).await.map(|(stored, _)| stored),
        };
        let Some(Stored { files, .. }) = stored else { return Ok(()) };
        // An upload that a damaged file cut short would look like a fault of the engine.
        let whole = self.step.with_store(move |store| {
            let mut whole = Tree::default();
            for (path, file) in files.files().filter(|(_, it)| store.verified_path(it).is_ok()) {
                whole.insert(format!("kept/{path}"), Node::File(*file))?;
            }
            Ok(whole)
        });
        self.upload(&whole.await?).await
    }

    async fn install(&self, image: &Image) -> Result<BTreeMap<String, String>> {
        let mut files = self.step.with_store(wrapper_files).await?;
        if let Some(given) = ccache::given(self.step).await? {
            files.insert("ccache".into(), Node::File(given))?;
        }
        self.upload(&files).await?;
        let begin = ["begin", &Digest::of_json(&image.content).to_string(), HEADERS];
        if let Some(variables) = self.ask(&begin).await? {
            return Ok(variables);
        }
        let mut files = Tree::default();
        let pinned = ccache::pinned(self.step, &image.content.platform).await?;
        files.insert("ccache".into(), Node::File(pinned))?;
        self.upload(&files).await?;
        self.ask::<Option<_>>(&begin).await?.context("ccache does not run in the image")
    }

    async fn save(&self) -> Result<()> {
        #[derive(Deserialize)]
        struct Ending {
            calls: Vec<Compile>,
            changed: bool,
        }
        let (step, Keys { local, shared }) = (self.step, self.keys);
        let Ending { calls, changed } = self.ask(&["end"]).await?;
        step.record_compiles(calls.clone());
        step.with_store(move |store| store.save_note(LAST_COMPILES, local, &calls)).await?;
        if !changed {
            return Ok(());
        }
        let kept = PathMapping { from: format!("{PARENT}/{FOLDER}/kept"), to: String::new() };
        let files = download(step.store(), self.container, vec![kept]).await?;
        let name = format!("{} (compile cache)", step.name());
        let stored = Stored { step: name, files, ..Stored::default() };
        let saving = step.with_store(move |store| {
            [local, shared].into_iter().try_for_each(|key| store.save_result(key, &stored))?;
            Ok(stored)
        });
        step.shared_caches().offer(shared, &saving.await?, Existing::Replace);
        Ok(())
    }

    async fn upload(&self, files: &Tree) -> Result<()> {
        let mut placed = Tree::default();
        placed.graft(FOLDER, files)?;
        let sets = vec![FileSet::stored(placed)];
        upload_into(self.step.store(), self.container, PARENT, sets, now()).await
    }

    async fn ask<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        let wrapper = format!("{PARENT}/{FOLDER}/wrapper");
        let argv = [wrapper.as_str()].into_iter().chain(arguments.iter().copied());
        let answer = capture(self.container, Command::script(RUN_WRAPPER, argv)).await?;
        if answer.code == NO_PYTHON {
            let problem = Problem::failed("the image has no `python3` of version 3.9 or later");
            bail!(problem.hint("add one to the image, or remove `compile-cache`"));
        }
        Ok(serde_json::from_slice(&answer.success("run its compiler wrapper")?)?)
    }
}

fn wrapper_files(store: &Store) -> Result<Tree> {
    let mut files = Tree::default();
    for (name, text) in WRAPPER {
        files.insert(format!("wrapper/{name}"), Node::File(store.put(text.as_bytes(), false)?))?;
    }
    Ok(files)
}

/// Turns a failure into a warning, unless the host is lost and the job has to start again.
fn warn_of<T>(step: &Step, consequence: &str, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if Fault::of(&error) != Fault::Unreachable => {
            let cause = Problem::flatten(&error);
            step.reporter.warn(Problem { message: format!("{consequence}: {cause}"), ..cause });
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
