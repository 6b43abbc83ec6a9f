//! Lists the chosen files of a folder in parallel.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};
use rayon::prelude::{IntoParallelIterator, ParallelIterator};
use sha2::{Digest as _, Sha256};

use super::known::{KnownFiles, ListedFile};
use super::patterns::{Pattern, Patterns, Verdict};
use super::stamp::Stamp;
use super::tree::{Node, Tree};
use crate::atomic::DRAFT_PREFIX;
use crate::digest::Digest;
use crate::error::Problem;
use crate::paths::folders_above;

const DEEPEST: usize = 256;

/// Which files of a folder are wanted.
#[derive(Default)]
pub struct Selection {
    /// All of them, if there are no patterns.
    pub include: Patterns,
    pub ignore: Patterns,
    /// Relative paths that are left out, with all below them, whatever the patterns say.
    pub omit: Vec<String>,
}

/// What a folder holds, before any file is read.
pub struct Listing {
    root: PathBuf,
    taken: SystemTime,
    /// In the order of their folders, and then of their names.
    entries: Vec<(String, Entry)>,
    entered: Vec<String>,
    /// The including patterns that matched nothing.
    pub unmatched: Vec<Pattern>,
}

enum Entry {
    File { stamp: Stamp, executable: bool },
    Link(String),
    Folder,
}

impl Listing {
    pub fn of(root: &Path, selection: &Selection) -> Result<Self> {
        let taken = SystemTime::now();
        let patterns = selection.include.list();
        let walk = Walk {
            root,
            selection,
            used: patterns.iter().map(|_| false.into()).collect(),
            entered: Mutex::default(),
        };
        let entries = walk.folder("", &Verdicts::default(), 0)?;
        let unused =
            patterns.iter().zip(&walk.used).filter(|(_, used)| !used.load(Ordering::Relaxed));
        let unmatched =
            unused.map(|(pattern, _)| pattern.clone()).filter(|it| !it.exception).collect();
        let entered = walk.entered.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { root: root.to_owned(), taken, entries, entered, unmatched })
    }

    /// The folders that were looked into. The top is the empty one.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.entered.iter().map(|prefix| prefix.trim_end_matches('/'))
    }

    /// The files and links at any depth below `folder`.
    pub fn files_below(&self, folder: &str) -> impl Iterator<Item = &str> + use<'_> {
        let below = self.entries[self.range_below(folder)].iter();
        below.filter(|(_, entry)| !matches!(entry, Entry::Folder)).map(|(path, _)| path.as_str())
    }

    /// Nothing, if `path` is not listed.
    pub fn is_folder(&self, path: &str) -> Option<bool> {
        Some(matches!(self.entries[self.position(path)?].1, Entry::Folder))
    }

    fn position(&self, path: &str) -> Option<usize> {
        self.entries
            .binary_search_by_key(&(prefix_of(path), path), |(it, _)| (prefix_of(it), it))
            .ok()
    }

    fn range_below(&self, folder: &str) -> Range<usize> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let start = self.entries.partition_point(|(path, _)| prefix_of(path) < &*prefix);
        start..start + self.entries[start..].partition_point(|(path, _)| path.starts_with(&prefix))
    }

    /// Takes out the files among `paths`. A folder goes too if it is among or above them, and
    /// nothing else is left in it.
    pub fn remove(&mut self, paths: &HashSet<String>, selection: &Selection) -> Result<()> {
        let all = paths.iter().flat_map(|path| folders_above(path).chain([path.as_str()]));
        let mut going = BTreeSet::new();
        // What a folder holds comes after it.
        for path in BTreeSet::from_iter(all).into_iter().rev() {
            let Some(position) = self.position(path) else { continue };
            let goes = match self.entries[position].1 {
                Entry::Folder => self.range_below(path).all(|inside| going.contains(&inside)),
                Entry::File { .. } | Entry::Link(_) => paths.contains(path),
            };
            going.extend(goes.then_some(position));
        }
        if !going.is_empty() {
            let (mut going, mut positions) = (going.into_iter().peekable(), 0..);
            self.entries
                .retain(|_| going.next_if_eq(&positions.next().unwrap_or_default()).is_none());
            for pattern in selection.include.list().iter().filter(|it| !it.exception) {
                let alone = Patterns::verbatim([&pattern.text])?;
                if !self.entries.iter().any(|(path, _)| alone.matches(path)) {
                    self.unmatched.push(pattern.clone());
                }
            }
        }
        Ok(())
    }

    /// Equal for two listings only if their trees are. There is none while a file is fresh enough
    /// to change unseen.
    pub fn signature(&self) -> Option<Digest> {
        let mut hasher = Sha256::new();
        for (path, entry) in &self.entries {
            hasher.update(path);
            match entry {
                Entry::File { stamp, .. } if !stamp.is_settled(self.taken) => return None,
                Entry::File { stamp, .. } => {
                    hasher.update("\0f");
                    hasher.update(stamp.bytes().as_flattened());
                }
                Entry::Link(target) => hasher.update(format!("\0l{target}\0")),
                Entry::Folder => hasher.update("\0d"),
            }
        }
        Some(Digest(hasher.finalize().into()))
    }

    /// Reads the files that `known` does not cover, and brings it up to date.
    pub fn hash(&self, known: &mut KnownFiles) -> Result<Tree> {
        let (mut tree, mut files) = (Tree::default(), Vec::new());
        for (path, entry) in &self.entries {
            let name = path.clone();
            match *entry {
                Entry::Folder => tree.insert(name, Node::Folder)?,
                Entry::Link(ref target) => tree.insert(name, Node::Link(target.clone()))?,
                Entry::File { stamp, executable } => {
                    files.push(ListedFile {
                        name,
                        location: self.root.join(path),
                        stamp,
                        executable,
                    });
                }
            }
        }
        for (node, file) in known.hash(&files, self.taken)?.into_iter().zip(files) {
            tree.insert(file.name, Node::File(node))?;
        }
        Ok(tree)
    }
}

