//! `vbake logs`: what a step printed the last time that it ran in this folder.

use std::process::ExitCode;

use anyhow::Result;

use super::generated::own_or_last;
use super::session::open_store;
use super::{definition, one_name, only_step};
use crate::bakefile::Fallback;
use crate::environment::Environment;
use crate::error::Problem;
use crate::ui;

#[derive(clap::Args)]
#[command(mut_args(|arg| one_name(arg, "The step")))]
#[command(after_help = "Example:\n  vbake logs torch28 | grep error:")]
pub struct Args {
    #[command(flatten)]
    definition: definition::Args,
}

pub fn run(args: &Args, environment: &Environment) -> Result<ExitCode> {
    let store = open_store(environment)?;
    let log_of = |name: &str| store.log_path(environment.working_dir(), name);
    let mut name = args.definition.names[0].clone();
    // The definition is read only to explain a miss: it may be the very thing that is broken.
    if !log_of(&name).exists() {
        let Some((bakefile, _)) = own_or_last(&args.definition, environment, Fallback::Refuse)?
        else {
            return Ok(ExitCode::SUCCESS);
        };
        name = only_step(&bakefile)?.name.clone();
    }
    if !log_of(&name).exists() {
        let problem = Problem::failed(format!("{name} has left no log in this folder"));
        return Err(problem.hint(format!("`vbake matrix --rebuild {name}` runs it here")).into());
    }
    ui::print_from(fs_err::File::open(log_of(&name))?)?;
    Ok(ExitCode::SUCCESS)
}
