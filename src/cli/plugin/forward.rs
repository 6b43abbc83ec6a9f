//! Hands a command that vbake cannot carry out to a real buildx.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::install;
use crate::environment::Environment;
use crate::error::Problem;

const VARIABLE: &str = "VBAKE_BUILDX";
pub const HINT: &str = "to have a real buildx do this, put its path in VBAKE_BUILDX";

/// Where Docker looks for plugins after the user's own folder.
const SYSTEM_FOLDERS: [&str; 4] = [
    "/usr/local/lib/docker/cli-plugins",
    "/usr/local/libexec/docker/cli-plugins",
    "/usr/lib/docker/cli-plugins",
    "/usr/libexec/docker/cli-plugins",
];

/// The one that `VBAKE_BUILDX` names, or else the one that Docker would run without vbake.
pub fn real_buildx(environment: &Environment) -> Option<PathBuf> {
    if let Some(named) = environment.get(VARIABLE) {
        return (!named.is_empty()).then(|| named.into());
    }
    let replaced = install::plugin_folder(environment).map(|folder| folder.join(install::REPLACED));
    let system = SYSTEM_FOLDERS.map(|folder| Path::new(folder).join(install::PLUGIN));
    replaced
        .into_iter()
        .chain(system)
        .find(|path| path.is_file() && !install::is_this_program(path))
}

/// Replaces this process with the real buildx, on the same command line. Returns if there is none.
pub fn to_buildx_if_any(environment: &Environment) -> Result<()> {
    let Some(buildx) = real_buildx(environment) else { return Ok(()) };
    let error = Command::new(&buildx)
        .arg0(install::PLUGIN)
        .args(std::env::args_os().skip(1))
        // If that is another vbake, it must not hand the command back.
        .env(VARIABLE, "")
        .exec();
    let message = format!("cannot run the real buildx `{}`: {error}", buildx.display());
    Err(Problem::invalid(message).into())
}
