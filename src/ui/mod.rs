//! Everything that the user sees. No other module prints.

mod message;

pub use message::{error, print, warning};
