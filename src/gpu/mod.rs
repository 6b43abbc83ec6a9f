//! GPU targets and the code that is built for them, for AMD and NVIDIA alike.
//!
//! Code is read from a range of a file. Finding that range in a library is left to `elf`.

mod code;
mod coverage;
mod cuda;
mod fatbin;
mod gfx;
mod object_header;
mod offload;
mod runtimes;
mod sm;
mod target;
#[cfg(test)]
mod tests;

pub use code::{Code, MAGIC_LEN, SECTIONS, begins, read_file, read_object, read_section};
pub use coverage::{partial_targets, shortfall};
pub use gfx::GENERIC_TARGETS;
pub use runtimes::{comes_with_torch, is_gpu_runtime};
pub use sm::SmTarget;
pub use target::{Target, Vendor};
