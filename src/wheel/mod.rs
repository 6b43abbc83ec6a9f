//! The wheel format: metadata, tags, the archive, the loader and audits.
