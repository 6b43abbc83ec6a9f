//! The spellings of paths.

use std::path::{Component, Path, PathBuf};

/// The shortest spelling of `path`, found without looking at the disk. An empty one is `.`.
pub fn clean_path(path: &str) -> String {
    let rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (!rooted && parts.last().is_none_or(|last| *last == "..")) {
            parts.push(part);
        } else {
            parts.pop();
        }
    }
    match (rooted, parts.join("/")) {
        (true, joined) => format!("/{joined}"),
        (false, joined) if joined.is_empty() => ".".into(),
        (false, joined) => joined,
    }
}

/// All before the last slash, which is empty at the top.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The folders that hold the relative `path`, from the top down, without the top itself.
pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// All after the last slash.
pub fn name_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The run path entry that leads from one folder of a tree to another.
pub fn origin_relative(from: &str, to: &str) -> String {
    let [from, to] = [from, to].map(|folder| folder.split_terminator('/').collect::<Vec<_>>());
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let up = vec![".."; from.len() - shared];
    [&["$ORIGIN"][..], &up, &to[shared..]].concat().join("/")
}

/// Where the absolute `path` leads once links are followed, also those that dangle. It need not
/// exist.
pub fn real_path(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    follow(&mut real, path, &mut 255);
    real
}

fn follow(real: &mut PathBuf, path: &Path, links_left: &mut u8) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            _ => {
                real.push(component);
                if *links_left > 0
                    && let Ok(link) = real.read_link()
                {
                    *links_left -= 1;
                    real.pop();
                    follow(real, &link, links_left);
                }
            }
        }
    }
}
