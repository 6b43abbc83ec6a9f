//! What a bake target means: a Dockerfile built by BuildKit, as `docker buildx bake` would build
//! it. Whether and when to build is left to `steps`.
//!
//! A [`ResolvedTarget`] is a target with its inputs found. For each node of the builder that has
//! some of its platforms, `request` makes a `NodeBuild`. That is solved once for each thing that
//! `export` takes from it: an image for jobs, files for jobs, and the target's own outputs. All but
//! the first of those solves only export. `compat` makes up for what old engines lack.

mod builders;
pub mod call;
mod compat;
mod executor;
mod expected_image;
pub mod export;
mod log;
mod node_build;
mod read_set;
mod remote_definition;
mod request;
mod resolved;
mod workspace;

pub use self::builders::Builders;
pub use self::call::Answer;
pub use self::compat::lacking;
pub use self::executor::Executor;
pub use self::expected_image::ExpectedImage;
pub use self::export::check_destinations;
pub use self::read_set::{NOT_RECORDED, ReadSet, Sources};
pub use self::remote_definition::{Fetched, fetch_definition};
pub use self::request::{Context, Parent};
pub use self::resolved::ResolvedTarget;
pub use self::workspace::{Results, Settings, Workspace};
