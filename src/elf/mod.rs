//! ELF files: reading, checking and editing.
//!
//! Files are read by offset and never whole, so a library of gigabytes costs only its tables.

mod abi;
mod append;
mod binary;
mod dynamic;
mod edit;
mod file;
mod format;
mod header;
mod links;
mod rules;
mod strings;
mod strip;
mod symbols;
#[cfg(test)]
mod tests;

pub use abi::{is_python_symbol, is_stable_torch_symbol, is_unstable_torch_symbol};
pub use binary::{Binary, GlibcRefusal, HostCode, has_library_name, has_native_name};
pub use edit::{Edits, edit};
pub use links::Links;
pub use strip::strip;
pub use symbols::{Symbols, demangle};
