//! Whether a variant's files hold code for the GPUs that it is declared for.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::code::{Code, CodeObject, Packaging};
use super::gfx::GfxTarget;
use super::target::{Target, Vendor};

/// The GPU code of some files, each with its path.
type Files<'a> = [(&'a str, &'a [Code])];

/// Says how `files` fall short of `wanted`, if they do.
pub fn shortfall(wanted: &[Target], files: &Files) -> Option<String> {
    [Vendor::Amd, Vendor::Nvidia].into_iter().find_map(|vendor| {
        let wanted = Vec::from_iter(wanted.iter().filter(|target| target.vendor() == vendor));
        let all = || files.iter().flat_map(|(_, codes)| *codes);
        if wanted.is_empty() {
            None
        } else if all().next().is_none() {
            Some(format!("wanted {}, found no GPU code in any file", list(wanted)))
        } else if all().all(|code| code.vendor() != vendor) {
            Some(mismatch(wanted, all().flat_map(Code::targets)))
        } else if vendor == Vendor::Amd {
            gfx_shortfall(&Vec::from_iter(wanted.into_iter().filter_map(Target::gfx)), files)
        } else {
            sm_shortfall(&wanted, files)
        }
    })
}

/// Each bundle is loaded on its own, so each must serve every target. A lone code object can serve
/// only one, so those must serve all between them, and none may be for another GPU.
fn gfx_shortfall(wanted: &[&GfxTarget], files: &Files) -> Option<String> {
    let unserved = |found: &[&GfxTarget]| {
        let missing: Vec<_> = wanted.iter().filter(|target| !target.is_served_by(found)).collect();
        (!missing.is_empty()).then(|| mismatch(missing, found))
    };
    let (mut lone_paths, mut lone_targets) = (Vec::new(), Vec::new());
    for (path, codes) in files {
        let codes = Vec::from_iter(codes.iter().filter(|code| code.vendor() == Vendor::Amd));
        for (number, code) in (1..).zip(&codes) {
            let found: Vec<_> = code.targets().filter_map(Target::gfx).collect();
            let is_useful = || wanted.iter().any(|one| found.iter().any(|code| one.can_run(code)));
            if code.packaging == Packaging::Lone && is_useful() {
                lone_paths.push(*path);
                lone_targets.extend(found);
            } else if let Some(shortfall) = unserved(&found) {
                return Some(match codes.len() {
                    1 => format!("`{path}`: {shortfall}"),
                    count => format!("`{path}`, offload bundle {number} of {count}: {shortfall}"),
                });
            }
        }
    }
    let others = if lone_paths.len() > 1 { " and the other code objects" } else { "" };
    Some(format!("`{}`{others}: {}", lone_paths.first()?, unserved(&lone_targets)?))
}

/// Projects compile some files for some targets only, so each target need only be somewhere. Code
/// that merely runs there does not do: that is what a build which ignores its targets makes.
fn sm_shortfall(wanted: &[&Target], files: &Files) -> Option<String> {
    let objects = || {
        let all = files.iter().flat_map(|(_, codes)| *codes).flat_map(|code| &code.objects);
        all.filter(|object| object.target.vendor() == Vendor::Nvidia)
    };
    // When nvcc links, it adds an empty cubin for a target of its own.
    let has_functions = objects().any(|object| !object.is_empty);
    let counts = |object: &&CodeObject| !(has_functions && object.is_empty);
    let found: BTreeSet<_> = objects().filter(counts).map(|object| &object.target).collect();
    let missing = Vec::from_iter(wanted.iter().filter(|target| !found.contains(**target)));
    (!missing.is_empty()).then(|| mismatch(missing, found))
}

/// Says which NVIDIA targets among `targets` only a part of the file's code is built for.
pub fn partial_targets<'a>(
    targets: impl IntoIterator<Item = &'a Target>,
    path: &str,
    codes: &[Code],
) -> Option<String> {
    fn functions(code: &Code) -> impl Iterator<Item = &CodeObject> {
        code.objects.iter().filter(|object| !object.is_empty)
    }
    let fatbins = codes.iter().filter(|code| code.packaging == Packaging::Fatbin);
    let fatbins = Vec::from_iter(fatbins.filter(|code| functions(code).next().is_some()));
    let targets = targets.into_iter().filter(|target| target.vendor() == Vendor::Nvidia);
    let partial = BTreeSet::from_iter(targets).into_iter().filter_map(|target| {
        let has_target = |code: &&&Code| functions(code).any(|object| object.target == *target);
        match fatbins.iter().filter(has_target).count() {
            count if count == fatbins.len() => None,
            0 => Some(format!("{target} in none")),
            count => Some(format!("{target} in {count}")),
        }
    });
    let partial = Vec::from_iter(partial).join(", ");
    let total = match fatbins.len() {
        1 => "1 fatbin".to_owned(),
        count => format!("{count} fatbins"),
    };
    (!partial.is_empty()).then(|| format!("`{path}` has {total} with kernels: {partial}"))
}

fn mismatch(
    wanted: impl IntoIterator<Item: Ord + Display>,
    found: impl IntoIterator<Item: Ord + Display>,
) -> String {
    format!("wanted {}, found {}", list(wanted), list(found))
}

fn list(targets: impl IntoIterator<Item: Ord + Display>) -> String {
    let names = Vec::from_iter(BTreeSet::from_iter(targets).iter().map(ToString::to_string));
    if names.is_empty() { "no code object".into() } else { names.join(", ") }
}
