//! Runs each kind of step. Only here do engines, the store and file formats meet.
//!
//! [`run()`] drives a plan. Each kind has a folder, whose `run` goes through a step's phases in
//! order. It gets a [`Step`], through which it reads its dependencies' products, consults the store,
//! waits for room, and publishes. `job/mod.rs` is the best place to start reading.

mod artifact_checks;
mod compile_cache;
mod container;
mod dest;
mod input_listing;
mod job;
mod project_files;
mod run;
mod secret;
mod source;
mod step;
mod target;
mod wheel;

use anyhow::Result;

pub use self::compile_cache::last_compiles;
pub use self::job::Terminal;
pub use self::run::{Execution, Options, Purpose, Setup, run};
use self::step::{OrSkipped, Product, Step};
use crate::bakefile::Body;
use crate::blocking::blocking;

/// Each kind's future is boxed, so that a step takes only the memory of its own kind.
async fn run_kind(step: &Step) -> Result<OrSkipped<Product>> {
    Ok(match &step.definition().body {
        Body::Job(job) => Box::pin(job::run(step, job)).await?.map(Box::new).map(Product::Job),
        Body::Wheel(body) => Box::pin(wheel::run(step, body)).await?.map(Product::Wheel),
        Body::Source(body) => Box::pin(source::run(step, body)).await?.map(Product::Source),
        Body::Target(body) => {
            Box::pin(target::run(step, body)).await?.map(Box::new).map(Product::Target)
        }
    })
}
