//! Tests that are too long for CI. `scripts/soak` runs them.

mod everywhere;
#[path = "../harness/mod.rs"]
mod harness;
mod large_wheel;
