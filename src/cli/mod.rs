//! Arguments, wiring and exit codes. Each command has a file of its own.

mod audit;
mod bake;
mod builder;
mod cache;
mod definition;
mod doctor;
mod generated;
mod imagetools;
mod init;
mod logs;
mod manual;
mod plugin;
mod session;
mod shell;
mod targets;
mod watch;
mod wheel;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::bakefile::{Bakefile, Definition};
use crate::environment::Environment;
use crate::error::{Fault, Problem};
use crate::ui;

const EXAMPLES: &str = "Examples:
  vbake wheel                      Make one wheel of this project, for torch 2.6 to 2.10
  vbake init                       Write a first definition for a torch extension
  vbake matrix                     Build every variant, and the wheel
  vbake bake --push release        Do what `docker buildx bake` would

Exit codes: 0 success; 1 a step failed; 2 a bad command line or definition; 3 an engine, registry \
or download was unreachable; 130 interrupted.";

/// Builds every torch and GPU variant of a project in containers, and assembles one proven wheel.
#[derive(Parser)]
#[command(name = "vbake", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log cache decisions and timings; with -vv, each request too
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 1000)]
    verbose: u8,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Make one wheel for several versions of torch, from a project as it stands
    Wheel(Box<wheel::Args>),
    /// Build images, jobs and wheels, as `docker buildx bake` would
    #[command(after_help = bake::BAKE_EXAMPLES)]
    Bake(bake::Args),
    /// Build every variant and wheel, with a build server's defaults
    #[command(after_help = bake::MATRIX_EXAMPLES)]
    Matrix(bake::Args),
    /// Say whether a step would run, and name what has changed
    Why(why::Args),
    /// Print a step's last log
    Logs(logs::Args),
    /// Open a shell in a job's container, with its inputs in place
    Shell(shell::Args),
    /// Show and check a wheel or library: variants, GPU targets, needs, tag and RECORD
    Audit(audit::Args),
    /// Inspect, join and retag images in registries
    Imagetools(imagetools::Args),
    /// Manage BuildKit builders
    #[command(subcommand)]
    Builder(builder::Command),
    /// List or prune the store of results
    #[command(subcommand)]
    Cache(cache::Command),
    /// Check the engines, their features, the disks and the store
    Doctor(doctor::Args),
    /// Write a first definition for a torch extension
    Init(init::Args),
    /// Print a completion script for a shell
    Completions(manual::Completions),
    /// Print or install the manual pages
    Man(manual::Man),
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        ui::error(&error);
        exit_code(Fault::of(&error))
    })
}

fn run() -> Result<ExitCode> {
    let (arguments, environment) =
        plugin::own_invocation(std::env::args_os().collect(), Environment::capture()?)?;
    if arguments.get(1).is_some_and(|first| first == plugin::METADATA_COMMAND) {
        return ui::print(plugin::metadata()).map(|()| ExitCode::SUCCESS);
    }
    let cli = Cli::parse_from(arguments);
    ui::log::start(cli.verbose, environment.non_empty("RUST_LOG"));
    match cli.command {
        Command::Wheel(args) => wheel::run(*args, &environment),
        Command::Bake(args) => bake::run(args, bake::Flavour::Bake, &environment),
        Command::Matrix(args) => bake::run(args, bake::Flavour::Matrix, &environment),
        Command::Audit(args) => audit::run(args),
        Command::Why(args) => why::run(args, &environment),
        Command::Logs(args) => logs::run(&args, &environment),
        Command::Shell(args) => shell::run(args, &environment),
        Command::Imagetools(args) => imagetools::run(args, &environment),
        Command::Builder(command) => builder::run(command, &environment),
        Command::Cache(command) => cache::run(command, &environment),
        Command::Doctor(args) => doctor::run(&args, &environment),
        Command::Init(args) => init::run(args, &environment),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    }
}

/// Runs `work` to its end. Commands that wait for no engine start no runtime.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    crate::registry::tls_provider();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input, or of a frozen engine, must not hold the exit back.
    runtime.shutdown_background();
    outcome
}

/// Narrows the definition's list of names to exactly one, and stops listing the flags that only
/// shape a build's outputs. They are still taken, so that a build's command line can be reused.
fn one_name(argument: clap::Arg, help: &'static str) -> clap::Arg {
    match argument.get_id().as_str() {
        "names" => argument.required(true).num_args(1).action(clap::ArgAction::Set).help(help),
        "load" | "push" | "sbom" | "provenance" | "policy" | "call" | "check" => {
            argument.hide(true)
        }
        _ => argument,
    }
}

/// The one step that was named, for a command that cannot work on a whole matrix or group.
fn only_step(bakefile: &Bakefile) -> Result<&Definition, Problem> {
    match &bakefile.requested[..] {
        [name] => Ok(&bakefile.steps[name]),
        names => Err(Problem::invalid(format!("that name stands for {} steps", names.len()))
            .hint(format!("name one of {}", names.join(", ")))),
    }
}

fn exit_code(fault: Fault) -> ExitCode {
    ExitCode::from(match fault {
        Fault::Failed => 1,
        Fault::Invalid => 2,
        Fault::Unreachable => 3,
    })
}
