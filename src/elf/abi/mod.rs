//! Whether a file keeps to the stable ABIs of CPython and torch, by the symbols that it imports.

mod python;
mod torch;

pub use self::python::{PythonImports, is_python_symbol};
pub use self::torch::{TorchImports, is_stable_torch_symbol, is_unstable_torch_symbol};
