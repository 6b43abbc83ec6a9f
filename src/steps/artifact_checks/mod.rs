//! Stands between a job's artifacts and the store: edits them as asked, and proves that they are
//! what the job declares, while its container is still there to be asked.

mod bundle;
mod edits;
mod gpu_code;
mod image;
mod packages;
mod probe;
mod python_version;
mod stable_abi;
mod symbols;
mod unresolved;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::container::ContainerSource;
use super::container::PathMapping;
use super::step::Step;
use crate::bakefile::{Artifact, Job};
use crate::digest::Digest;
use crate::elf::{Binary, HostCode};
use crate::engine::host::Container;
use crate::error::Problem;
use crate::files::{FileNode, Node, Tree};
use crate::gpu;
use crate::store::{Store, Stored};
use crate::wheel::Bundled;

/// What one entry of `artifacts` brought out of the container.
pub struct Copied<'a> {
    pub entry: &'a Artifact,
    pub files: Tree,
    pub sources: Vec<PathMapping>,
}

/// What the checks learnt, kept with the job's result for the wheels that take it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Facts {
    pub torch: Option<String>,
    /// The GPU runtime of that torch, if its version does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    pub cxx11_abi: Option<bool>,
    /// The ABI of the image's Python, such as `cp311`, if torch or an artifact depends on it.
    pub python: Option<String>,
    /// The needed libraries that `unresolved` excuses.
    pub unresolved_libraries: BTreeSet<String>,
    /// Absent without `bundle`, and in results from before it was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundled: Option<Bundled>,
}

/// A native file of the result.
struct NativeFile<'a> {
    entry: &'a Artifact,
    file: FileNode,
    binary: Binary,
    /// Its real path in the image, if `bundle` took it from there.
    bundled_from: Option<String>,
}

/// By their paths in the result.
type NativeFiles<'a> = BTreeMap<String, NativeFile<'a>>;

pub struct Checks<'a> {
    step: &'a Step,
    job: &'a Job,
    container: &'a dyn Container,
    /// The identity of the container's image, under which what is learnt of it is kept.
    image: Digest,
    targets: Vec<gpu::Target>,
    located: Mutex<image::Located>,
}

impl<'a> Checks<'a> {
    /// Refuses, before its script runs, a job that is declared wrongly or has the wrong torch.
    pub async fn begin(
        step: &'a Step,
        job: &'a Job,
        site: &ContainerSource,
        container: &'a dyn Container,
    ) -> Result<Self> {
        let image = match site {
            ContainerSource::Image(image) => image.content.digest(),
            ContainerSource::Existing(_, existing) => Digest::of_json(&existing.image),
        };
        let targets = gpu_code::declared_targets(step, job)?;
        let checks = Self { step, job, container, image, targets, located: Mutex::default() };
        for entry in &job.artifacts {
            checks.patterns(entry.unresolved.iter().chain(&entry.bundle_exclude))?;
        }
        checks.check_python_version(false).await?;
        // If there is no torch yet, the script may be about to install it.
        if checks.is_for_torch()
            && let Some(python) = checks.find_python().await?.filter(probe::Python::has_torch)
        {
            checks.probe_torch(&python).await?;
        }
        Ok(checks)
    }

    pub async fn finish(&self, copied: Vec<Copied<'a>>) -> Result<Stored> {
        let mut files = Tree::default();
        let mut natives = NativeFiles::new();
        for one in &copied {
            files.graft("", &one.files).map_err(|problem| {
                self.blame(problem.hint("give one of them another place with `to`"))
            })?;
            natives.extend(self.inspect(one).await?);
        }
        for one in &copied {
            self.edit(one, &mut natives).await?;
        }
        for (path, native) in &natives {
            if !native.is_bundled() {
                files.remove(path);
            }
            let inserted = files.insert(path.clone(), Node::File(native.file));
            inserted.map_err(|problem| self.blame(problem))?;
        }
        self.warn_of_gpu_runtimes(&natives);
        self.warn_of_unused_patterns(&copied, &natives).await?;
        self.check_not_empty(&natives)?;
        self.check_gpu_code(&natives)?;
        self.check_python_version(true).await?;
        let mut facts = self.check_against_image(&natives).await?;
        facts.bundled = self.find_packages(&natives).await?;
        Ok(Stored { files, facts: serde_json::to_value(facts)?, ..Stored::default() })
    }

