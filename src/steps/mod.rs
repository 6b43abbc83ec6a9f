//! Runs each kind of step. Only here do engines, the store and file formats meet.
//!
//! [`run`] drives a plan. Each kind gets a [`step::Step`], through which it reads its dependencies'
//! products, consults the store, waits for room, and publishes.

mod artifact_checks;
mod fleet;
mod input_listing;
mod job;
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
use crate::blocking::blocking;

async fn perform(step: &Step) -> Result<Product> {
    match &step.definition().body {
        Body::Job(job) => job::run(step, job).await,
        Body::Wheel(body) => wheel::run(step, body).await,
        Body::Source(source) => source::run(step, source).await,
        Body::Target(target) => target::run(step, target).await,
    }
}
