//! The platform part of a tag: the machine, and what the binaries take from the system.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Binaries, Findings, Native, manylinux};
use crate::error::Problem;
use crate::gpu::{comes_with_torch, is_gpu_runtime};
use crate::paths::{folder_of, name_of};
use crate::wheel::contents::join;

/// Whether `library` comes with torch, Python, or a GPU's driver and runtime. Wheels on the index
/// leave these out by convention.
fn is_left_out_by_convention(library: &str) -> bool {
    comes_with_torch(library) || is_gpu_runtime(library) || library.starts_with("libpython3")
}

/// Where a needed library comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Provider {
    /// The wheel, by the file's own run path.
    Wheel,
    /// The wheel, if something else has loaded it first.
    Preloaded,
    System {
        oldest_policy: u32,
    },
    /// Another package or a driver, as far as can be told.
    External,
    Missing,
}

pub struct Platform<'a> {
    natives: &'a [Native],
    external: &'a [String],
    paths: HashSet<&'a str>,
    names: HashSet<&'a str>,
    top_folders: HashSet<&'a str>,
}

impl<'a> Platform<'a> {
    pub fn new(binaries: &Binaries<'a>) -> Self {
        let paths = || binaries.natives.iter().map(|native| native.path.as_str());
        let sonames =
            binaries.natives.iter().filter_map(|native| native.host.links.soname.as_deref());
        Self {
            natives: binaries.natives,
            external: binaries.external,
            paths: paths().collect(),
            names: paths().map(name_of).chain(sonames).collect(),
            top_folders: paths().map(top_folder).collect(),
        }
    }

    pub fn derive(&self, base: Option<&[String]>) -> Result<Vec<String>, Problem> {
        let base = base.filter(|platforms| **platforms != ["any"]);
        let Some(machine) = self.machine()? else {
            return Ok(base.map_or_else(|| vec!["any".to_owned()], <[_]>::to_vec));
        };
        let is_self_contained = |native: &Native| {
            self.needs(native)
                .all(|(_, by)| matches!(by, Provider::Wheel | Provider::System { .. }))
        };
        if let Some(platforms) = base {
            let mut findings = Findings::default();
            self.check(platforms, &mut findings);
            let mut added = self.natives.iter().filter(|native| !native.is_from_base);
            let is_for_linux = platforms.iter().all(|platform| platform.contains("linux"));
            if !is_for_linux || (findings.faults.is_empty() && added.all(is_self_contained)) {
                return Ok(platforms.to_vec());
            }
        }
        let is_plain =
            |native: &Native| is_self_contained(native) && native.host.x86_level.is_none();
        let requirements = self.natives.iter().flat_map(|native| self.requirements(native));
        let policy =
            requirements.map(|(policy, _)| policy).try_fold(0, |most, next| Some(next?.max(most)));
        Ok(vec![match policy.filter(|_| self.natives.iter().all(is_plain)) {
            Some(policy) => {
                format!("manylinux_2_{}_{machine}", policy.max(manylinux::OLDEST_DERIVED))
            }
            None => format!("linux_{machine}"),
        }])
    }

    pub fn manylinux(&self) -> Result<Vec<String>, String> {
        let Some(machine) = self.machine().map_err(|mixed| mixed.message)? else {
            return Ok(vec!["any".to_owned()]);
        };
        let requirements = self.natives.iter().flat_map(|native| self.requirements(native));
        let policy =
            requirements.filter_map(|(policy, _)| policy).fold(manylinux::OLDEST_DERIVED, u32::max);
        let platforms = vec![format!("manylinux_2_{policy}_{machine}")];
        let mut findings = Findings::default();
        self.check(&platforms, &mut findings);
        findings.faults.into_iter().next().map_or(Ok(platforms), Err)
    }

    pub fn check(&self, platforms: &[String], findings: &mut Findings) {
        let Some(first) = self.natives.first() else { return };
        if let Err(mixed) = self.machine() {
            return findings.faults.push(mixed.message);
        }
        let machine = first.host.machine;
        let is_for_machine = |name: &&String| name.contains("linux") && name.ends_with(machine);
        if let Some(wrong) = platforms.iter().find(|name| !is_for_machine(name)) {
            let path = &first.path;
            let fault = format!("`{path}` is {machine} Linux code, and the tag says `{wrong}`");
            return findings.faults.push(fault);
        }
        let policies = platforms.iter().filter_map(|name| Some((manylinux::parse(name)?.0, name)));
        if let Some((policy, name)) = policies.min() {
            self.check_versions(policy, name, findings);
            self.check_libraries(name, findings);
        }
        let needs_glibc =
            |native: &&Native| native.host.links.needed.iter().any(|name| name == "libc.so.6");
        let musl = platforms.iter().find(|name| name.starts_with("musllinux"));
        if let Some((name, native)) = musl.zip(self.natives.iter().find(needs_glibc)) {
            let path = &native.path;
            findings.faults.push(format!("`{path}` needs glibc, and the tag says `{name}`"));
        }
    }

