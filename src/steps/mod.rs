//! Runs each kind of step. Only here do engines, the store and file formats meet.
//!
//! [`run`] drives a plan. Each kind gets a [`step::Step`], through which it reads its dependencies'
//! products, consults the store, waits for room, and publishes.

mod artifact_checks;
mod fleet;
mod input_listing;
mod job;
mod once;
mod project_files;
mod publish;
mod runner;
mod secret;
mod source;
mod step;
pub mod target;
mod transfer;
mod wheel;
mod workplace;

use anyhow::Result;

pub use self::fleet::Fleet;
pub use self::job::Terminal;
pub use self::runner::{Execution, Options, Purpose, Setup, run};
use self::step::{Product, Step};
use crate::bakefile::Body;

async fn perform(step: &Step) -> Result<Product> {
    match &step.definition().body {
        Body::Job(job) => job::run(step, job).await,
        Body::Wheel(body) => wheel::run(step, body).await,
        Body::Source(source) => source::run(step, source).await,
        Body::Target(target) => target::run(step, target).await,
    }
}

/// Runs file and CPU work off the runtime, whose other tasks have health checks to answer.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
