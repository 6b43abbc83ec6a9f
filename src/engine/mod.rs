//! Container engines and BuildKit.

pub mod builder;
pub mod buildkit;
pub mod capture;
pub mod connect;
pub mod docker;
pub mod endpoint;
pub mod host;
mod kubernetes;
