//! The four kinds of step, as typed and validated attributes.

mod artifact;
mod build_options;
mod job;
mod location;
mod platform;
mod source;
mod target;
mod wheel;

pub use artifact::Artifact;
pub use build_options::{
    Annotation, Attest, Cache, Call, Output, Policy, Resources, Secret, Ssh, Ulimit,
};
pub use job::{CacheMount, Device, Image, Job, JobVariant, Mount, RunsIn};
pub use location::{Location, NamedContext};
pub use platform::Platform;
pub use source::Source;
pub use target::Target;
pub use wheel::{Base, Layout, Select, Wheel};

/// A number of bytes, written such as `512m`.
pub type Bytes = u64;
