//! Proves that each library of a torch variant finds its libraries and symbols in that image.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use anyhow::Result;
use globset::GlobSet;

use super::bundle::origin_relative;
use super::image::{Library, Search};
use super::probe::{Torch, abi_name};
use super::{Checks, Native, Natives, folder_of, name_of};
use crate::elf::{HostCode, Symbols, demangle, is_python_symbol};
use crate::error::Problem;
use crate::steps::blocking;

const SYMBOLS_SHOWN: usize = 12;
/// A library that takes more than this from the global scope has simply not been linked.
const MOST_GLOBAL: usize = 500;

/// One file of the result, with the others that loading it loads.
struct Load<'n> {
    members: Vec<(&'n str, &'n HostCode, &'n Native<'n>)>,
    excused: GlobSet,
}

/// The symbols that nothing has been seen to define, and the file that needs each.
type Missing<'n> = BTreeMap<String, &'n str>;

impl Checks<'_> {
    pub(super) async fn check_symbols(&self, natives: &Natives<'_>, torch: &Torch) -> Result<()> {
        self.step.reporter.activity("checking its symbols");
        let hosts: Vec<_> =
            natives.iter().filter_map(|(path, n)| Some((path.as_str(), n.host()?, n))).collect();
        let needed: HashSet<_> =
            hosts.iter().flat_map(|(_, host, _)| &host.links.needed).map(String::as_str).collect();
        let mut roots = hosts.clone();
        // A dependency may lean on the file that loads it, so it is checked as part of that.
        roots.sort_by_key(|(path, ..)| needed.contains(name_of(path)));
        let mut checked = HashSet::new();
        for root @ (path, host, _) in roots {
            if checked.contains(path) {
                continue;
            }
            if host.machine != torch.machine && torch.machine.ends_with("64") {
                let message = format!(
                    "`{path}` is {} code, but the image's torch is {}",
                    host.machine, torch.machine
                );
                return Err(self
                    .blame(Problem::failed(message).hint("build it on the job's own `platform`"))
                    .into());
            }
            let load = self.load_of(root, natives)?;
            checked.extend(load.members.iter().map(|(path, ..)| *path));
            let mut missing = self.imports(&load).await?;
            let libraries = self.direct_libraries(&load, torch).await?;
            self.resolve(&mut missing, libraries, host.machine, torch).await?;
            if let Some(problem) = refusal(&missing, torch) {
                return Err(self.blame(problem).into());
            }
        }
        Ok(())
    }

    fn load_of<'n>(
        &self,
        root: (&'n str, &'n HostCode, &'n Native<'n>),
        natives: &'n Natives,
    ) -> Result<Load<'n>> {
        let inherited = match root.1.links.is_rpath {
            true => root.1.links.origin_folders(folder_of(root.0)),
            false => Vec::new(),
        };
        let mut members = vec![root];
        let mut next = 0;
        while let Some(&(path, host, native)) = members.get(next) {
            next += 1;
            let folders = [host.links.origin_folders(folder_of(path)), inherited.clone()].concat();
            for name in &host.links.needed {
                let namesakes: Vec<_> =
                    natives.iter().filter(|(other, _)| name_of(other) == name).collect();
                let is_loaded = members.iter().any(|(member, ..)| name_of(member) == name);
                let reached = namesakes
                    .iter()
                    .find(|(other, _)| folders.iter().any(|f| f == folder_of(other)));
                match (reached, namesakes.first()) {
                    _ if is_loaded => {}
                    (Some(&(path, found)), _) => {
                        members.extend(found.host().map(|host| (path.as_str(), host, found)))
                    }
                    (None, Some((other, _)))
                        if !self.patterns(&native.entry.unresolved)?.is_match(name) =>
                    {
                        let way = origin_relative(folder_of(path), folder_of(other));
                        let message = format!(
                            "`{path}` needs `{other}`, but its run path does not lead there"
                        );
                        let hint = format!("give its entry `runpath = \"{way}\"`");
                        return Err(self.blame(Problem::failed(message).hint(hint)).into());
                    }
                    (None, _) => {}
                }
            }
        }
        let excused =
            self.patterns(members.iter().flat_map(|(_, _, native)| &native.entry.unresolved))?;
        Ok(Load { members, excused })
    }

    /// What the members import, less what they define and what is excused.
    async fn imports<'n>(&self, load: &Load<'n>) -> Result<Missing<'n>> {
        let mut missing = Missing::new();
        let mut exports = String::new();
        for &(path, _, native) in &load.members {
            let blob = self.step.store().blob_path(native.file.sha256);
            let symbols = blocking(move || Symbols::read(fs_err::File::open(blob)?.file())).await?;
            let needed = symbols.imports.into_iter().filter(|import| {
                !is_python_symbol(&import.name)
                    && !import.library.as_ref().is_some_and(|name| load.excuses(name))
            });
            missing.extend(needed.map(|import| (import.name, path)));
            exports += &symbols.exports;
        }
        strike(&mut missing, &exports);
        if !load.excused.is_empty() {
            missing.retain(|symbol, _| {
                !load.excused.is_match(symbol) && !load.excused.is_match(demangle(symbol))
            });
        }
        Ok(missing)
    }

    /// The image's libraries that the members name. Each must be there, at the versions needed.
    async fn direct_libraries(
        &self,
        load: &Load<'_>,
        torch: &Torch,
    ) -> Result<VecDeque<(Library, Search)>> {
        let mut folders = vec![format!("{}/lib", torch.folder)];
        let of_loaded = torch.loaded.iter().filter(|path| name_of(path).starts_with("lib"));
        folders.extend(of_loaded.map(|path| folder_of(path).to_owned()).collect::<BTreeSet<_>>());
        let mut ambient = Search::default();
        ambient.ambient = folders;
        let mut libraries = VecDeque::new();
        for &(path, host, _) in &load.members {
            let is_member =
                |name: &str| load.members.iter().any(|(member, ..)| name_of(member) == name);
            let names = host.links.needed.iter().map(String::as_str);
            let names: Vec<_> =
                names.filter(|name| !is_member(name) && !load.excuses(name)).collect();
            let search = ambient.for_file(&host.links, None);
            for (name, library) in
                names.iter().zip(self.find_all(&names, &search, host.machine, torch).await?)
            {
                let library = library.ok_or_else(|| {
                    let message = format!(
                        "`{path}` needs {name}, which neither the image nor the artifacts have"
                    );
                    let hint = "ship it with `bundle`, or list it in `unresolved`";
                    self.blame(Problem::failed(message).hint(hint))
                })?;
                let is_lacking = |(of, version): &&(String, String)| {
                    of == name
                        && !library.versions.is_empty()
                        && !library.versions.contains(version)
                };
                if let Some((_, version)) = host.needed_versions.iter().find(is_lacking) {
                    let message = format!(
                        "`{path}` needs {version}, which `{}` lacks",
                        library.place.real_path
                    );
                    let hint = "build with a compiler no newer than the runtime that torch loads";
                    return Err(self.blame(Problem::failed(message).hint(hint)).into());
                }
                let search = search.for_file(&library.links, Some(&library.place.path));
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
        libraries.iter().for_each(|(library, _)| strike(missing, &library.exports));
        let mut seen: HashSet<_> =
            libraries.iter().map(|(library, _)| name_of(&library.place.path).to_owned()).collect();
        while let Some((parent, search)) = libraries.pop_front().filter(|_| !missing.is_empty()) {
            let names = parent.links.needed.iter().filter(|name| seen.insert((*name).clone()));
            let names: Vec<_> = names.map(String::as_str).collect();
            for library in
                self.find_all(&names, &search, machine, torch).await?.into_iter().flatten()
            {
                strike(missing, &library.exports);
                let search = search.for_file(&library.links, Some(&library.place.path));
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
            let mut places = candidates.remove(*name).unwrap_or_default();
            places.retain(|place| {
                place.real_path.starts_with(&torch.folder) || !self.is_in_workdir(&place.real_path)
            });
            places.sort_by_key(|place| !torch.loaded.contains(&place.real_path));
            libraries.push(self.first_for(machine, places).await?);
        }
        Ok(libraries)
    }
}

impl Load<'_> {
    fn excuses(&self, library: &str) -> bool {
        library.starts_with("libpython3") || self.excused.is_match(library)
    }
}

fn strike(missing: &mut Missing, exports: &str) {
    for symbol in exports.lines() {
        missing.remove(symbol);
    }
}

fn refusal(missing: &Missing, torch: &Torch) -> Option<Problem> {
    let (_, &path) = missing.first_key_value()?;
    let own = missing.iter().filter(|(_, needy)| **needy == path);
    let mut shown: Vec<_> = own.map(|(symbol, _)| demangle(symbol)).collect();
    let abi =
        shown.iter().find_map(|symbol| abi_of(symbol)).filter(|&abi| torch.cxx11_abi == Some(!abi));
    let count = shown.len();
    if count > SYMBOLS_SHOWN {
        shown.truncate(SYMBOLS_SHOWN);
        shown.push(format!("and {} more", count - SYMBOLS_SHOWN));
    }
    let (version, plural) = (&torch.version, if count == 1 { "" } else { "s" });
    let problem = Problem::failed(format!(
        "`{path}` has {count} unresolved symbol{plural} under torch {version}:\n{}",
        shown.join("\n")
    ));
    let Some([own, torchs]) = abi.map(|abi| [abi, !abi].map(abi_name)) else {
        return Some(problem.hint(
            "compile it against this image's torch and link every library that it calls, \
             or list what is missing on purpose in `unresolved`",
        ));
    };
    Some(
        problem
            .hint(format!("C++ ABI mismatch: it was compiled with {own}, and torch with {torchs}")),
    )
}

/// Whether a demangled symbol shows the C++11 ABI or the old one, if it shows either.
fn abi_of(symbol: &str) -> Option<bool> {
    if symbol.contains("__cxx11") || symbol.contains("[abi:cxx11]") {
        return Some(true);
    }
    let names_old_string = symbol
        .split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)))
        .any(|name| matches!(name, "std::string" | "std::basic_string"));
    names_old_string.then_some(false)
}
