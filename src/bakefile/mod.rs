//! Bake definitions: the files read, merged and resolved into steps, with their source places.

mod definition;
mod entitlements;
mod files;
mod kinds;
mod load;
mod schema;
mod text;

pub use definition::{
    Bakefile, Body, Definition, Expansion, Group, Kind, Reference, Role, Variant,
};
pub use entitlements::Entitlements;
pub use files::{DEFAULT_FILES, is_remote, read_files, source_file};
pub use kinds::{
    Annotation, Artifact, Attest, Base, Bytes, Cache, CacheMount, Call, Device, Image, Job,
    JobVariant, Layout, Location, Mount, NamedContext, Output, Platform, Policy, Resources, RunsIn,
    Secret, Select, Source, Ssh, Target, Ulimit, Wheel,
};
pub use load::{Fallback, Remote, Request};
pub use text::{csv_pairs, parse_bool, switch};
