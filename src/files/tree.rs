//! A set of files described by content alone: no times, owners or locations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileNode {
    pub sha256: Digest,
    pub size: u64,
    pub executable: bool,
}

impl FileNode {
    pub fn mode(&self) -> u32 {
        if self.executable { 0o755 } else { 0o644 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Node {
    File(FileNode),
    Link(String),
    /// Folders above other nodes are implied; this one is there even if it is empty.
    Folder,
}

/// Nodes by relative path.
///
/// No path leaves the tree, and none passes through a file or link, so a tree is safe to write
/// into an empty folder wherever it came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Node>")]
pub struct Tree(BTreeMap<String, Node>);

impl Tree {
    /// Adds `node`. The same node twice is harmless; two different ones at a path are refused.
    pub fn insert(&mut self, path: String, node: Node) -> Result<(), Problem> {
        if path.contains('\0') || path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(Problem::failed(format!("`{path}` is not a plain relative path")));
        }
        let is_leaf = |path: &str| self.0.get(path).is_some_and(|node| *node != Node::Folder);
        let mut above = path.match_indices('/').map(|(end, _)| &path[..end]);
        let leaf_with_children = above
            .find(|ancestor| is_leaf(ancestor))
            .or_else(|| (node != Node::Folder && self.has_children(&path)).then_some(&path));
        if let Some(leaf) = leaf_with_children {
            return Err(Problem::failed(format!("`{leaf}` would be both a file and a folder")));
        }
        if self.0.get(&path).is_some_and(|existing| *existing != node) {
            return Err(Problem::failed(format!("two different files would both be `{path}`")));
        }
        self.0.insert(path, node);
        Ok(())
    }

    /// Adds all of `other` below `folder`, which may be empty or `.` for the top.
    pub fn graft(&mut self, folder: &str, other: &Tree) -> Result<(), Problem> {
        let parts = folder.split('/').filter(|part| !matches!(*part, "" | "."));
        let prefix: String = parts.flat_map(|part| [part, "/"]).collect();
        other
            .iter()
            .try_for_each(|(path, node)| self.insert(format!("{prefix}{path}"), node.clone()))
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        self.0.remove(path)
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    /// Every node, with a folder before what it holds.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &FileNode)> {
        self.iter().filter_map(|(path, node)| match node {
            Node::File(file) => Some((path, file)),
            Node::Link(_) | Node::Folder => None,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes in all files.
    pub fn size(&self) -> u64 {
        self.files().map(|(_, file)| file.size).sum()
    }

    fn has_children(&self, path: &str) -> bool {
        let prefix = format!("{path}/");
        let next = self.0.range::<String, _>(&prefix..).next();
        next.is_some_and(|(path, _)| path.starts_with(&prefix))
    }
}

impl TryFrom<BTreeMap<String, Node>> for Tree {
    type Error = Problem;

    fn try_from(nodes: BTreeMap<String, Node>) -> Result<Self, Problem> {
        let mut tree = Self::default();
        nodes.into_iter().try_for_each(|(path, node)| tree.insert(path, node))?;
        Ok(tree)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link() -> Node {
        Node::Link("/etc".into())
    }

    #[test]
    fn no_path_leaves_the_tree() {
        for path in ["", "/a", "../a", "a/../b", "a//b", "a/"] {
            assert!(Tree::default().insert(path.into(), link()).is_err(), "{path}");
        }
        assert!(serde_json::from_str::<Tree>(r#"{"../a": "folder"}"#).is_err());
    }

    #[test]
    fn nothing_lies_below_a_link_in_either_order() {
        for (first, second) in [("a", "a/b"), ("a/b", "a")] {
            let mut tree = Tree::default();
            tree.insert(first.into(), link()).unwrap();
            let refusal = tree.insert(second.into(), link()).unwrap_err();
            assert_eq!(refusal.message, "`a` would be both a file and a folder");
        }
    }

    #[test]
    fn only_equal_nodes_share_a_path() {
        let mut tree = Tree::default();
        tree.insert("a".into(), link()).unwrap();
        tree.insert("a".into(), link()).unwrap();
        assert!(tree.insert("a".into(), Node::Link("other".into())).is_err());
    }
}
