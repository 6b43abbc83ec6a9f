//! Container engines and BuildKit.

pub mod builder;
pub mod endpoint;
