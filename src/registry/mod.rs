//! OCI registries and the credentials for them.

mod docker_config;

pub use docker_config::DockerConfig;
