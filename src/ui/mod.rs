//! Everything that the user sees. No other module prints.

pub mod attach;
pub mod checklist;
pub mod compiles;
mod live;
pub mod log;
mod message;
mod plain;
mod progress;
pub mod report;
pub mod summary;
mod table;
mod text;

pub use message::{confirm, error, note, print, print_from, warning};
pub use progress::{Mode, Progress};
pub use table::table;
