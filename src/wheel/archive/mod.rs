//! Zip archives: written the same on any machine, and read without trust.

mod deflate;
mod format;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Archive, Member};
pub use write::{DEFAULT_LEVEL, Index, Packing, Written, write};
