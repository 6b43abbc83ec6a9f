//! The Python and ABI parts of a tag: which interpreters can load a wheel's binaries.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::pep440_rs::Version;

use super::abi3::obstacle;
use super::{Findings, Native, Tag};
use crate::elf::HostCode;
use crate::error::Problem;
use crate::paths::name_of;
use crate::wheel::requirement::version_range;

const STABLE_ABI: &str = "abi3";
/// Builds with the GIL load this too.
pub const FREE_THREADED_STABLE_ABI: &str = "abi3t";
/// The first minor version that imports `.abi3t.so`, and names such as `.abi3-x86_64-linux-gnu.so`.
pub const NEWER_SUFFIXES_SINCE: u32 = 15;
/// The minor version that brought the stable ABI.
const FIRST_STABLE: u32 = 2;

/// The Python ABI that a file needs.
enum NeededAbi {
    /// Its name or a library that it needs gives one ABI.
    Named(String),
    /// It was compiled with one ABI. Its symbols decide whether it also keeps to a stable one.
    BuiltWith(String),
    Stable {
        is_free_threaded: bool,
        /// The minor version that compiled it, if that is known.
        compiler: Option<u32>,
        /// The first minor version that imports a file of its name, if not all do.
        since: Option<u32>,
    },
    Unknown,
}

impl NeededAbi {
    fn of(native: &Native) -> Option<Self> {
        let needed = &native.host.links.needed;
        let built_with = native.built_with.as_deref();
        let linked =
            needed.iter().find_map(|name| name.strip_prefix("libpython3.")?.split_once(".so"));
        let stable = |abi: &str| {
            let is_free_threaded = abi == FREE_THREADED_STABLE_ABI;
            let is_newer = is_free_threaded || name_of(&native.path).contains(".abi3-");
            let since = is_newer.then_some(NEWER_SUFFIXES_SINCE);
            Self::Stable { is_free_threaded, compiler: built_with.and_then(minor_of), since }
        };
        Some(match (needed_abi(&native.path, &native.host, built_with), linked, built_with) {
            (Some(abi), _, _) if !is_stable(&abi) => Self::Named(abi),
            (_, Some((minor, _)), _) => Self::Named(format!("cp3{minor}")),
            (Some(abi), None, _) => stable(&abi),
            _ if !native.host.uses_python() => return None,
            (None, None, Some(abi)) if is_stable(abi) => stable(abi),
            (None, None, Some(abi)) => Self::BuiltWith(abi.to_owned()),
            (None, None, None) => Self::Unknown,
        })
    }

    /// Whether the file may load in every interpreter that takes `python` with `abi`.
    fn allows(&self, python: &str, abi: &str, is_module: bool) -> bool {
        let interpreter = if abi == "none" { python } else { abi };
        match self {
            Self::Named(own) => own == interpreter,
            Self::BuiltWith(own) if abi == FREE_THREADED_STABLE_ABI => {
                minor_of(own) >= Some(NEWER_SUFFIXES_SINCE)
            }
            Self::BuiltWith(own) => own == interpreter || abi == STABLE_ABI,
            Self::Stable { is_free_threaded, since, .. } => {
                (is_stable(abi) || interpreter.starts_with("cp3"))
                    && (*is_free_threaded || !interpreter.ends_with('t'))
                    && minor_of(python) >= *since
            }
            Self::Unknown => {
                !(is_module && interpreter.starts_with("py") && !interpreter.starts_with("pypy"))
            }
        }
    }

    fn one_abi(&self) -> Option<&str> {
        match self {
            Self::Named(abi) | Self::BuiltWith(abi) => Some(abi),
            Self::Stable { .. } | Self::Unknown => None,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Named(abi) | Self::BuiltWith(abi) => abi.clone(),
            Self::Stable { since: Some(minor), .. } => format!("the stable ABI from 3.{minor} on"),
            Self::Stable { .. } => "the stable ABI with the GIL".into(),
            Self::Unknown => "CPython's ABI".into(),
        }
    }
}

