//! `vbake init`: a first definition for a torch extension, or a whole new one in an empty folder.

use std::process::ExitCode;

use anyhow::Result;

use crate::environment::Environment;
use crate::scaffold::{self, Draft};
use crate::{atomic, ui};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  vbake init my-ops && vbake matrix")]
pub struct Args {
    /// The project's name, if it has none yet [default: the folder's name]
    name: Option<String>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    scaffold::refuse_existing(environment.working_dir())?;
    write(scaffold::first_draft(environment.working_dir(), args.name)?, environment)
}

pub fn write(Draft { files, notes }: Draft, environment: &Environment) -> Result<ExitCode> {
    for (path, text) in files {
        atomic::write(&environment.working_dir().join(&path), text)?;
        ui::note(&format!("wrote {path}"));
    }
    notes.iter().for_each(|note| ui::note(note));
    ui::note("Next, `vbake matrix` builds the wheel.");
    Ok(ExitCode::SUCCESS)
}
