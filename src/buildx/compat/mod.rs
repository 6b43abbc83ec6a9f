//! Builders that lack features: detecting that, and emulating named contexts.

mod context_stages;
mod support;

pub use self::context_stages::ContextStages;
pub use self::support::{Support, lacking};
