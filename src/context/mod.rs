//! Walking and matching files, and describing them by content.

mod patterns;
mod tree;

pub use patterns::{Pattern, Patterns, Verdict, clean_path};
pub use tree::{FileNode, Node, Tree};
