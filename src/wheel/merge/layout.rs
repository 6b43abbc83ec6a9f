//! Decides, for each path of the variants' wheels, whether one file can serve them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use crate::elf::HostCode;
use crate::error::Problem;
use crate::gpu::{comes_with_torch, is_gpu_runtime};
use crate::paths::{folder_of, name_of};
use crate::wheel::contents::Entry;
use crate::wheel::plugins::Plugin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// One file, where it was.
    Shared,
    /// Python source in each variant's folder, and a module that runs it where it was.
    Module,
    /// A library in each variant's folder, and a placeholder where it was.
    Library,
    /// In each variant's folder, with all the rest of its package.
    Copied,
}

/// One variant's file at some path.
pub struct VariantFile<'a> {
    pub variant: usize,
    pub entry: &'a Entry,
    pub host: Option<HostCode>,
}

/// Never empty.
pub type VariantFiles<'a> = Vec<VariantFile<'a>>;

pub struct Layout<'a> {
    pub files: BTreeMap<&'a str, VariantFiles<'a>>,
    pub warnings: Vec<Problem>,
    builds: &'a [Plugin],
    copied_packages: BTreeSet<&'a str>,
    moved_libraries: BTreeSet<&'a str>,
    /// By the name of a library, the files that need it.
    needed_by: HashMap<String, Vec<&'a str>>,
}

impl<'a> Layout<'a> {
    pub fn new(builds: &'a [Plugin], copied_packages: &[String]) -> Result<Self> {
        let mut files = BTreeMap::<_, VariantFiles>::new();
        let mut needed_by = HashMap::<_, Vec<_>>::new();
        for (variant, build) in builds.iter().enumerate() {
            for (path, entry) in build.files.iter() {
                let host = entry.inspect(path, false)?;
                for name in host.iter().flat_map(|host| &host.links.needed) {
                    needed_by.entry(name_of(name).to_owned()).or_default().push(path);
                }
                files.entry(path).or_default().push(VariantFile { variant, entry, host });
            }
        }
        let mut layout = Self {
            files,
            warnings: Vec::new(),
            builds,
            copied_packages: BTreeSet::new(),
            moved_libraries: BTreeSet::new(),
            needed_by,
        };
        copied_packages.iter().try_for_each(|name| layout.copy_named(name))?;
        layout.separate_what_differs()?;
        layout.separate_what_needs_moved_libraries()?;
        Ok(layout)
    }

    pub fn place(&self, path: &str) -> Place {
        if self.package_of(path).is_some_and(|package| self.copied_packages.contains(package)) {
            Place::Copied
        } else if self.moved_libraries.contains(path) {
            Place::Library
        } else if self.difference(path).is_some() {
            Place::Module
        } else {
            Place::Shared
        }
    }

    /// Whether it is Python source that can be imported with no other file of the wheel run before.
    pub fn is_imported_first(&self, path: &str) -> bool {
        match self.package_of(path) {
            Some(package) => path.strip_prefix(package) == Some("/__init__.py"),
            None => path.ends_with(".py") && is_importable(path),
        }
    }

    /// Whether it is an extension module outside any package that has an `__init__.py`.
    pub fn is_lone_extension(&self, path: &str) -> bool {
        let module = name_of(path).split('.').next();
        let initialises =
            |host: &HostCode| host.python_modules.iter().any(|it| Some(&**it) == module);
        self.package_of(path).is_none() && is_importable(path) && self.hosts(path).any(initialises)
    }

    /// Whether it needs a moved library, or is needed itself.
    pub fn is_linked(&self, path: &str) -> bool {
        let needs = |library: &&str| self.dependents(library).contains(&path);
        !self.dependents(path).is_empty() || self.moved_libraries.iter().any(needs)
    }

    /// Whether a library that has not moved is in `folder`, or another distribution's may be.
    pub fn may_have_shared_libraries(&self, folder: &str) -> bool {
        let top = folder.split('/').next();
        let is_own =
            folder.is_empty() || self.files.keys().any(|path| path.split('/').next() == top);
        let is_there = |path: &&str| {
            folder_of(path) == folder && self.is_library(path) && self.place(path) == Place::Shared
        };
        !is_own || self.files.keys().any(is_there)
    }

    pub fn needs_gpu_libraries(&self, variant: usize) -> bool {
        let own = self.files.values().flatten().filter(|copy| copy.variant == variant);
        let hosts = own.filter_map(|copy| copy.host.as_ref());
        hosts.flat_map(|host| &host.links.needed).any(|name| {
            let is_for_gpu = ["_cuda", "_hip", "_xpu"].iter().any(|mark| name.contains(mark));
            is_gpu_runtime(name) || (comes_with_torch(name) && is_for_gpu)
        })
    }

    fn copy_named(&mut self, name: &str) -> Result<(), Problem> {
        let init = format!("{}/__init__.py", name.replace('.', "/"));
        let found = self.files.get_key_value(&*init).and_then(|(path, _)| self.package_of(path));
        let package = found.ok_or_else(|| {
            Problem::invalid(format!("`copy-packages` names `{name}`, and there is no `{init}`"))
        })?;
        self.copied_packages.insert(package);
        Ok(())
    }

