//! Proves that each library of a torch variant finds its libraries and symbols in that image.

use std::collections::{BTreeSet, HashSet, VecDeque};

use anyhow::{Result, bail};
use globset::GlobSet;

use super::image::{Library, Search};
use super::probe::Torch;
use super::unresolved::{self, Missing};
use super::{Checks, NativeFile, NativeFiles};
use crate::elf::{HostCode, Symbols, demangle, is_python_symbol};
use crate::paths::origin_relative;
use crate::paths::{folder_of, name_of};
use crate::steps::blocking;

/// A library that takes more than this from the global scope has simply not been linked.
const MOST_GLOBAL: usize = 500;

/// A program or library of the result.
#[derive(Clone, Copy)]
struct Member<'n> {
    path: &'n str,
    host: &'n HostCode,
    native: &'n NativeFile<'n>,
}

impl<'n> Member<'n> {
    fn of(path: &'n str, native: &'n NativeFile<'n>) -> Option<Self> {
        Some(Self { path, host: native.host()?, native })
    }

    fn origin_folders(&self) -> Vec<String> {
        self.host.links.origin_folders(folder_of(self.path))
    }
}

/// One file of the result, with the others that loading it loads.
struct LoadGroup<'n> {
    members: Vec<Member<'n>>,
    unresolved: GlobSet,
}

impl LoadGroup<'_> {
    fn has(&self, library: &str) -> bool {
        self.members.iter().any(|member| name_of(member.path) == library)
    }

    fn allows_missing(&self, library: &str) -> bool {
        library.starts_with("libpython3") || self.unresolved.is_match(library)
    }
}

