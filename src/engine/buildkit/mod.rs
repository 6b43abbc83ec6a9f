//! A BuildKit client. It takes frontend options and gives status and results; what they mean for
//! a bake target is decided in `buildx`.

mod build;
mod client;
mod connection;
mod failure;
mod history;
mod layout;
mod maintenance;
mod session;
mod sharing;
mod solved;
mod status;
mod wire;

pub use build::{Build, Exports, Request};
pub use client::{Client, Features};
pub use layout::Layout;
pub use maintenance::{PruneRequest, UsageRecord, WorkerRecord};
pub use session::{Attachables, ReceivedEntry, ReceivedFiles, ReceivedKind, Sink};
pub use sharing::Sessions;
pub use solved::{Solved, Source};
pub use status::{Base64, Log, Status, Transfer, Vertex, Warning};
pub use wire::{Attributes, Backend};

/// A name for a build or session, in the shape that the daemon's own have.
fn fresh_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..25].to_owned()
}