    fn separate_what_differs(&mut self) -> Result<(), Problem> {
        let common_folders = self.common_folders();
        for path in self.files.keys().copied().collect::<Vec<_>>() {
            let is_module = path.ends_with(".py") && is_importable(path);
            let is_library = self.is_library(path);
            // The other variants would find it, in a listing or with an import.
            let shows = is_module
                || match self.package_of(path) {
                    Some(_) => common_folders.contains(folder_of(path)),
                    None => !is_library,
                };
            match (self.absence(path).filter(|_| shows), self.difference(path)) {
                (Some(reason), _) => self.copy_package_of(path, &reason)?,
                (None, Some(_)) if is_library => drop(self.moved_libraries.insert(path)),
                (None, Some(reason)) if !is_module => self.copy_package_of(path, &reason)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The dynamic linker finds a library by the place of the file that needs it.
    fn separate_what_needs_moved_libraries(&mut self) -> Result<(), Problem> {
        let mut seen = BTreeSet::new();
        loop {
            let is_moved = |path: &&str| self.is_library(path) && self.place(path) != Place::Shared;
            let moved = self.files.keys().copied().filter(is_moved);
            let fresh: Vec<_> = moved.filter(|path| seen.insert(*path)).collect();
            if fresh.is_empty() {
                return Ok(());
            }
            for library in fresh {
                for path in self.dependents(library).to_vec() {
                    match self.is_library(path) {
                        true => drop(self.moved_libraries.insert(path)),
                        false => self.copy_package_of(
                            path,
                            &format!("needs `{library}`, which differs by variant"),
                        )?,
                    }
                }
            }
        }
    }

    fn copy_package_of(&mut self, path: &'a str, reason: &str) -> Result<(), Problem> {
        let Some(package) = self.package_of(path) else {
            return Err(Problem::failed(format!("cannot merge the wheels: `{path}` {reason}"))
                .hint(
                    "outside a package, only Python modules and libraries can be chosen at run \
                       time; make the file the same in every variant, or move it into a package",
                ));
        };
        if self.copied_packages.insert(package) {
            let name = package.replace('/', ".");
            let message =
                format!("`{path}` {reason}, so each variant keeps a whole copy of `{package}`");
            let hint =
                format!("make it the same in every variant, or name `{name}` in `copy-packages`");
            self.warnings.push(Problem::failed(message).hint(hint));
        }
        Ok(())
    }

    /// The outermost folder around `path` that has an `__init__.py` in every variant.
    fn package_of<'p>(&self, path: &'p str) -> Option<&'p str> {
        let is_package = |folder: &&str| {
            let copies = self.files.get(&*format!("{folder}/__init__.py"));
            is_importable(folder) && copies.is_some_and(|all| all.len() == self.builds.len())
        };
        path.match_indices('/').map(|(end, _)| &path[..end]).find(is_package)
    }

    fn common_folders(&self) -> BTreeSet<&'a str> {
        let folders = self.builds.iter().map(|build| {
            let paths = build.files.iter().map(|(path, _)| path);
            let above = |path: &'a str| path.match_indices('/').map(|(end, _)| &path[..end]);
            paths.flat_map(above).collect::<BTreeSet<_>>()
        });
        folders.reduce(|common, next| &common & &next).unwrap_or_default()
    }

    fn absence(&self, path: &str) -> Option<String> {
        let copies = &self.files[path];
        let lacks = |variant: &usize| copies.iter().all(|copy| copy.variant != *variant);
        let without = (0..self.builds.len()).find(lacks)?;
        Some(format!("is in {} and not in {}", self.name(copies[0].variant), self.name(without)))
    }

    fn difference(&self, path: &str) -> Option<String> {
        let (first, rest) = self.files[path].split_first()?;
        let other = rest.iter().find(|other| other.entry.file.sha256 != first.entry.file.sha256)?;
        Some(format!(
            "differs between {} and {}",
            self.name(first.variant),
            self.name(other.variant)
        ))
    }

    fn name(&self, variant: usize) -> &str {
        &self.builds[variant].variant.name
    }

    fn hosts(&self, path: &str) -> impl Iterator<Item = &HostCode> {
        self.files[path].iter().filter_map(|copy| copy.host.as_ref())
    }

    /// One in `.data` is installed elsewhere, where the runtime does not look.
    fn is_library(&self, path: &str) -> bool {
        let libraries = self.hosts(path).filter(|host| host.is_library);
        libraries.count() == self.files[path].len() && !is_metadata(path)
    }

    /// The files that need a library with the name of `path`.
    fn dependents(&self, path: &str) -> &[&'a str] {
        self.needed_by.get(name_of(path)).map_or(&[], Vec::as_slice)
    }
}

fn is_metadata(path: &str) -> bool {
    path.split_once('/')
        .is_some_and(|(top, _)| top.ends_with(".data") || top.ends_with(".dist-info"))
}

/// Whether no folder on the way to it has a dot, which an import would take for a separator.
fn is_importable(path: &str) -> bool {
    !folder_of(path).contains('.')
}
