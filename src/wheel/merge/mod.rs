//! Makes one wheel of several whole wheels, which behaves under each variant as that one's does.

mod first_import;
mod layout;
mod metadata;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use self::layout::{Layout, Place, VariantFiles};
use super::assemble::BaseContents;
use super::contents::{Contents, Entry, join, split_extensions};
use super::manifest::{Manifest, Variant};
use super::name::Release;
use super::plugins::{self, Plugin};
use super::tag::Tag;
use super::{base, loader, record, split};
use crate::digest::Digest;
use crate::elf::{self, Edits, HostCode};
use crate::error::Problem;
use crate::files::FileNode;
use crate::paths::{folder_of, name_of, origin_relative};

pub const RUNTIME: &str = include_str!("runtime.py");
const ORIGIN: &str = "`merge`";

/// What `merge` takes from the definition.
pub struct Merge {
    /// The result of each job: a wheel, or the files of one.
    pub builds: Vec<Plugin>,
    /// Packages of which each variant keeps a whole copy.
    pub copied_packages: Vec<String>,
    pub version: Option<String>,
    pub selects_floor: bool,
    pub splits_by_gpu: bool,
}

impl Merge {
    /// The merged wheel, and warnings. Files are unpacked and edited in the empty folder `scratch`.
    pub fn run(self, scratch: &Path) -> Result<(BaseContents, Vec<Problem>)> {
        let mut wheels = Vec::new();
        for (number, build) in self.builds.iter().enumerate() {
            let folder = scratch.join(number.to_string());
            fs_err::create_dir(&folder)?;
            wheels.push(base::of_job(&build.variant.name, &build.files, &folder)?);
        }
        let variants: Vec<_> = self.builds.iter().map(|build| &build.variant).collect();
        let release = metadata::release(&variants, &wheels, self.version.as_deref())?;
        let metadata = metadata::merge(&variants, &wheels, &release, self.selects_floor)?;
        let build = wheels[0].build.clone();
        // The platform is derived from the files, which no backend looks at.
        let tag = Tag::union(wheels.iter().filter_map(|wheel| wheel.tag.as_ref()))
            .map(|tag| Tag { platforms: vec!["any".into()], ..tag });

        let licences = moved_licences(&wheels[metadata::newest_format(&wheels)], &release);
        let mut builds = self.builds;
        for (build, wheel) in builds.iter_mut().zip(wheels) {
            build.files = as_installed(wheel, &release, &licences)?;
        }
        let layout = Layout::new(&builds, &self.copied_packages)?;
        let mut output = Output::new(&release, &builds, &layout, scratch);
        for (path, copies) in &layout.files {
            output.add(path, copies)?;
        }
        let (contents, manifest) = output.finish(self.selects_floor, self.splits_by_gpu)?;
        let base_contents = BaseContents { release, build, tag, metadata, contents, manifest };
        Ok((base_contents, layout.warnings))
    }
}

/// From where an older backend puts each licence file, to where `newest` has it.
fn moved_licences(newest: &BaseContents, release: &Release) -> BTreeMap<String, String> {
    let (own, info) = (newest.release.dist_info(), release.dist_info());
    record::headers(&newest.metadata, "License-File")
        .filter(|name| newest.contents.get(&format!("{own}/licenses/{name}")).is_some())
        .filter(|name| newest.contents.get(&join(&own, name_of(name))).is_none())
        .map(|name| (join(&info, name_of(name)), format!("{info}/licenses/{name}")))
        .collect()
}

/// The files under the names of `release`, with those that install beside the rest moved there.
fn as_installed(
    wheel: BaseContents,
    release: &Release,
    licences: &BTreeMap<String, String>,
) -> Result<Contents, Problem> {
    let stem = format!("{}-{}", wheel.release.project, wheel.release.version);
    let libraries = ["purelib", "platlib"].map(|kind| format!("{stem}.data/{kind}/"));
    let mut contents = Contents::default();
    for (path, entry) in wheel.contents.iter() {
        let inner = libraries.iter().find_map(|folder| path.strip_prefix(folder));
        let path = base::renamed(inner.unwrap_or(path), &stem, release);
        contents.add(licences.get(&path).cloned().unwrap_or(path), entry.clone())?;
    }
    Ok(contents)
}

/// The merged wheel, as it is filled.
struct Output<'a> {
    release: &'a Release,
    /// The top-level package that holds the runtime and a folder for each variant.
    package: String,
    builds: &'a [Plugin],
    layout: &'a Layout<'a>,
    scratch: &'a Path,
    contents: Contents,
    /// For each variant, the paths in its own wheel of the files that have moved, and the new ones.
    moved: Vec<BTreeMap<&'a str, String>>,
}

impl<'a> Output<'a> {
    fn new(
        release: &'a Release,
        builds: &'a [Plugin],
        layout: &'a Layout,
        scratch: &'a Path,
    ) -> Self {
        let moved = vec![BTreeMap::new(); builds.len()];
        let package = format!("_{}_variants", release.project);
        Self { release, package, builds, layout, scratch, contents: Contents::default(), moved }
    }

