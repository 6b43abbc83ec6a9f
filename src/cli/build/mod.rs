//! `vbake build`: `docker buildx build`, as a definition of one target that is run as any other.

mod args;
mod context;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

pub use self::args::Args;
use self::context::Context;
use super::bake::{self, Defaults};
use super::flags::non_empty;
use super::targets;
use crate::bakefile::{Bakefile, Body, SingleTarget};
use crate::buildx::{Results, Settings};
use crate::environment::Environment;
use crate::error::Problem;
use crate::{atomic, ui};

pub fn run(args: &Args, environment: &Environment) -> Result<ExitCode> {
    let (iidfile, metadata_file) = (non_empty(&args.iidfile), non_empty(&args.metadata_file));
    let mut bake = bake::Args::default();
    bake.session.builder.clone_from(&args.builder);
    bake.session.progress = args.progress()?;
    args.warnings().for_each(|warning| ui::warning(&warning));

    let context = Context::new(&args.context, args.file.as_deref(), environment)?;
    let mut target = args.target(environment)?;
    context.describe(&mut target);
    let (bakefile, warnings) = target.resolve(args.allowed(), environment)?;
    warnings.iter().for_each(ui::warning);
    if let Some(path) = iidfile {
        check_has_image(&bakefile)?;
        // The id of an earlier build must not outlive a failure of this one.
        if path.is_file() && !atomic::is_stream(path) {
            match fs_err::remove_file(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
    }

    let settings = Settings { wants_metadata: metadata_file.is_some(), ..Settings::default() };
    let (code, mut results) = bake::execute(bake, bakefile, Defaults::Bake, settings, environment)?;
    if code != ExitCode::SUCCESS {
        return Ok(code);
    }
    let mut metadata = results.metadata.remove(SingleTarget::NAME).unwrap_or_default();
    let ids = ["containerimage.config.digest", "containerimage.digest"];
    let id = ids.iter().find_map(|key| metadata.get(*key).and_then(Value::as_str));
    let id = id.unwrap_or_default().to_owned();
    if let Some(path) = iidfile {
        atomic::write_or_stream(path, &id)?;
    }
    if let Some(path) = metadata_file {
        metadata.extend(targets::warnings_entry(&results, environment)?);
        atomic::write_or_stream(path, serde_json::to_vec_pretty(&metadata)?)?;
    }
    print(&mut results, args.is_quiet().then_some(&id))
}

fn check_has_image(bakefile: &Bakefile) -> Result<(), Problem> {
    let Body::Target(target) = &bakefile.steps[SingleTarget::NAME].body else { return Ok(()) };
    match target.outputs.iter().find(|output| matches!(&*output.kind, "local" | "tar")) {
        Some(output) => Err(Problem::invalid(format!(
            "a `{}` output has no image id for --iidfile",
            output.kind
        ))),
        None => Ok(()),
    }
}

/// Prints the one thing that belongs on standard output: an answer, an archive or the image's id.
fn print(results: &mut Results, id: Option<&String>) -> Result<ExitCode> {
    if let Some(answer) = results.answers.get(SingleTarget::NAME) {
        match answer.call.format.as_deref() {
            Some("json") => ui::print(format!("{:#}\n", answer.json))?,
            _ => ui::print(&answer.text)?,
        }
        return Ok(if answer.is_adverse { ExitCode::FAILURE } else { ExitCode::SUCCESS });
    }
    match (&mut results.for_stdout, id) {
        (Some(archive), _) => ui::print_from(archive)?,
        (None, Some(id)) => ui::print(format!("{id}\n"))?,
        (None, None) => {}
    }
    Ok(ExitCode::SUCCESS)
}
