//! `vbake bake`: builds the steps of a definition.

use std::process::ExitCode;

use anyhow::Result;

use super::definition;
use crate::bakefile::Fallback;
use crate::environment::Environment;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    definition: definition::Args,

    /// How to show progress
    #[arg(long, value_name = "MODE")]
    progress: Option<String>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    args.definition.load(environment, Fallback::Refuse)?;
    Ok(ExitCode::SUCCESS)
}