    fn is_for_torch(&self) -> bool {
        self.job.variant.torch.is_some() || self.job.variant.cxx11_abi.is_some()
    }

    /// Other jobs may well collect a linker script that is named like a library.
    fn is_for_plugins(&self) -> bool {
        self.is_for_torch() || !self.targets.is_empty()
    }

    fn blame(&self, problem: Problem) -> Problem {
        self.step.blame("artifacts", problem)
    }

    fn refusal(&self, message: String, hint: impl Into<String>) -> Problem {
        self.blame(Problem::failed(message).hint(hint))
    }

    fn patterns<'p>(&self, patterns: impl IntoIterator<Item = &'p String>) -> Result<GlobSet> {
        let mut set = GlobSet::builder();
        for pattern in patterns {
            let glob = Glob::new(pattern).map_err(|cause| Problem::invalid(cause.to_string()));
            set.add(glob.map_err(|problem| self.blame(problem))?);
        }
        Ok(set.build()?)
    }

    async fn inspect(&self, copied: &Copied<'a>) -> Result<NativeFiles<'a>> {
        let (files, is_strict) = (copied.files.clone(), self.is_for_plugins());
        let found = self.step.with_store(move |store| {
            let mut found = Vec::new();
            for (path, file) in files.files() {
                let binary = inspect(store, path, file, is_strict || file.size == 0)?;
                found.extend(binary.map(|binary| (path.to_owned(), *file, binary)));
            }
            Ok(found)
        });
        let found = found.await.map_err(|error| self.blame(Problem::flatten(&error)))?;
        let native = |(path, file, binary)| {
            (path, NativeFile { entry: copied.entry, file, binary, bundled_from: None })
        };
        Ok(found.into_iter().map(native).collect())
    }

    fn check_not_empty(&self, natives: &NativeFiles) -> Result<(), Problem> {
        let mut built = natives.iter().filter(|(_, native)| !native.is_bundled());
        let is_empty = |native: &NativeFile| {
            native.binary.gpu.is_empty() && native.host().is_some_and(|host| host.is_empty)
        };
        if let Some((path, _)) = built.find(|(_, native)| self.is_for_plugins() && is_empty(native))
        {
            let message =
                format!("`{path}` is an empty library: it offers, calls and runs nothing");
            return Err(self.refusal(message, "see which objects the script links into it"));
        }
        Ok(())
    }

    async fn check_against_image(&self, natives: &NativeFiles<'a>) -> Result<Facts> {
        let unresolved_libraries = self.unresolved_libraries(natives)?;
        let mut facts = Facts { unresolved_libraries, ..Facts::default() };
        let mut hosts = natives.values().filter_map(NativeFile::host);
        let uses_python = hosts.any(|host| host.is_library && host.uses_python());
        if !uses_python && !self.is_for_torch() {
            return Ok(facts);
        }
        let python = self.find_python().await?;
        facts.python = python.as_ref().map(|python| python.abi.clone());
        if self.is_for_torch() {
            let torch = self.probe_torch(&self.require_torch(python)?).await?;
            self.check_symbols(natives, &torch).await?;
            (facts.torch, facts.cxx11_abi) = (Some(torch.version), torch.cxx11_abi);
            facts.runtime = torch.runtime;
        }
        Ok(facts)
    }

    fn unresolved_libraries(&self, natives: &NativeFiles) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for native in natives.values().filter(|native| !native.entry.unresolved.is_empty()) {
            let excused = self.patterns(&native.entry.unresolved)?;
            let needed = native.host().into_iter().flat_map(|host| &host.links.needed);
            names.extend(needed.filter(|name| excused.is_match(name)).cloned());
        }
        Ok(names)
    }
}

impl NativeFile<'_> {
    fn is_bundled(&self) -> bool {
        self.bundled_from.is_some()
    }

    fn host(&self) -> Option<&HostCode> {
        self.binary.host.as_ref()
    }
}

/// With `is_strict`, a file that is named like native code has to be that.
fn inspect(store: &Store, path: &str, file: &FileNode, is_strict: bool) -> Result<Option<Binary>> {
    let blob = fs_err::File::open(store.verified_path(file)?)?.into_file();
    let binary =
        if is_strict { Binary::inspect_named(&blob, path) } else { Binary::inspect(&blob) };
    binary.map_err(|rule| {
        Problem::failed(format!("`{path}` is malformed: {rule:#}"))
            .hint("if patchelf or strip touched it, use the ELF edits of `artifacts` instead")
            .into()
    })
}