/// The ABI in a library's name. If that is a stable one which the library does not keep to, it is
/// the ABI that the library was `built_with`.
pub fn needed_abi(path: &str, host: &HostCode, built_with: Option<&str>) -> Option<String> {
    let named = abi_in_name(path)?;
    let own = built_with.filter(|own| !is_stable(own));
    let is_false = is_stable(&named) && obstacle(host, &named, own).is_some();
    Some(own.filter(|_| is_false).map_or(named, str::to_owned))
}

/// The ABI in a name such as `_C.cpython-311-x86_64-linux-gnu.so` or `_C.abi3.so`.
pub fn abi_in_name(path: &str) -> Option<String> {
    let (_, tag) = path.strip_suffix(".so")?.rsplit_once('.')?;
    match tag.strip_prefix("cpython-") {
        Some(rest) => rest.split('-').next().map(|version| format!("cp{version}")),
        None => tag.split('-').next().filter(|abi| is_stable(abi)).map(str::to_owned),
    }
}

pub fn is_stable(abi: &str) -> bool {
    matches!(abi, STABLE_ABI | FREE_THREADED_STABLE_ABI)
}

/// The first minor version of Python 3 that a `Requires-Python` admits, if it excludes any.
pub fn oldest_python(requirement: &str) -> Option<u32> {
    let specifiers = version_range(requirement)?;
    let admits = |minor: u32, patch| specifiers.contains(&Version::new([3, minor.into(), patch]));
    (0..100).find(|&minor| admits(minor, 0) || admits(minor, 99)).filter(|&minor| minor >= 2)
}

/// What in its symbols and needed libraries contradicts a stable `abi` from `python` on.
fn stable_abi_fault(native: &Native, python: &str, abi: &str) -> Option<String> {
    // The ABI in the name of a file for one version says more.
    let is_named = abi_in_name(&native.path).is_some_and(|named| !is_stable(&named));
    if !is_stable(abi) || is_named {
        return None;
    }
    obstacle(&native.host, abi, native.built_with.as_deref()).or_else(|| {
        let (minor, symbol) = native.host.python.newest?;
        (minor_of(python)? < minor).then(|| {
            format!("uses {symbol}, which the stable ABI has only from Python 3.{minor} on")
        })
    })
}

pub fn minor_of(tag: &str) -> Option<u32> {
    tag.strip_prefix("cp3")?.trim_end_matches(char::is_alphabetic).parse().ok()
}

