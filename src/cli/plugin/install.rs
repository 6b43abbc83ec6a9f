//! `vbake plugin`: putting vbake in the place of buildx for this user, and taking it out again.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::{config, forward};
use crate::atomic::DraftFolder;
use crate::environment::Environment;
use crate::error::Problem;
use crate::ui;

pub const PLUGIN: &str = "docker-buildx";
/// The new name of a buildx that was in the link's place. Docker takes it for no plugin.
pub const REPLACED: &str = "buildx-before-vbake";

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  vbake plugin install
  vbake plugin uninstall")]
pub enum Command {
    /// Link this program as `docker-buildx` among the user's Docker plugins
    #[command(after_help = "A buildx in that folder is kept, under another name.\n\n\
        Example:\n  vbake plugin install")]
    Install,
    /// Remove the link, and put back the buildx that it replaced
    #[command(after_help = "Example:\n  vbake plugin uninstall")]
    Uninstall,
}

pub fn run(command: &Command, environment: &Environment) -> Result<ExitCode> {
    let folder = plugin_folder(environment).ok_or_else(config::no_folder)?;
    match command {
        Command::Install => install(&folder, environment)?,
        Command::Uninstall => uninstall(&folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn plugin_folder(environment: &Environment) -> Option<PathBuf> {
    Some(environment.docker_config_dir()?.join("cli-plugins"))
}

fn install(folder: &Path, environment: &Environment) -> Result<()> {
    let (link, replaced) = (folder.join(PLUGIN), folder.join(REPLACED));
    let earlier = config::list(environment, "cliPluginsExtraDirs")?;
    let mut earlier = earlier.iter().map(|folder| Path::new(folder).join(PLUGIN));
    if let Some(other) = earlier.find(|path| path.exists() && !is_vbake(path)) {
        let message = format!("Docker would run `{}` instead of vbake", other.display());
        let hint = "take its folder out of `cliPluginsExtraDirs` in Docker's config.json";
        return Err(Problem::invalid(message).hint(hint).into());
    }
    if !link.is_symlink() && is_this_program(&link) {
        ui::note(&format!("`{}` is this program already", link.display()));
        return Ok(());
    }
    fs_err::create_dir_all(folder)?;
    let draft = DraftFolder::within(folder)?;
    fs_err::os::unix::fs::symlink(std::env::current_exe()?, draft.path().join(PLUGIN))?;
    // One that was installed over the link is newer than the one that was set aside before.
    if link.symlink_metadata().is_ok() && !is_vbake(&link) {
        fs_err::rename(&link, &replaced)?;
    }
    fs_err::rename(draft.path().join(PLUGIN), &link)?;
    ui::note(&format!("`docker buildx` is now vbake, through `{}`", link.display()));
    if let Some(buildx) = forward::real_buildx(environment) {
        ui::note(&format!("what vbake does not do goes to `{}`", buildx.display()));
    }
    Ok(())
}

fn uninstall(folder: &Path) -> Result<()> {
    let (link, replaced) = (folder.join(PLUGIN), folder.join(REPLACED));
    if !is_vbake(&link) {
        ui::note(&format!("`{}` is not a link to vbake, so nothing was changed", link.display()));
    } else if replaced.symlink_metadata().is_ok() {
        fs_err::rename(&replaced, &link)?;
        ui::note(&format!("`{}` is the earlier buildx again", link.display()));
    } else {
        fs_err::remove_file(&link)?;
        ui::note(&format!("removed `{}`", link.display()));
    }
    Ok(())
}

/// Whether `path` is a link to this or another copy of vbake, even one that is gone.
fn is_vbake(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| {
        let name = target.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"vbake") || is_this_program(path)
    })
}

pub fn is_this_program(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let own = std::env::current_exe().ok().and_then(|own| identity(&own));
    own.is_some() && own == identity(path)
}
