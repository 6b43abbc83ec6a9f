//! The way from files and flags to a [`Bakefile`].

use std::sync::Arc;

use super::Bakefile;
use crate::environment::Environment;
use crate::error::{Problem, SourceFile};

/// What to load, in the terms of the command line.
#[derive(Default)]
pub struct Request {
    pub files: Vec<Arc<SourceFile>>,
    pub remote: Option<Remote>,
    pub names: Vec<String>,
    pub fallback: Fallback,
}

/// The origin of a definition that was fetched. Its relative contexts are folders of `url`.
#[derive(Clone, Debug)]
pub struct Remote {
    pub url: String,
    /// The second address on the command line, which becomes `BAKE_CMD_CONTEXT`.
    pub context: Option<String>,
}

/// What is selected when no name is given and nothing is named `default`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    /// Nothing: it is an error.
    #[default]
    Refuse,
    WheelsAndJobs,
}

impl Request {
    pub fn load(self, _: &Environment) -> Result<Bakefile, Problem> {
        Err(Problem::invalid("this build reads no definitions"))
    }
}
