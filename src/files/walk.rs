//! The part of a folder that BuildKit asks for, in the order in which it must arrive.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, hash_map};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::clean_path;
use super::folder::{Content, Entry, Folder};
use super::patterns::{Patterns, Verdict};
use crate::digest::{Digest, Hashing};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Filter {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Paths to include together with whatever the links along them lead to.
    pub follow: Vec<String>,
    /// Paths that are left out, with all below them, whatever the patterns say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omit: Vec<PathBuf>,
}

impl Filter {
    /// Tells whether the walk would take a path or something in it, if that were there.
    pub fn reach(&self) -> impl Fn(&str) -> bool {
        let wanted = self.include.iter().chain(&self.follow);
        let wanted = Vec::from_iter(wanted.map(|path| clean_path(&format!("./{path}"))));
        let globs =
            Vec::from_iter(wanted.iter().filter(|it| it.contains(['*', '?', '['])).cloned());
        let globs = LazyCell::new(|| Patterns::verbatim(globs).unwrap_or_default());
        let excluded = LazyCell::new(|| Patterns::verbatim(&self.exclude).unwrap_or_default());
        move |path| {
            let overlaps = |wanted: &String| {
                wanted == "."
                    || Path::new(wanted).starts_with(path)
                    || Path::new(path).starts_with(wanted)
            };
            (wanted.is_empty() || wanted.iter().any(overlaps) || globs.matches(path))
                && !excluded.matches(path)
        }
    }
}

/// Stands for the entries of a walk without reading them: it changes when any file is touched.
pub struct WalkStamp {
    hashing: Hashing<io::Sink>,
    /// When a file last changed, in nanoseconds.
    pub(super) latest_change: i64,
}

impl Default for WalkStamp {
    fn default() -> Self {
        Self { hashing: Hashing::new(io::sink()), latest_change: 0 }
    }
}

impl WalkStamp {
    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        // A folder's times move whenever an ignored file in it comes or goes.
        let is_folder = entry.file_type() == FileType::Directory;
        let times = if is_folder { (0, 0) } else { (entry.modified, entry.changed) };
        self.latest_change = self.latest_change.max(times.1);
        let path = entry.path.as_os_str().as_bytes();
        let link = entry.link.as_ref().map(|link| link.as_os_str().as_bytes());
        let facts = (path, link, entry.mode, entry.size, entry.inode, times, &entry.attributes);
        Ok(serde_json::to_writer(&mut self.hashing, &facts)?)
    }

    pub fn finish(self) -> Digest {
        self.hashing.finish().1
    }
}

/// Visits what `filter` selects, depth first, with every folder before what it holds.
pub fn walk(
    folder: &Folder,
    filter: &Filter,
    visit: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let mut include = filter.include.clone();
    let followed = follow_links(folder, &filter.follow)?;
    if !followed.is_empty() && !followed.contains(".") {
        include.extend(without_nested(followed));
        include = without_nested(include);
    }
    let mut walk = Walk {
        folder,
        include: Patterns::verbatim(include)?,
        exclude: Patterns::verbatim(&filter.exclude)?,
        omit: &filter.omit,
        unannounced: Vec::new(),
        first_names: HashMap::new(),
        visit,
    };
    walk.descend(Path::new(""), &Verdict::default(), &Verdict::default())
}

struct Walk<'a, V> {
    folder: &'a Folder,
    include: Patterns,
    exclude: Patterns,
    omit: &'a [PathBuf],
    /// Folders above that are not selected themselves, and appear only if something in them is.
    unannounced: Vec<PathBuf>,
    first_names: HashMap<(u64, u64), PathBuf>,
    visit: V,
}

impl<V: FnMut(Entry) -> Result<()>> Walk<'_, V> {
    fn descend(&mut self, folder: &Path, included: &Verdict, excluded: &Verdict) -> Result<()> {
        let children = match self.folder.children(folder) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let is_wanted = self.unannounced.last().is_none_or(|last| last != folder);
                return if is_wanted { Err(error.into()) } else { Ok(()) };
            }
            children => children?,
        };
        for (name, is_folder) in children {
            let path = folder.join(name);
            if self.omit.contains(&path) {
                continue;
            }
            let text = path.to_string_lossy();
            let included = self.include.judge(included, &text);
            let excluded = self.exclude.judge(excluded, &text);
            let unwanted = !self.include.is_empty() && !included.matched_in_walk();
            let ignored = excluded.matched_in_walk();
            if !unwanted && !ignored {
                // Docker lists a file on which its two ways of matching disagree, but sends no bytes.
                let readable =
                    (self.include.is_empty() || included.matched()) && !excluded.matched();
                self.announce(&path, readable)?;
                if is_folder {
                    self.descend(&path, &included, &excluded)?;
                }
            } else if is_folder
                && (!unwanted || self.include.walk_enters(&text, false))
                && (!ignored || self.exclude.walk_enters(&text, true))
            {
                self.unannounced.push(path.clone());
                self.descend(&path, &included, &excluded)?;
                self.unannounced.pop();
            }
        }
        Ok(())
    }

    fn announce(&mut self, path: &Path, readable: bool) -> Result<()> {
        for above in std::mem::take(&mut self.unannounced) {
            self.folder.entry(&above)?.map_or(Ok(()), &mut self.visit)?;
        }
        let Some(mut entry) = self.folder.entry(path)? else { return Ok(()) };
        if entry.has_other_names {
            match self.first_names.entry(entry.inode) {
                hash_map::Entry::Occupied(first) => entry.link = Some(first.get().clone()),
                hash_map::Entry::Vacant(slot) => drop(slot.insert(path.into())),
            }
        }
        if !readable {
            entry.content = Content::Empty;
        }
        (self.visit)(entry)
    }
}