    fn add(&mut self, path: &'a str, copies: &VariantFiles) -> Result<()> {
        let (layout, first) = (self.layout, &copies[0]);
        let place = layout.place(path);
        match place {
            Place::Shared if layout.is_imported_first(path) => {
                let source = first_import::insert(&first.entry.read()?, &self.package);
                let mut entry = Entry::generated(source, &first.entry.origin);
                entry.file.executable = first.entry.file.executable;
                self.contents.add(path.to_owned(), entry)?;
            }
            Place::Shared => self.contents.add(path.to_owned(), first.entry.clone())?,
            Place::Module => self.add_stub(path, "run_module(globals(), @)", path)?,
            Place::Library => self.contents.add(path.to_owned(), self.placeholder(path))?,
            Place::Copied if layout.is_imported_first(path) => {
                self.add_stub(path, "import_package(__name__, @)", path)?;
            }
            Place::Copied => {}
        }
        if place != Place::Shared {
            let can_share = place != Place::Copied && !layout.is_linked(path);
            self.add_to_variants(path, copies, can_share)?;
        }
        // No `__init__.py` runs before such a module does. Python prefers a package of its name.
        let (module, _) = split_extensions(path);
        let stub = format!("{module}/__init__.py");
        if layout.is_lone_extension(path) && self.contents.get(&stub).is_none() {
            self.add_stub(&stub, "import_extension(__name__, @)", module)?;
        }
        Ok(())
    }

    fn add_to_variants(
        &mut self,
        path: &'a str,
        copies: &VariantFiles,
        can_share: bool,
    ) -> Result<()> {
        let mut stored = BTreeMap::<Digest, String>::new();
        for copy in copies {
            let digest = copy.entry.file.sha256;
            if !can_share || !stored.contains_key(&digest) {
                let variant = &self.builds[copy.variant].variant.name;
                let new_path = format!("{}/{variant}/{path}", self.package);
                let entry = match &copy.host {
                    Some(host) => self.relocated(copy.entry, host, path, &new_path)?,
                    None => copy.entry.clone(),
                };
                self.contents.add(new_path.clone(), entry)?;
                stored.insert(digest, new_path);
            }
            self.moved[copy.variant].insert(path, stored[&digest].clone());
        }
        Ok(())
    }

    /// A native file that seeks libraries in its variant's folder first, and then where it did.
    fn relocated(&self, entry: &Entry, host: &HostCode, old: &str, new: &str) -> Result<Entry> {
        let mut folders = host.links.origin_folders(folder_of(old));
        folders.retain(|folder| self.layout.may_have_shared_libraries(folder));
        if folders.is_empty() {
            return Ok(entry.clone());
        }
        let shared = folders.iter().map(|folder| origin_relative(folder_of(new), folder));
        let runpath = Some(host.links.runpath.iter().cloned().chain(shared).collect());
        let (mut file, path) = tempfile::NamedTempFile::new_in(self.scratch)?.keep()?;
        std::io::copy(&mut entry.open()?, &mut file)?;
        if let Err(cause) = elf::edit(&file, &Edits { runpath, ..Edits::default() }) {
            bail!(Problem::failed(format!("cannot edit `{old}` from {}: {cause:#}", entry.origin)));
        }
        let (sha256, size) = Digest::of_file(&path)?;
        let edited = Entry::on_disk(path, FileNode { sha256, size, ..entry.file }, &entry.origin);
        Ok(Entry { edited_from: Some(entry.file.sha256), ..edited })
    }

    /// A module that makes one `call` of the runtime, with `argument` in place of its `@`.
    fn add_stub(&mut self, path: &str, call: &str, argument: &str) -> Result<(), Problem> {
        let (package, call) = (&self.package, call.replace('@', &loader::text(argument)));
        let source = format!(
            "# Written by vbake. The real code is in {package}/, for each variant.\n\
             __import__(\"{package}\").{call}\n"
        );
        self.contents.add(path.to_owned(), Entry::generated(source, ORIGIN))
    }

    /// Lets code find the library by its old name. It is no library, so that a way of loading which
    /// the runtime does not see fails, and never gets another variant's code.
    fn placeholder(&self, path: &str) -> Entry {
        let package = &self.package;
        let text = format!(
            "This file only marks the place of {path}.\n\
             Python's import and ctypes are led to the build in {package}/ that fits torch.\n"
        );
        Entry::generated(text, ORIGIN)
    }

    fn finish(mut self, selects_floor: bool, splits_by_gpu: bool) -> Result<(Contents, Manifest)> {
        let mut manifest = Manifest::default();
        for (number, (build, moved)) in self.builds.iter().zip(&self.moved).enumerate() {
            let mut files = plugins::describe(build)?;
            files.retain(|file| file.is_library() || moved.contains_key(&*file.name));
            for file in &mut files {
                file.path = moved.get(&*file.name).unwrap_or(&file.name).clone();
                if let Some(entry) = self.contents.get(&file.path) {
                    (file.sha256, file.size) = (entry.file.sha256, entry.file.size);
                }
            }
            let folder = self.package.clone();
            let mut variant = Variant { folder, files, ..build.variant.clone() };
            // pip's torch is for CUDA, but code for the CPU alone also loads under the others.
            if variant.targets().is_empty() && !self.layout.needs_gpu_libraries(number) {
                variant.runtime = Some("cpu".into());
            }
            manifest.variants.push(variant);
        }
        if splits_by_gpu {
            split::assign(&mut manifest.variants, self.release);
        }
        let path = join(&self.package, "loader.py");
        let loader =
            loader::generate(&path, &self.release.project, &manifest.variants, selects_floor);
        self.contents.add(path, Entry::generated(loader, ORIGIN))?;
        self.contents.add(join(&self.package, "__init__.py"), Entry::generated(RUNTIME, ORIGIN))?;
        Ok((self.contents, manifest))
    }
}
