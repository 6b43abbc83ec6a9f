//! The wheel format: metadata, tags, the archive, the loader and audits.

mod archive;
mod assemble;
mod audit;
mod base;
mod contents;
mod links;
mod lints;
mod loader;
mod manifest;
mod merge;
mod name;
mod plugins;
mod project;
mod record;
mod requirement;
mod sbom;
mod split;
mod tag;
mod tagging;

pub use archive::{Archive, DEFAULT_LEVEL, Index, Packing, Written};
pub use assemble::{Additions, Assembly, BaseContents};
pub use audit::{Audit, audit};
pub use base::unpack_base;
pub use contents::{Contents, Entry, Source};
pub use links::follow_link;
pub use loader::{TEMPLATE as LOADER_TEMPLATE, variable_prefix};
pub use manifest::{Manifest, Variant};
pub use merge::{Merge, RUNTIME as MERGE_RUNTIME};
pub use plugins::Plugin;
pub use project::{ProjectFolder, read_project};
pub use record::headers;
pub use requirement::{parse as parse_requirement, version_range};
pub use sbom::{Bundled, Package};

/// Makes the environment in which a wheel is built or tested, in a container.
pub const VENV_SCRIPT: &str = include_str!("make_venv.py");
