//! OCI registries and the credentials for them.

mod auth;
mod client;
mod connection;
mod credentials;
mod docker_config;
mod http;
mod manifest;
mod platform;
mod reference;
mod repository;
mod tls;

pub use client::{Blob, Client};
pub use credentials::{Credentials, Keychain};
pub use docker_config::DockerConfig;
pub use http::{Backoff, http_client, tls_provider};
pub use manifest::{Descriptor, Document, Manifest, indented_json, media_type};
pub use platform::Platform;
pub use reference::Reference;
pub use tls::Trust;
