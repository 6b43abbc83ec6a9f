//! Containers as steps use them: getting one on some host, and streaming files and output.

mod download;
mod output;
mod request;
mod upload;

pub use self::download::{PathMapping, download};
pub use self::output::run_logged;
pub use self::request::{
    CORE_VARIABLES, ContainerRequest, ContainerSource, GrowableShare, RunningContainer, never_fits,
};
pub use self::upload::{FileSet, now, upload, upload_dated, upload_into};
