//! Walking and matching files, and describing them by content.

mod folder;
mod known;
mod patterns;
mod scan;
mod sent;
mod stamp;
mod tree;
mod walk;
mod walk_listing;

pub use folder::{Content, Entry, Folder, Opener};
pub use known::{KnownFiles, ListedFile};
pub use patterns::Patterns;
pub use scan::{Listing, Selection};
pub use sent::{Listed, SentFiles, SentLog};
pub use stamp::Stamp;
pub use tree::{FileNode, Node, Tree};
pub use walk::{Filter, WalkStamp, walk};
pub use walk_listing::WalkListing;

pub use crate::paths::clean_path;
