//! Tests that are too long for CI. `scripts/soak` runs them.

mod everywhere;
mod existing_containers;
#[path = "../harness/mod.rs"]
mod harness;
mod large_wheel;
mod pinned_bazel;
mod published;
