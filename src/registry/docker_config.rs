//! Docker's `config.json`.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::environment::Environment;
use crate::error::Problem;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    pub current_context: String,
    /// Proxy variables for builds, by engine address or `default`, such as `httpProxy`.
    pub proxies: Option<BTreeMap<String, BTreeMap<String, String>>>,
    pub(super) auths: Option<BTreeMap<String, Login>>,
    pub(super) creds_store: String,
    pub(super) cred_helpers: Option<BTreeMap<String, String>>,
}

/// What `docker login` leaves when there is no credential helper.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Login {
    pub auth: String,
    pub username: String,
    pub password: String,
    pub identitytoken: String,
    pub registrytoken: String,
}

impl DockerConfig {
    /// Reads the user's file. A missing or empty one sets nothing.
    pub fn load(environment: &Environment) -> Result<Self> {
        Self::load_as(environment)
    }

    /// As [`Self::load`], for other settings than these.
    pub fn load_as<T: DeserializeOwned + Default>(environment: &Environment) -> Result<T> {
        let Some(folder) = environment.docker_config_dir() else { return Ok(T::default()) };
        let path = folder.join("config.json");
        match fs_err::read(&path) {
            Ok(bytes) => Ok(Self::parse_as(&bytes, &format!("`{}`", path.display()))?),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn parse(bytes: &[u8], origin: &str) -> Result<Self, Problem> {
        Self::parse_as(bytes, origin)
    }

    fn parse_as<T: DeserializeOwned + Default>(bytes: &[u8], origin: &str) -> Result<T, Problem> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if bytes.trim_ascii().is_empty() {
            return Ok(T::default());
        }
        // serde's own message can quote a value, and here that may be a password.
        serde_json::from_slice(bytes).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            Problem::invalid(format!(
                "{origin} is not a Docker configuration: see line {line}, column {column}"
            ))
            .hint("it must be JSON in UTF-8, as `docker login` writes it")
        })
    }
}
