//! The process's variables and working directory, captured once and passed down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    working_dir: PathBuf,
}

impl Environment {
    pub fn capture() -> Result<Self> {
        let working_dir = std::env::current_dir().context("cannot find the working directory")?;
        let variables = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        });
        Ok(Self::new(working_dir, variables))
    }

    pub fn new(
        working_dir: impl Into<PathBuf>,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        Self { variables: variables.into_iter().collect(), working_dir: working_dir.into() }
    }

    /// The value of a variable, even an empty one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// The value of a variable for which empty means unset.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    pub fn working_dir(&self) -> &Path {
        &self.working_dir
    }

    pub fn home(&self) -> Option<&Path> {
        self.non_empty("HOME").map(Path::new)
    }

    /// The folder of Docker's `config.json`, contexts and builders.
    pub fn docker_config_dir(&self) -> Option<PathBuf> {
        let named = self.non_empty("DOCKER_CONFIG").map(PathBuf::from);
        named.or_else(|| Some(self.home()?.join(".docker")))
    }
}
