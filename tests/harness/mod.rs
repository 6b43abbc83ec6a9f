//! Scratch projects to run vbake in, and the real engines and images behind them.

// Each of the three test programs uses a part.
#![allow(dead_code, unused_imports)]

mod beds;
mod hosts;
mod plugin;
mod project;
mod proxy;
pub mod recipes;
mod running;
mod web;
pub mod wheels;

pub use beds::{BUSYBOX, DEBIAN, Engine, Registry, bed, tool, unique};
pub use hosts::Namespace;
pub use project::{Outcome, Project};
pub use proxy::CuttingProxy;
pub use running::{Report, Running, eventually};
pub use web::{Reply, WebServer};
