//! `vbake why`: whether a step would run, and what has changed.

use std::process::ExitCode;

use anyhow::Result;

use super::definition;
use super::generated::own_or_last;
use super::session::{self, Session};
use crate::bakefile::Fallback;
use crate::environment::Environment;
use crate::plan::Plan;
use crate::steps::{Options, Purpose, last_compiles};
use crate::ui::{self, compiles, summary};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vbake why torch28     One job, and the image that it runs in
  vbake why             Everything that `vbake matrix` would build")]
pub struct Args {
    #[command(flatten)]
    definition: definition::Args,

    #[command(flatten)]
    session: session::Args,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let Some((bakefile, environment)) =
        own_or_last(&args.definition, environment, Fallback::WheelsAndJobs)?
    else {
        return Ok(ExitCode::SUCCESS);
    };
    let session = Session::new(args.session, &environment)?;
    let finished = session.run(Plan::new(bakefile, &[], &[])?, Options::new(Purpose::DryRun))?;
    ui::print(summary::dry_run(&finished.outcomes()))?;
    let store = session::open_store(&environment)?.for_dry_run();
    for job in finished.outcomes().iter().filter(|outcome| outcome.kind == "job") {
        let compiled = last_compiles(&store, environment.working_dir(), &job.name)?;
        if !compiled.is_empty() {
            ui::print(compiles::last_misses(&job.name, &compiled))?;
        }
    }
    Ok(finished.conclude())
}
