//! Compose files, whose services with a `build` section are targets.

use std::sync::Arc;

use super::catalog::Catalog;
use super::field::Outcome;
use super::load::Context;
use crate::error::{Problem, SourceFile};

pub fn is_compose(file: &Arc<SourceFile>) -> bool {
    file.text.lines().any(|line| line.starts_with("services:"))
}

pub fn read(files: &[Arc<SourceFile>], _: &mut Catalog, _: &Context) -> Outcome<()> {
    Err(Problem::invalid(format!("cannot read the Compose file `{}`", files[0].name)))
}
