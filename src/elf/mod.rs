//! ELF files and the GPU code inside them: reading, checking and editing.
//!
//! Files are read by offset and never whole, so a library of gigabytes costs only its tables.

mod append;
mod binary;
mod coverage;
mod dynamic;
mod edit;
mod file;
mod format;
mod gfx;
mod header;
mod links;
mod offload;
mod region;
mod rules;
mod runtimes;
mod strings;
mod strip;
mod symbols;
#[cfg(test)]
mod tests;

pub use binary::{Binary, GlibcRefusal, HostCode, has_library_name, has_native_name};
pub use coverage::gfx_shortfall;
pub use edit::{Edits, edit};
pub use gfx::{GENERIC_TARGETS, GfxTarget};
pub use links::Links;
pub use runtimes::{comes_with_torch, is_gpu_runtime};
pub use strip::strip;
pub use symbols::{Symbols, demangle, is_python_symbol};