impl Checks<'_> {
    pub(super) async fn check_symbols(
        &self,
        natives: &NativeFiles<'_>,
        torch: &Torch,
    ) -> Result<()> {
        self.step.reporter.activity("checking its symbols");
        let mut roots: Vec<_> =
            natives.iter().filter_map(|(path, native)| Member::of(path, native)).collect();
        let needed: HashSet<&str> =
            roots.iter().flat_map(|root| &root.host.links.needed).map(String::as_str).collect();
        // A dependency may use symbols of the file that loads it, so it is checked as part of that.
        roots.sort_by_key(|root| needed.contains(name_of(root.path)));
        let mut checked = HashSet::new();
        for root in roots {
            let (path, machine) = (root.path, root.host.machine);
            if checked.contains(path) {
                continue;
            }
            if machine != torch.machine && torch.machine.ends_with("64") {
                let message = format!(
                    "`{path}` is {machine} code, but the image's torch is {}",
                    torch.machine
                );
                bail!(self.refusal(message, "build it on the job's own `platform`"));
            }
            let load = self.load_group(root, natives)?;
            checked.extend(load.members.iter().map(|member| member.path));
            let mut missing = self.imports(&load).await?;
            let libraries = self.direct_libraries(&load, torch).await?;
            self.check_stable_abi(&missing, libraries.iter().map(|(library, _)| library))?;
            self.resolve(&mut missing, libraries, machine, torch).await?;
            if let Some(problem) = unresolved::explain(&missing, torch) {
                bail!(self.blame(problem));
            }
        }
        Ok(())
    }

    fn load_group<'n>(&self, root: Member<'n>, natives: &'n NativeFiles) -> Result<LoadGroup<'n>> {
        let inherited = if root.host.links.is_rpath { root.origin_folders() } else { Vec::new() };
        let mut load = LoadGroup { members: vec![root], unresolved: GlobSet::empty() };
        let mut next = 0;
        while let Some(&member @ Member { path, host, native }) = load.members.get(next) {
            next += 1;
            let folders = [member.origin_folders(), inherited.clone()].concat();
            let is_reached = |other: &str| folders.iter().any(|folder| folder == folder_of(other));
            for name in &host.links.needed {
                if load.has(name) {
                    continue;
                }
                let same_name = || natives.iter().filter(|(other, _)| name_of(other) == name);
                if let Some((other, found)) = same_name().find(|(other, _)| is_reached(other)) {
                    load.members.extend(Member::of(other, found));
                } else if let Some((other, _)) = same_name().next()
                    && !self.patterns(&native.entry.unresolved)?.is_match(name)
                {
                    let way = origin_relative(folder_of(path), folder_of(other));
                    let message =
                        format!("`{path}` needs `{other}`, but its run path does not lead there");
                    bail!(self.refusal(message, format!("give its entry `runpath = \"{way}\"`")));
                }
            }
        }
        let patterns = load.members.iter().flat_map(|member| &member.native.entry.unresolved);
        load.unresolved = self.patterns(patterns)?;
        Ok(load)
    }

    /// What the members import, less what they define and what is excused.
    async fn imports<'n>(&self, load: &LoadGroup<'n>) -> Result<Missing<'n>> {
        let mut missing = Missing::new();
        let mut exports = String::new();
        for &Member { path, native, .. } in &load.members {
            let blob = self.step.store().blob_path(native.file.sha256);
            let symbols = blocking(move || Symbols::read(fs_err::File::open(blob)?.file())).await?;
            let needed = symbols.imports.into_iter().filter(|import| {
                !is_python_symbol(&import.name)
                    && !import.library.as_ref().is_some_and(|name| load.allows_missing(name))
            });
            missing.extend(needed.map(|import| (import.name, path)));
            exports += &symbols.exports;
        }
        remove_exported(&mut missing, &exports);
        if !load.unresolved.is_empty() {
            missing.retain(|symbol, _| {
                !load.unresolved.is_match(symbol) && !load.unresolved.is_match(demangle(symbol))
            });
        }
        Ok(missing)
    }

    /// The image's libraries that the members name. Each must be there, at the versions needed.
    async fn direct_libraries(
        &self,
        load: &LoadGroup<'_>,
        torch: &Torch,
    ) -> Result<VecDeque<(Library, Search)>> {
        let in_process = Search::in_process_with(library_folders(torch));
        let mut libraries = VecDeque::new();
        for &Member { path, host, .. } in &load.members {
            let names = host.links.needed.iter().map(String::as_str);
            let names: Vec<_> =
                names.filter(|name| !load.has(name) && !load.allows_missing(name)).collect();
            let search = in_process.for_file(&host.links, None);
            let found = self.find_all(&names, &search, host.machine, torch).await?;
            for (name, library) in names.iter().zip(found) {
                let Some(library) = library else {
                    let message = format!(
                        "`{path}` needs {name}, which neither the image nor the artifacts have"
                    );
                    bail!(
                        self.refusal(message, "ship it with `bundle`, or list it in `unresolved`")
                    );
                };
                if let Some(version) = lacking_version(host, name, &library) {
                    let message = format!(
                        "`{path}` needs {version}, which `{}` lacks",
                        library.file.real_path
                    );
                    let hint = "build with a compiler no newer than the runtime that torch loads";
                    bail!(self.refusal(message, hint));
                }
                let search = search.for_file(&library.links, Some(&library.file.path));
                libraries.push_back((library, search));
            }
        }
        Ok(libraries)
    }

    /// Follows the libraries' own needs only while symbols are missing, which is seldom.
    async fn resolve(
        &self,
        missing: &mut Missing<'_>,
        mut libraries: VecDeque<(Library, Search)>,
        machine: &str,
        torch: &Torch,
    ) -> Result<()> {
        libraries.iter().for_each(|(library, _)| remove_exported(missing, &library.exports));
        let mut seen: HashSet<_> =
            libraries.iter().map(|(library, _)| name_of(&library.file.path).to_owned()).collect();
        while let Some((parent, search)) = libraries.pop_front().filter(|_| !missing.is_empty()) {
            let names = parent.links.needed.iter().filter(|name| seen.insert((*name).clone()));
            let names: Vec<_> = names.map(String::as_str).collect();
            for library in
                self.find_all(&names, &search, machine, torch).await?.into_iter().flatten()
            {
                remove_exported(missing, &library.exports);
                let search = search.for_file(&library.links, Some(&library.file.path));
                libraries.push_back((library, search));
            }
        }
        if (1..=MOST_GLOBAL).contains(&missing.len()) {
            let symbols: Vec<_> = missing.keys().map(String::as_str).collect();
            let global = self.in_global_scope(&symbols).await?;
            missing.retain(|symbol, _| !global.contains(symbol));
        }
        Ok(())
    }

    /// A library that torch has loaded wins, and one that only the build left behind is not there.
    async fn find_all(
        &self,
        names: &[&str],
        search: &Search,
        machine: &str,
        torch: &Torch,
    ) -> Result<Vec<Option<Library>>> {
        let mut candidates = self.locate(names, search).await?;
        let mut libraries = Vec::new();
        for name in names {
            let mut files = candidates.remove(*name).unwrap_or_default();
            files.retain(|file| {
                file.real_path.starts_with(&torch.folder) || !self.is_in_workdir(&file.real_path)
            });
            files.sort_by_key(|file| !torch.loaded.contains(&file.real_path));
            libraries.push(self.first_for(machine, files).await?);
        }
        Ok(libraries)
    }
}

/// The folders whose libraries a process has once it has imported `torch`.
fn library_folders(torch: &Torch) -> Vec<String> {
    let loaded = torch.loaded.iter().filter(|path| name_of(path).starts_with("lib"));
    let others: BTreeSet<_> = loaded.map(|path| folder_of(path).to_owned()).collect();
    [format!("{}/lib", torch.folder)].into_iter().chain(others).collect()
}

/// A version that `host` needs of the library `name`, and that `library` does not define. The
/// dynamic linker accepts one that defines none at all.
fn lacking_version<'h>(host: &'h HostCode, name: &str, library: &Library) -> Option<&'h String> {
    let needed = host.needed_versions.iter().filter(|(of, _)| of == name);
    let mut versions = needed.map(|(_, version)| version);
    versions.find(|version| !library.versions.is_empty() && !library.versions.contains(version))
}

fn remove_exported(missing: &mut Missing, exports: &str) {
    for symbol in exports.lines() {
        missing.remove(symbol);
    }
}
