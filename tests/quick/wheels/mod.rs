//! Wheels that no job has a part in.

mod metadata;
mod packing;

use crate::harness::Project;
use crate::harness::wheels::package;

fn project(definition: &str) -> Project {
    package(Project::with(definition))
}