/// `paths` and all that their links lead to. No link leads out of the folder.
fn follow_links(folder: &Folder, paths: &[String]) -> Result<BTreeSet<String>> {
    let mut resolved = BTreeSet::new();
    let mut pending: Vec<String> = paths.iter().rev().cloned().collect();
    while let Some(path) = pending.pop() {
        let path = clean_path(&format!("./{path}"));
        for end in path.match_indices('/').map(|(end, _)| end).chain([path.len()]) {
            let (current, rest) = path.split_at(end);
            let targets = link_targets(folder, current)?;
            if !targets.is_empty() || rest.is_empty() {
                if resolved.insert(current.to_owned()) {
                    pending.extend(targets.iter().rev().map(|target| format!("{target}{rest}")));
                }
                break;
            }
        }
    }
    Ok(resolved)
}

/// Where the links that `path` names point, from the top. Its last part may be a glob.
fn link_targets(folder: &Folder, path: &str) -> Result<Vec<String>> {
    if matches!(path.split('/').next(), Some("." | "..")) {
        return Ok(Vec::new());
    }
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut names = vec![name.into()];
    if name.contains(['*', '?', '[']) {
        let glob = Patterns::verbatim([name])?;
        names = folder.children(Path::new(parent))?.into_iter().map(|(name, _)| name).collect();
        names.retain(|name| glob.matches(&name.to_string_lossy()));
    }
    let mut targets = Vec::new();
    for name in names {
        if let Some(link) = folder.entry(&Path::new(parent).join(name))?.and_then(|e| e.link) {
            targets.push(clean_path(&Path::new("/").join(parent).join(link).to_string_lossy()));
        }
    }
    Ok(targets)
}

/// Drops each path that lies below the one before it.
fn without_nested(paths: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut paths = Vec::from_iter(paths);
    paths.dedup_by(|path, kept| {
        path.strip_prefix(&**kept).is_some_and(|rest| rest.starts_with('/'))
    });
    paths
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn listing(root: &Path, exclude: &[&str], follow: &[&str]) -> Vec<String> {
        let list = |items: &[&str]| items.iter().map(|item| item.to_string()).collect();
        let filter = Filter { exclude: list(exclude), follow: list(follow), ..Filter::default() };
        let mut lines = Vec::new();
        walk(&Folder::Disk(root.into()), &filter, |entry| {
            let link = entry.link.map(|to| format!(" -> {}", to.display())).unwrap_or_default();
            lines.push(format!("{}{link}", entry.path.display()));
            Ok(())
        })
        .unwrap();
        lines
    }

    fn scratch(files: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        files.iter().for_each(|file| crate::atomic::write(&root.path().join(file), file).unwrap());
        root
    }

    #[test]
    fn an_exception_brings_back_the_folders_above_it() {
        let root = scratch(&["a/b/keep", "a/b/drop", "a/c/drop", "a-z"]);
        assert_eq!(listing(root.path(), &["a", "!**/keep"], &[]), ["a", "a/b", "a/b/keep", "a-z"]);
    }

    #[test]
    fn links_are_followed_within_the_folder_and_loops_end() {
        let root = scratch(&["real/file", "real/other", "etc/passwd"]);
        for (name, to) in [("alias", "real"), ("loop", "loop"), ("out", "../../etc/passwd")] {
            symlink(to, root.path().join(name)).unwrap();
        }
        assert_eq!(
            listing(root.path(), &[], &["alias/file", "lo*", "out"]).join(", "),
            "alias -> real, etc, etc/passwd, loop -> loop, out -> ../../etc/passwd, real, real/file"
        );
    }

    #[test]
    fn a_hard_link_names_only_a_file_that_was_sent() {
        let root = scratch(&["a"]);
        for name in ["b", "c"] {
            fs_err::hard_link(root.path().join("a"), root.path().join(name)).unwrap();
        }
        assert_eq!(listing(root.path(), &["a"], &[]), ["b", "c -> b"]);
    }
}