/// The folder of `path`, with its `/`.
fn prefix_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}

struct Walk<'a> {
    root: &'a Path,
    selection: &'a Selection,
    used: Vec<AtomicBool>,
    entered: Mutex<Vec<String>>,
}

#[derive(Default)]
struct Verdicts {
    include: Verdict,
    ignore: Verdict,
}

impl Walk<'_> {
    /// The entries below the folder whose path, with its `/`, is `prefix`, in a fixed order.
    fn folder(&self, prefix: &str, above: &Verdicts, depth: usize) -> Result<Vec<(String, Entry)>> {
        let location = self.root.join(prefix);
        let cannot_read = |path: &str| format!("cannot read `{}`", self.root.join(path).display());
        if depth > DEEPEST {
            let message = format!("`{}` is over {DEEPEST} folders deep", location.display());
            return Err(Problem::failed(message).into());
        }
        self.entered.lock().unwrap_or_else(PoisonError::into_inner).push(prefix.into());
        let Selection { include, ignore, omit } = self.selection;
        let (mut entries, mut folders) = (Vec::new(), Vec::new());
        for child in std::fs::read_dir(&location).with_context(|| cannot_read(prefix))? {
            let child = child.with_context(|| cannot_read(prefix))?;
            let name = child.file_name();
            let path = [prefix, &name.to_string_lossy()].concat();
            let is_draft = name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes());
            if is_draft || omit.contains(&path) || (name == ".git" && !self.names_git()) {
                continue;
            }
            let verdicts = Verdicts {
                include: include.judge(&above.include, &path),
                ignore: ignore.judge(&above.ignore, &path),
            };
            let (included, ignored) =
                (include.is_empty() || verdicts.include.matched(), verdicts.ignore.matched());
            let is_folder = child.file_type().with_context(|| cannot_read(&path))?.is_dir();
            if included && !ignored {
                let entry = self.entry(&child, &path).with_context(|| cannot_read(&path))?;
                entries.extend(entry.map(|entry| (path.clone(), entry)));
                verdicts
                    .include
                    .hits()
                    .iter()
                    .for_each(|&hit| self.used[hit].store(true, Ordering::Relaxed));
            }
            let is_barren = || {
                (ignored && ignore.settles(&verdicts.ignore, &path))
                    || (!included && include.settles(&verdicts.include, &path))
            };
            if is_folder && !is_barren() {
                folders.push((path + "/", verdicts));
            }
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        folders.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let below = folders
            .into_par_iter()
            .map(|(path, verdicts)| self.folder(&path, &verdicts, depth + 1));
        entries.extend(below.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        self.drop_folders_of_outputs(&mut entries, prefix);
        Ok(entries)
    }

    /// A folder that holds only omitted paths came into being with them, and is no input either.
    fn drop_folders_of_outputs(&self, entries: &mut Vec<(String, Entry)>, prefix: &str) {
        let omitted_below = self.selection.omit.iter().filter_map(|path| path.strip_prefix(prefix));
        for (name, _) in omitted_below.filter_map(|rest| rest.split_once('/')) {
            let (folder, inside) = (format!("{prefix}{name}"), format!("{prefix}{name}/"));
            if !entries.iter().any(|(path, _)| path.starts_with(&inside)) {
                entries.retain(|(path, entry)| *path != folder || !matches!(entry, Entry::Folder));
            }
        }
    }

    /// Sockets, pipes and devices have no content to copy, and are left out.
    fn entry(&self, child: &std::fs::DirEntry, path: &str) -> Result<Option<Entry>> {
        let not_text =
            || Problem::failed("its name is not UTF-8").hint("rename it, or leave it out");
        child.file_name().to_str().ok_or_else(not_text)?;
        let kind = child.file_type()?;
        Ok(if kind.is_dir() {
            Some(Entry::Folder)
        } else if kind.is_symlink() {
            let target = std::fs::read_link(self.root.join(path))?;
            Some(Entry::Link(target.to_str().ok_or_else(not_text)?.to_owned()))
        } else if kind.is_file() {
            let metadata = child.metadata()?;
            let executable = metadata.permissions().mode() & 0o100 != 0;
            Some(Entry::File { stamp: Stamp::of(&metadata), executable })
        } else {
            None
        })
    }

    fn names_git(&self) -> bool {
        let mut patterns = self.selection.include.list().iter();
        patterns
            .any(|pattern| !pattern.exception && pattern.text.split('/').any(|part| part == ".git"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(files: &[&str], include: &[&str], ignore: &[&str], omit: &[&str]) -> (String, usize) {
        let root = tempfile::tempdir().unwrap();
        files.iter().for_each(|file| crate::atomic::write(&root.path().join(file), file).unwrap());
        let selection = Selection {
            include: Patterns::from_list(include).unwrap(),
            ignore: Patterns::from_list(ignore).unwrap(),
            omit: omit.iter().map(|&path| path.into()).collect(),
        };
        let listing = Listing::of(root.path(), &selection).unwrap();
        assert_eq!(listing.signature(), None, "fresh files are not to be trusted");
        let tree = listing.hash(&mut KnownFiles::default()).unwrap();
        (tree.iter().map(|(path, _)| path).collect::<Vec<_>>().join(" "), listing.unmatched.len())
    }

    #[test]
    fn patterns_choose_and_the_ignore_file_vetoes() {
        let files = ["src/a.c", "src/a.o", "src/deep/b.c", "doc/x.md"];
        assert_eq!(
            listed(&files, &["src", "!src/deep"], &["**/*.o"], &[]),
            ("src src/a.c".into(), 0)
        );
        assert_eq!(
            listed(&files, &["**/*.c", "*/*.o"], &["**/*.o"], &[]),
            ("src/a.c src/deep/b.c".into(), 1)
        );
    }

    #[test]
    fn a_folder_goes_with_the_last_of_its_files() {
        let root = tempfile::tempdir().unwrap();
        for file in ["a/b/out", "a/mine", "a-x/out", "a.c", "b/c/out", "z"] {
            crate::atomic::write(&root.path().join(file), file).unwrap();
        }
        let selection = Selection::default();
        let mut listing = Listing::of(root.path(), &selection).unwrap();
        assert_eq!(Vec::from_iter(listing.files_below("a")), ["a/mine", "a/b/out"]);
        let outputs = ["a/b/out", "a-x/out", "b/c/out", "z/absent"].map(String::from);
        listing.remove(&outputs.into(), &selection).unwrap();
        let left = Vec::from_iter(listing.entries.iter().map(|(path, _)| path));
        assert_eq!(left, ["a", "a.c", "z", "a/mine"]);
    }

    #[test]
    fn git_is_left_out_unless_it_is_named() {
        assert_eq!(listed(&[".git/HEAD", "a"], &[], &[], &[]).0, "a");
        assert_eq!(listed(&[".git/HEAD", "a"], &["*", ".git"], &[], &[]).0, ".git .git/HEAD a");
    }

    #[test]
    fn an_output_leaves_no_trace_of_its_folders() {
        assert_eq!(listed(&["out/x/job/f", "a"], &[], &[], &["out/x/job"]).0, "a");
        assert_eq!(listed(&["out/job/f", "out/mine"], &[], &[], &["out/job"]).0, "out out/mine");
    }
}
