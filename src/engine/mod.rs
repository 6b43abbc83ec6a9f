//! Where work runs. Jobs go to a [`host::Host`], which is a Docker engine or a Kubernetes cluster,
//! and targets to a [`builder`], through the client in [`buildkit`].

pub mod builder;
pub mod buildkit;
pub mod capture;
pub mod connect;
pub mod docker;
pub mod endpoint;
pub mod host;
mod kubernetes;
mod prelude;
