//! Finds the files of a project that go to `.dist-info/licenses`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use globset::Glob;

use super::ProjectFolder;
use super::pyproject::Pyproject;
use crate::wheel::contents::join;

const USUAL: [&str; 4] = ["LICEN[CS]E*", "COPYING*", "NOTICE*", "AUTHORS*"];

/// Their paths within the project.
pub fn find(pyproject: &Pyproject, folder: &ProjectFolder) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    let Some(patterns) = &pyproject.project.license_files else {
        for pattern in USUAL {
            found.extend(expand(folder, pattern)?.into_iter().filter(|path| !path.ends_with('~')));
        }
        return Ok(found);
    };
    for pattern in patterns {
        let text = pattern.get_ref();
        let matches = expand(folder, text)
            .map_err(|cause| pyproject.invalid(pattern, format!("{cause:#}")))?;
        if matches.is_empty() {
            bail!(pyproject.invalid(pattern, format!("no licence file matches `{text}`")));
        }
        found.extend(matches);
    }
    Ok(found)
}

/// The files that match `pattern`. Only folders that it can reach are listed.
fn expand(folder: &ProjectFolder, pattern: &str) -> Result<Vec<String>> {
    let parts: Vec<_> = pattern.split('/').filter(|part| *part != ".").collect();
    ensure!(
        !parts.iter().any(|part| matches!(*part, "" | "..")),
        "`{pattern}` is not a path within the project"
    );
    let mut found = Vec::new();
    let mut pending = vec![(String::new(), &parts[..])];
    while let Some((prefix, parts)) = pending.pop() {
        let Some((&part, rest)) = parts.split_first() else { continue };
        let matcher = Glob::new(part)?.compile_matcher();
        if part == "**" {
            pending.push((prefix.clone(), if rest.is_empty() { &["*"] } else { rest }));
        }
        for child in fs_err::read_dir(folder.path.join(&prefix))? {
            let child = child?;
            let name = child.file_name().to_string_lossy().into_owned();
            let path = join(&prefix, &name);
            if part == "**" {
                let is_searched = child.file_type()?.is_dir() && !name.starts_with('.');
                pending.extend(is_searched.then_some((path, parts)));
            } else if matcher.is_match(&name) && child.path().is_dir() {
                pending.push((path, rest));
            } else if matcher.is_match(&name) && rest.is_empty() {
                found.push(path);
            }
        }
    }
    Ok(found)
}
