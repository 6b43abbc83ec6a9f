//! vbake builds every torch and GPU variant of a project in containers, and assembles one proven
//! wheel. The program is the product: the library exposes only [`main`].
//!
//! A module imports only from the groups below its own.

mod cli;

mod scaffold;
mod steps;
mod ui;

mod buildx;
mod fleet;

mod changes;
mod download;
mod patch;
mod publish;
mod schedule;

mod event;
mod store;

mod plan;

mod bakefile;
mod engine;
mod imagetools;
mod wheel;

mod elf;
mod files;
mod hcl;
mod registry;

mod gpu;

mod atomic;
mod blocking;
mod digest;
mod environment;
mod error;
#[cfg(test)]
mod fuzz;
mod network;
mod once;
mod paths;
mod region;
mod units;

pub use cli::main;
