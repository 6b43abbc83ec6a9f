//! GPU targets and the code that is built for them, for AMD and NVIDIA alike.
//!
//! Code is read from a range of a file. Finding that range in a library is left to `elf`.

mod code;
mod coverage;
mod gfx;
mod object_header;
mod offload;
mod runtimes;
mod sm;
mod target;

pub use code::{Code, MAGIC_LEN, SECTIONS, begins, read_all, read_object};
pub use coverage::shortfall;
pub use gfx::GENERIC_TARGETS;
pub use runtimes::{comes_with_torch, is_gpu_runtime};
pub use target::Target;
