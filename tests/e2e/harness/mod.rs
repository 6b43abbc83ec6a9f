//! Scratch projects to run vbake in, and the real engines and images behind them.

mod beds;
mod hosts;
mod project;
mod proxy;
mod running;
mod web;

pub use beds::{BUSYBOX, DEBIAN, Engine, Registry, bed, tool, unique};
pub use hosts::Namespace;
pub use project::{Outcome, Project};
pub use proxy::CuttingProxy;
pub use running::{Report, Running, eventually};
pub use web::{Reply, WebServer};
