//! `vbake shell`: a job's container, with its inputs in place.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use futures::FutureExt;

use super::generated::own_or_last;
use super::session::{self, Session};
use super::{definition, one_name, only_step};
use crate::bakefile::{Definition, Fallback, Kind};
use crate::environment::Environment;
use crate::error::Problem;
use crate::plan::Plan;
use crate::steps::{Options, Purpose, Terminal};
use crate::ui::attach;

#[derive(clap::Args)]
#[command(mut_args(|arg| one_name(arg, "The job")))]
#[command(after_help = "The job's script is in VBAKE_RUN. Nothing done in the shell is kept.

Examples:
  vbake shell torch28                    Then `sh -exc \"$VBAKE_RUN\"` repeats the failure
  vbake shell torch28 -- g++ --version   One command, whose exit code is passed on")]
pub struct Args {
    #[command(flatten)]
    definition: definition::Args,

    #[command(flatten)]
    session: session::Args,

    /// Run this instead of a shell
    #[arg(last = true, value_name = "COMMAND", help_heading = "Running")]
    command: Vec<String>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let Some((bakefile, environment)) =
        own_or_last(&args.definition, environment, Fallback::Refuse)?
    else {
        return Ok(ExitCode::SUCCESS);
    };
    let job = only_step(&bakefile)?;
    check_has_container(job)?;

    let code = Arc::new(AtomicU8::new(0));
    let last_code = code.clone();
    let terminal = Terminal {
        command: args.command,
        size: attach::terminal_size(),
        attach: Arc::new(move |process| {
            let code = code.clone();
            async move {
                code.store(attach::attach(process).await? as u8, Ordering::Relaxed);
                Ok(())
            }
            .boxed()
        }),
    };
    let options = Options::new(Purpose::Shell(job.name.clone(), terminal));
    let finished =
        Session::new(args.session, &environment)?.run(Plan::new(bakefile, &[], &[])?, options)?;
    Ok(match last_code.load(Ordering::Relaxed) {
        0 => finished.conclude(),
        code => ExitCode::from(code),
    })
}

fn check_has_container(step: &Definition) -> Result<(), Problem> {
    let what = match step.kind() {
        _ if !step.when => "off, as its `when` is false".to_owned(),
        Kind::Job => return Ok(()),
        kind => format!("a {kind}"),
    };
    let problem = Problem::invalid(format!("{} is {what}", step.name)).at(step.place.clone());
    Err(problem.hint("only a job that can run has a container to open"))
}
