//! Running as `docker vbake`, when the program is linked as `cli-plugins/docker-vbake`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use serde_json::json;

use crate::environment::Environment;
use crate::error::Problem;

/// What Docker asks a plugin before it runs it.
pub const METADATA_COMMAND: &str = "docker-cli-plugin-metadata";

pub fn metadata() -> String {
    let fields = json!({
        "SchemaVersion": "0.1.0",
        "Vendor": "vbake",
        "Version": env!("CARGO_PKG_VERSION"),
        "ShortDescription": "Build every variant of a project, and one proven wheel",
    });
    format!("{fields:#}\n")
}

/// Docker passes on its whole command line: its own flags, the plugin's name, and the rest.
#[derive(Parser)]
#[command(disable_help_flag = true)]
struct Docker {
    #[arg(long)]
    config: Option<String>,
    #[arg(short, long)]
    context: Option<String>,
    #[arg(short = 'H', long)]
    host: Option<String>,
    #[arg(short = 'D', long)]
    debug: bool,
    #[arg(short, long)]
    log_level: Option<String>,
    #[arg(long)]
    tls: bool,
    #[arg(long)]
    tlsverify: bool,
    #[arg(long)]
    tlscacert: Option<PathBuf>,
    #[arg(long)]
    tlscert: Option<PathBuf>,
    #[arg(long)]
    tlskey: Option<PathBuf>,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
    rest: Vec<OsString>,
}

/// The arguments that are ours, and the environment with Docker's own flags turned into variables.
pub fn own_invocation(
    arguments: Vec<OsString>,
    environment: Environment,
) -> Result<(Vec<OsString>, Environment)> {
    let is_plugin = arguments
        .first()
        .is_some_and(|program| program.as_encoded_bytes().ends_with(b"docker-vbake"));
    let docker = is_plugin.then(|| Docker::try_parse_from(&arguments).ok()).flatten();
    let Some(docker) = docker.filter(|docker| docker.rest[0] == "vbake") else {
        return Ok((arguments, environment));
    };
    if docker.tlscacert.is_some() || docker.tlscert.is_some() || docker.tlskey.is_some() {
        let problem = Problem::invalid("`docker vbake` takes no certificates as flags");
        let hint = "name their folder in DOCKER_CERT_PATH, or use a Docker context";
        return Err(problem.hint(hint).into());
    }
    let mut variables = environment.variables().clone();
    if docker.context.is_some() {
        variables.remove("DOCKER_HOST");
    }
    let given = [
        ("DOCKER_CONFIG", docker.config),
        ("DOCKER_CONTEXT", docker.context),
        ("DOCKER_HOST", docker.host),
        ("DOCKER_TLS", docker.tls.then(|| "1".into())),
        ("DOCKER_TLS_VERIFY", docker.tlsverify.then(|| "1".into())),
    ];
    variables.extend(given.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    Ok((docker.rest, Environment::new(environment.working_dir(), variables)))
}
