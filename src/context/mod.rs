//! Walking and matching files, and describing them by content.

mod patterns;
mod scan;
mod stamp;
mod tree;

pub use patterns::{Pattern, Patterns, Verdict, clean_path};
pub use scan::{KnownFiles, Listing, Selection};
pub use stamp::Stamp;
pub use tree::{FileNode, Node, Tree};
