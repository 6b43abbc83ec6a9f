//! What users see without an engine. Plain `cargo test` runs these.

mod definitions;
#[path = "../harness/mod.rs"]
mod harness;
mod layers;
mod manual;
mod planning;
mod plugin;
mod released;
mod wheels;
