//! What users see with real engines, registries and toolchains. `scripts/test` runs these.

mod definitions;
#[path = "../harness/mod.rs"]
mod harness;
mod jobs;
mod recipes;
mod remote;
mod source;
mod targets;
mod wheels;
