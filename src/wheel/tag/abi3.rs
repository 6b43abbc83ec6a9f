//! What keeps a library from CPython's stable ABIs, `abi3` and `abi3t`.

use super::Native;
use super::python::{
    FREE_THREADED_STABLE_ABI, NEWER_SUFFIXES_SINCE, abi_in_name, is_stable, minor_of,
};
use crate::elf::HostCode;

const SYMBOLS_SHOWN: usize = 5;

/// Why a library does not keep to the stable `abi`, as the rest of a sentence that it begins.
pub fn obstacle(host: &HostCode, abi: &str, built_with: Option<&str>) -> Option<String> {
    // `libpython3.so` is the stable ABI's own. torch's bindings pass objects of one version.
    let is_for_one_version = |name: &&String| {
        (name.starts_with("libpython3.") && !name.starts_with("libpython3.so"))
            || name.starts_with("libtorch_python.")
    };
    if let Some(library) = host.links.needed.iter().find(is_for_one_version) {
        return Some(format!("needs {library}, which is for one version of Python"));
    }
    let unstable = &host.python.unstable;
    if !unstable.is_empty() {
        let mut shown = unstable[..unstable.len().min(SYMBOLS_SHOWN)].join(", ");
        if unstable.len() > SYMBOLS_SHOWN {
            shown += &format!(" and {} more", unstable.len() - SYMBOLS_SHOWN);
        }
        return Some(format!("uses {shown}, which Python's stable ABI lacks"));
    }
    if abi == FREE_THREADED_STABLE_ABI {
        return host
            .python
            .not_in_abi3t
            .map(|symbol| format!("uses {symbol}, which needs the GIL"));
    }
    // Before `abi3t`, free-threaded headers gave objects a layout of their own.
    let has_own_layout = |own: &&str| {
        own.ends_with('t') && minor_of(own).is_some_and(|it| it < NEWER_SUFFIXES_SINCE)
    };
    built_with
        .filter(has_own_layout)
        .map(|own| format!("was compiled with the free-threaded {own}"))
}

/// The stable ABI that the name of `native` claims, and why that is false.
pub fn false_claim(native: &Native) -> Option<(String, String)> {
    let abi = abi_in_name(&native.path).filter(|abi| is_stable(abi))?;
    let reason = obstacle(&native.host, &abi, native.built_with.as_deref())?;
    Some((abi, reason))
}
