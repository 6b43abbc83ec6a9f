//! Whether a variant's files hold code for the GPUs that it is declared for.

use std::collections::BTreeSet;

use super::code::{Code, Packaging};
use super::gfx::GfxTarget;
use super::target::Target;

/// Says how `files`, by path, fall short of `wanted`, if they do.
pub fn shortfall(wanted: &[Target], files: &[(&str, &[Code])]) -> Option<String> {
    let gfx: Vec<_> = wanted.iter().filter_map(Target::gfx).cloned().collect();
    gfx_shortfall(&gfx, files)
}

/// Each bundle is loaded on its own, so each must serve every target. A lone code object can serve
/// only one, so those must serve all between them, and none may be for another GPU.
fn gfx_shortfall(wanted: &[GfxTarget], files: &[(&str, &[Code])]) -> Option<String> {
    if wanted.is_empty() {
        return None;
    }
    if files.iter().all(|(_, codes)| codes.is_empty()) {
        return Some(format!("wanted {}, found no GPU code in any file", list(wanted)));
    }
    let unserved = |found: &[&GfxTarget]| {
        let missing: Vec<_> = wanted.iter().filter(|target| !target.is_served_by(found)).collect();
        (!missing.is_empty())
            .then(|| format!("wanted {}, found {}", list(missing), list(found.iter().copied())))
    };
    let (mut lone_paths, mut lone_targets) = (Vec::new(), Vec::new());
    for (path, codes) in files {
        for (number, code) in (1..).zip(*codes) {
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

fn list<'a>(targets: impl IntoIterator<Item = &'a GfxTarget>) -> String {
    let names: BTreeSet<_> = targets.into_iter().map(ToString::to_string).collect();
    if names.is_empty() { "no code object".into() } else { Vec::from_iter(names).join(", ") }
}