/// The files that need a Python ABI, grouped so that one of each group must load.
pub struct Python<'a>(BTreeMap<&'a str, Vec<(&'a Native, NeededAbi)>>);

impl<'a> Python<'a> {
    pub fn new(natives: &'a [Native]) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for native in natives.iter().filter(|native| native.host.is_library) {
            if let Some(needed) = NeededAbi::of(native) {
                groups.entry(native.role.as_str()).or_default().push((native, needed));
            }
        }
        Self(groups)
    }

    pub fn check(&self, tag: &Tag, findings: &mut Findings) {
        let pairs =
            tag.pythons.iter().flat_map(|python| tag.abis.iter().map(move |abi| (python, abi)));
        for (python, abi) in pairs {
            let allows = |(native, needed): &(&Native, NeededAbi)| {
                needed.allows(python, abi, !native.host.python_modules.is_empty())
                    && stable_abi_fault(native, python, abi).is_none()
            };
            if let Some(group) = self.0.values().find(|group| !group.iter().any(allows)) {
                let (native, needed) = &group[0];
                let fault = stable_abi_fault(native, python, abi)
                    .unwrap_or_else(|| format!("is built for {}", needed.describe()));
                let path = &native.path;
                return findings
                    .faults
                    .push(format!("`{path}` {fault}, and the tag says `{python}-{abi}`"));
            }
        }
    }

    pub fn derive(
        &self,
        base: Option<&Tag>,
        oldest: Option<u32>,
    ) -> Result<(Vec<String>, Vec<String>), Problem> {
        let is_stable = |base: &&Tag| base.abis.iter().all(|abi| is_stable(abi));
        let is_specific = |base: &&Tag| !is_stable(base) && !base.pythons[0].starts_with("py");
        if let Some(base) = base.filter(|base| self.0.is_empty() || is_specific(base)) {
            return Ok((base.pythons.clone(), base.abis.clone()));
        }
        if self.0.is_empty() {
            return Ok((vec!["py3".into()], vec!["none".into()]));
        }
        if let Some(abis) = self.common_abis()? {
            let pythons: BTreeSet<_> =
                abis.iter().map(|abi| abi.trim_end_matches(char::is_alphabetic)).collect();
            return Ok((
                pythons.into_iter().map(Into::into).collect(),
                abis.into_iter().map(Into::into).collect(),
            ));
        }
        let compilers = self.0.values().flatten().filter_map(|(native, needed)| match needed {
            NeededAbi::Stable { compiler, since, .. } => {
                let newest = native.host.python.newest.map(|(minor, _)| minor);
                // The oldest symbols do not show which headers it was compiled with.
                (*compiler.max(since)).max(newest.filter(|&minor| minor > FIRST_STABLE))
            }
            _ => None,
        });
        let of_base = base.filter(is_stable).and_then(|base| minor_of(&base.pythons[0]));
        let minor = compilers.chain(of_base).chain(oldest).max().ok_or_else(|| {
            Problem::failed("cannot tell which Python first loads the wheel's stable-ABI modules")
                .hint("set `requires-python` in pyproject.toml, or the wheel's `tag`")
        })?;
        let is_free_threaded = |(_, needed): &(_, NeededAbi)| {
            matches!(needed, NeededAbi::Stable { is_free_threaded: true, .. })
        };
        let mut abis = vec![STABLE_ABI.to_owned()];
        if self.0.values().all(|group| group.iter().any(is_free_threaded)) {
            abis.push(FREE_THREADED_STABLE_ABI.into());
        }
        if let Some(base) = base.filter(is_stable) {
            abis.retain(|abi| base.abis.contains(abi));
            if abis.is_empty() {
                // Checking this names the file that contradicts it.
                abis.clone_from(&base.abis);
            }
        }
        Ok((vec![format!("cp3{minor}")], abis))
    }

    /// The ABIs for which every group has a file, unless all keep to the stable ABI.
    fn common_abis(&self) -> Result<Option<BTreeSet<&str>>, Problem> {
        let mut common: Option<(BTreeSet<&str>, &Native)> = None;
        for group in self.0.values() {
            if let Some((native, _)) =
                group.iter().find(|(_, needed)| matches!(needed, NeededAbi::Unknown))
            {
                let message = format!("cannot tell which Python `{}` was built for", native.path);
                let hint = "end its name in `.abi3.so` or its EXT_SUFFIX, or set the `tag`";
                return Err(Problem::failed(message).hint(hint));
            }
            let abis: BTreeSet<_> =
                group.iter().filter_map(|(_, needed)| needed.one_abi()).collect();
            let native = group[0].0;
            common = match common {
                _ if abis.is_empty() => continue,
                None => Some((abis, native)),
                Some((so_far, first)) if so_far.is_disjoint(&abis) => {
                    let (one, other) =
                        (Vec::from_iter(so_far).join(", "), Vec::from_iter(abis).join(", "));
                    return Err(Problem::failed(format!(
                        "no Python loads both `{}` ({one}) and `{}` ({other})",
                        first.path, native.path
                    ))
                    .hint("build them with one Python, or make a wheel for each"));
                }
                Some((so_far, first)) => Some((&so_far & &abis, first)),
            };
        }
        Ok(common.map(|(abis, _)| abis))
    }
}