    pub fn outside_libraries(&self) -> Vec<String> {
        let needs = self.natives.iter().flat_map(|native| self.needs(native));
        let outside = needs.filter(|(_, by)| !matches!(by, Provider::Wheel | Provider::Preloaded));
        let names: BTreeSet<_> = outside.map(|(name, _)| name).collect();
        names.into_iter().map(str::to_owned).collect()
    }

    fn machine(&self) -> Result<Option<&'static str>, Problem> {
        let Some(first) = self.natives.first() else { return Ok(None) };
        match self.natives.iter().find(|other| other.host.machine != first.host.machine) {
            None => Ok(Some(first.host.machine)),
            Some(other) => Err(Problem::failed(format!(
                "the wheel has code for two machines: `{}` is {}, and `{}` is {}",
                first.path, first.host.machine, other.path, other.host.machine
            ))
            .hint("a wheel is for one machine: build one wheel for each")),
        }
    }

    /// Only the greatest requirement is reported, as it says which tag would be true.
    fn check_versions(&self, policy: u32, name: &str, findings: &mut Findings) {
        let requirements = self
            .natives
            .iter()
            .flat_map(|n| self.requirements(n).map(move |requirement| (requirement, n)));
        let greatest = requirements.max_by_key(|((oldest, _), _)| oldest.unwrap_or(u32::MAX));
        if let Some(((oldest, what), native)) = greatest
            && oldest.is_none_or(|oldest| oldest > policy)
        {
            let enough = oldest.map_or("no manylinux".to_owned(), |n| format!("manylinux_2_{n}"));
            let path = &native.path;
            let fault = format!("`{path}` needs {what}, which `{name}` lacks; {enough} has it");
            findings.faults.push(fault);
        }
        if let Some((path, level)) =
            self.natives.iter().find_map(|n| Some((&n.path, n.host.x86_level?)))
        {
            findings.faults.push(format!(
                "`{path}` needs an x86-64-v{level} processor, and `{name}` promises any"
            ));
        }
    }

    fn check_libraries(&self, name: &str, findings: &mut Findings) {
        let mut external = BTreeSet::new();
        let mut missing = BTreeMap::new();
        for native in self.natives {
            for (library, provider) in self.needs(native) {
                match provider {
                    Provider::External => drop(external.insert(library)),
                    Provider::Missing => drop(missing.entry(library).or_insert(&native.path)),
                    Provider::Wheel | Provider::Preloaded | Provider::System { .. } => {}
                }
            }
        }
        findings.faults.extend(missing.iter().map(|(library, path)| {
            format!("`{path}` needs {library}, which is neither in the wheel nor part of `{name}`")
        }));
        if !external.is_empty() {
            let libraries = Vec::from_iter(external).join(", ");
            findings.notes.push(format!(
                "`{name}` holds only where other packages or drivers provide {libraries}"
            ));
        }
    }

    /// The oldest policy, if any, that allows each thing that `native` takes from the system.
    fn requirements(&self, native: &'a Native) -> impl Iterator<Item = (Option<u32>, &'a str)> {
        let libraries = self.needs(native).filter_map(|(library, provider)| match provider {
            Provider::System { oldest_policy } => Some((Some(oldest_policy), library)),
            _ => None,
        });
        let versions = native.host.needed_versions.iter();
        let versions = versions.filter(|(library, _)| {
            matches!(self.provider(native, library), Provider::System { .. })
        });
        libraries.chain(versions.map(|(_, version)| {
            (manylinux::oldest_with_version(version, native.host.machine), version.as_str())
        }))
    }

    fn needs(&self, native: &'a Native) -> impl Iterator<Item = (&'a str, Provider)> {
        let needed = &native.host.links.needed;
        needed.iter().map(move |name| (name.as_str(), self.provider(native, name)))
    }

    fn provider(&self, native: &Native, library: &str) -> Provider {
        let folders = native.host.links.origin_folders(folder_of(&native.path));
        if folders.iter().any(|folder| self.paths.contains(join(folder, library).as_str())) {
            return Provider::Wheel;
        }
        if let Some(oldest_policy) = manylinux::oldest_with_library(library) {
            return Provider::System { oldest_policy };
        }
        if self.names.contains(library) {
            return Provider::Preloaded;
        }
        let leaves_the_wheel = |folder: &String| !self.top_folders.contains(top_folder(folder));
        let is_external = is_left_out_by_convention(library)
            || self.external.iter().any(|name| name == library)
            || folders.iter().filter(|folder| !folder.is_empty()).any(leaves_the_wheel);
        if is_external { Provider::External } else { Provider::Missing }
    }
}

fn top_folder(path: &str) -> &str {
    path.split('/').next().unwrap_or_default()
}
