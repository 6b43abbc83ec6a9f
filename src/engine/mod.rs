//! Container engines and BuildKit.

pub mod endpoint;
