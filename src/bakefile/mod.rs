//! Bake definitions: the files read, merged and resolved into steps, with their source places.
//!
//! `load` leads through the stages. `catalog` evaluates every block (`globals`, `blocks`) and
//! Compose service into `settings`; `selection` finds the steps that are asked for; `resolver`
//! applies `inheritance` and `overrides` to them and to what they refer to; `kinds` reads each
//! into its struct.

mod access;
mod blocks;
mod catalog;
mod compose;
mod definition;
mod entitlements;
mod field;
mod files;
mod functions;
mod globals;
mod inheritance;
mod kinds;
mod listing;
mod load;
mod overlaps;
mod overrides;
mod pattern;
mod project_paths;
mod relocation;
mod resolver;
mod schema;
mod selection;
mod settings;
mod shorthands;
mod single_target;
#[cfg(test)]
mod tests;
mod text;
mod variables;

pub use definition::{
    Bakefile, Body, Definition, Expansion, Group, Kind, Reference, Role, Variant,
};
pub use entitlements::Entitlements;
pub use files::{DEFAULT_FILES, is_remote, named_files, read_files, read_from, source_file};
pub use kinds::{
    Annotation, Artifact, Attest, Base, Cache, Call, Device, Image, Job, Layout, Location,
    NamedContext, Output, Platform, Policy, RunsIn, Secret, Select, Source, Ssh, Target, Wheel,
    attest_option,
};
pub use load::{Fallback, Remote, Request, Warned};
pub use overlaps::Overlaps;
pub use project_paths::{Destination, ProjectPaths, Writes};
pub use shorthands::Shorthands;
pub use single_target::SingleTarget;
pub use text::{csv_pairs, parse_bool, switch};
