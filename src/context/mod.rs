//! Walking and matching files, and describing them by content.

mod tree;

pub use tree::{FileNode, Node, Tree};
