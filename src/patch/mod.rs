//! Applies a unified diff to a [`Tree`], as `patch -p1` would to a folder.

mod hunks;
mod parse;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, ensure};

use self::parse::{Action, FileDiff};
use crate::error::{Place, Problem, SourceFile};
use crate::files::{FileNode, Node, Tree};
use crate::store::Store;
use crate::units;

/// A patch and the file that it changes are both held in memory.
const MAX_SIZE: u64 = 256 << 20;
const LINK_MODE: u32 = 0o120_000;

/// Changes `tree`, and returns warnings. After an error the tree is half patched.
pub fn apply(store: &Store, tree: &mut Tree, name: &str, patch: &FileNode) -> Result<Vec<Problem>> {
    let patch = read(store, name, patch)?;
    let mut patcher = Patcher { store, tree, originals: BTreeMap::new(), doubts: Vec::new() };
    let outcome = parse::parse(&patch)
        .map_err(Into::into)
        .and_then(|diffs| diffs.iter().try_for_each(|diff| patcher.apply(diff)));

    let text = String::from_utf8_lossy(&patch).into_owned();
    let file = Arc::new(SourceFile { name: name.to_owned(), text });
    match outcome.map_err(anyhow::Error::downcast::<PatchError>) {
        Ok(()) => Ok(patcher.doubts.into_iter().map(|doubt| doubt.within(&file)).collect()),
        Err(Ok(error)) => Err(parse::wrong_form(&patch).unwrap_or(error).within(&file).into()),
        Err(Err(other)) => Err(other),
    }
}

/// What is wrong at one line of a patch.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct PatchError {
    line: usize,
    message: String,
}

impl PatchError {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    fn within(self, file: &Arc<SourceFile>) -> Problem {
        let mut lines = file.text.split_inclusive('\n');
        let start: usize = lines.by_ref().take(self.line).map(str::len).sum();
        let end = start + lines.next().unwrap_or_default().trim_end().len();
        Problem::failed(format!("in `{}`, {}", file.name, self.message))
            .at(Place { file: file.clone(), range: start..end })
            .hint("make the patch again with `git diff`, against this version of the source")
    }
}

struct Patcher<'a> {
    store: &'a Store,
    tree: &'a mut Tree,
    /// The files that this commit has changed, as they were. Git's copies start from these.
    originals: BTreeMap<String, Node>,
    doubts: Vec<PatchError>,
}

impl Patcher<'_> {
    fn apply(&mut self, diff: &FileDiff) -> Result<()> {
        let error = |message: String| PatchError::new(diff.line, message);
        if diff.opens_commit {
            self.originals.clear();
        }
        let (from, to) = self.choose_names(diff).ok_or_else(|| error("no file is named".into()))?;
        let original = self.originals.get(from).filter(|_| diff.action == Action::Copy);
        let before = original.or(self.tree.get(from)).cloned();
        let fills_new_file = matches!(&diff.hunks[..], [all] if all.start == 0 && all.adds_only());
        let content = match &before {
            Some(Node::File(file)) => read(self.store, from, file)?,
            Some(Node::Link(target)) => target.clone().into_bytes(),
            None if diff.action == Action::Create || fills_new_file => Vec::new(),
            _ => return Err(error(format!("the source has no file `{from}`")).into()),
        };
        let is_taken = from != to && self.tree.get(to).is_some();
        if is_taken || diff.action == Action::Create && !content.is_empty() {
            return Err(error(format!("the source already has `{to}`")).into());
        }

        let content = hunks::apply(from, &content, &diff.hunks, &mut self.doubts)?;
        if diff.action != Action::Copy
            && let Some(node) = self.tree.remove(from)
        {
            self.originals.entry(from.to_owned()).or_insert(node);
        }
        if diff.action == Action::Delete {
            ensure!(
                content.is_empty(),
                error(format!("`{from}` holds more than the patch deletes"))
            );
            return Ok(());
        }
        let node = self.node(diff, before.as_ref(), content)?;
        Ok(self.tree.insert(to.to_owned(), node).map_err(|problem| error(problem.message))?)
    }

    /// The file to read and the file to write. Of `x.orig` and `x`, both are the one that exists,
    /// or else the shorter.
    fn choose_names<'d>(&self, diff: &'d FileDiff) -> Option<(&'d str, &'d str)> {
        let names = [diff.old.as_deref(), diff.new.as_deref()];
        if matches!(diff.action, Action::Rename | Action::Copy) {
            return names[0].zip(names[1]);
        }
        let rank =
            |name: &&str| (self.tree.get(name).is_none(), name.matches('/').count(), name.len());
        names.into_iter().flatten().min_by_key(rank).map(|name| (name, name))
    }

    fn node(&self, diff: &FileDiff, before: Option<&Node>, content: Vec<u8>) -> Result<Node> {
        let executable = match (diff.mode, before) {
            (Some(LINK_MODE), _) | (None, Some(Node::Link(_))) => {
                let target = String::from_utf8(content).ok();
                let target = target.filter(|target| !target.is_empty() && !target.contains('\0'));
                let error = PatchError::new(diff.line, "the link has no valid target");
                return Ok(Node::Link(target.ok_or(error)?));
            }
            (Some(mode), _) => mode & 0o100 != 0,
            (None, before) => matches!(before, Some(Node::File(file)) if file.executable),
        };
        Ok(Node::File(self.store.put(content.as_slice(), executable)?))
    }
}

fn read(store: &Store, name: &str, file: &FileNode) -> Result<Vec<u8>> {
    if file.size > MAX_SIZE {
        let limit = units::size(MAX_SIZE);
        return Err(Problem::failed(format!("`{name}` is over {limit}, the limit for patching"))
            .hint("change it in a job instead")
            .into());
    }
    let mut content = Vec::new();
    store.read(file)?.read_to_end(&mut content)?;
    Ok(content)
}
