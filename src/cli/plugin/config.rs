//! The settings in Docker's `config.json` that concern its plugins.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::atomic::Draft;
use crate::environment::Environment;
use crate::error::Problem;
use crate::paths::real_path;
use crate::registry::DockerConfig;

pub fn no_folder() -> Problem {
    Problem::invalid("Docker's folder is unknown").hint("set HOME or DOCKER_CONFIG")
}

/// A setting that is a list of strings.
pub fn list(environment: &Environment, key: &str) -> Result<Vec<String>> {
    let mut settings: Map<String, Value> = DockerConfig::load_as(environment)?;
    Ok(settings.remove(key).and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default())
}

/// buildx's `install` and `uninstall`, which say whether `docker builder` means `docker buildx`.
pub fn set_builder_alias(is_on: bool, environment: &Environment) -> Result<ExitCode> {
    let mut settings: Map<String, Value> = DockerConfig::load_as(environment)?;
    let before = settings.clone();
    let mut aliases = match settings.remove("aliases") {
        Some(Value::Object(aliases)) => aliases,
        _ => Map::new(),
    };
    aliases.remove("builder");
    aliases.extend(is_on.then(|| ("builder".into(), json!("buildx"))));
    settings.extend((!aliases.is_empty()).then(|| ("aliases".into(), aliases.into())));
    if settings != before {
        let path = environment.docker_config_dir().ok_or_else(no_folder)?.join("config.json");
        // The file holds logins, and may be a link.
        let mut draft = Draft::new(&real_path(&environment.working_dir().join(path)), 0o600)?;
        draft.file().write_all(&serde_json::to_vec_pretty(&settings)?)?;
        draft.publish()?;
    }
    Ok(ExitCode::SUCCESS)
}
