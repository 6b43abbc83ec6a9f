//! What the clients of engines, clusters, registries and downloads share: what an error means, and
//! the log of requests. Wording a [`Problem`](crate::error::Problem) is left to each client.

mod class;
mod log;

pub use class::{ErrorClass, root_cause};
pub use log::{RequestLog, redacted, send};
