//! Scratch projects to run vbake in, and the real engines and images behind them.

mod project;

pub use project::{Outcome, Project};
