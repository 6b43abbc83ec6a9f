//! Arguments, wiring and exit codes. Each command has a file of its own.

mod audit;
mod bake;
mod build;
mod builder;
mod cache;
mod definition;
mod doctor;
mod flags;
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

use self::bake::Defaults;
use self::plugin::Invocation;
use crate::bakefile::{Bakefile, Definition};
use crate::engine::builder::Builder;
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
#[command(args_override_self = true, arg_required_else_help = true)]
struct Cli {
    /// The default of each command's `--builder`
    #[arg(long, value_name = "NAME", hide = true)]
    builder: Option<String>,
    /// As in buildx
    #[arg(short = 'D', long, global = true, hide = true)]
    #[arg(num_args = 0..=1, require_equals = true, value_parser = crate::bakefile::parse_bool)]
    debug: bool,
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
    #[command(alias = "f", after_help = bake::BAKE_EXAMPLES)]
    Bake(bake::Args),
    /// Build every variant and wheel, with a build server's defaults
    #[command(after_help = bake::MATRIX_EXAMPLES)]
    Matrix(bake::Args),
    /// Build one Dockerfile, as `docker buildx build` would
    #[command(alias = "b")]
    Build(Box<build::Args>),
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
    /// Manage BuildKit builders; each of these commands also works without `builder`
    #[command(subcommand, after_help = builder::EXAMPLES)]
    Builder(builder::Command),
    #[command(flatten)]
    OfBuilders(builder::Command),
    /// Take the place of buildx among Docker's plugins, or give it back
    #[command(subcommand)]
    Plugin(plugin::install::Command),
    /// Print vbake's version, and that of the buildx which it matches
    #[command(after_help = "Example:\n  vbake version")]
    Version,
    /// As in buildx, make `docker builder` an alias of `docker buildx`
    #[command(hide = true)]
    Install,
    /// As in buildx, remove that alias
    #[command(hide = true)]
    Uninstall,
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
    let report = |error: anyhow::Error| {
        ui::error(&error);
        exit_code(Fault::of(&error))
    };
    let invocation = Environment::capture()
        .and_then(|environment| Invocation::new(std::env::args_os().collect(), environment));
    let invocation = match invocation {
        Ok(invocation) => invocation,
        Err(error) => return report(error),
    };
    let code = run(&invocation).unwrap_or_else(report);
    // buildx does not tell these from other failures.
    let is_own_code = [Fault::Invalid, Fault::Unreachable].map(exit_code).contains(&code);
    if invocation.is_buildx && is_own_code { ExitCode::FAILURE } else { code }
}

fn run(invocation: &Invocation) -> Result<ExitCode> {
    if let Some(metadata) = invocation.metadata() {
        return ui::print(metadata).map(|()| ExitCode::SUCCESS);
    }
    let cli = match Cli::try_parse_from(&invocation.arguments) {
        Ok(cli) => cli,
        Err(error) => return invocation.reject(error),
    };
    ui::log::start(cli.verbose, invocation.environment.non_empty("RUST_LOG"));
    let mut variables = invocation.environment.variables().clone();
    variables.extend(cli.builder.map(|name| ("BUILDX_BUILDER".into(), name)));
    let environment = Environment::new(invocation.environment.working_dir(), variables);
    if invocation.is_buildx && cli.command.needs_other_driver(&environment) {
        plugin::forward::to_buildx_if_any(&environment)?;
    }
    match cli.command {
        Command::Wheel(args) => wheel::run(*args, &environment),
        Command::Bake(args) => bake::run(args, Defaults::Bake, &environment),
        Command::Matrix(args) => bake::run(args, Defaults::Matrix, &environment),
        Command::Build(args) => build::run(&args, &environment),
        Command::Audit(args) => audit::run(args),
        Command::Why(args) => why::run(args, &environment),
        Command::Logs(args) => logs::run(&args, &environment),
        Command::Shell(args) => shell::run(args, &environment),
        Command::Imagetools(args) => imagetools::run(args, &environment),
        Command::Builder(command) => builder::run(command, builder::Layout::Flat, &environment),
        Command::OfBuilders(command) => {
            builder::run(command, builder::Layout::Buildx, &environment)
        }
        Command::Plugin(command) => plugin::install::run(&command, &environment),
        Command::Version => ui::print(plugin::version()).map(|()| ExitCode::SUCCESS),
        Command::Install | Command::Uninstall if !invocation.is_buildx => {
            let problem = Problem::invalid("only `docker buildx` has this command");
            Err(problem.hint("use `vbake plugin install` or `vbake plugin uninstall`").into())
        }
        Command::Install => plugin::config::set_builder_alias(true, &environment),
        Command::Uninstall => plugin::config::set_builder_alias(false, &environment),
        Command::Cache(command) => cache::run(command, &environment),
        Command::Doctor(args) => doctor::run(&args, &environment),
        Command::Init(args) => init::run(args, &environment),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    }
}

impl Command {
    /// Whether it concerns a builder whose driver only buildx has.
    fn needs_other_driver(&self, environment: &Environment) -> bool {
        let builder = match self {
            Self::Bake(args) => &args.session.builder,
            Self::Build(args) => &args.builder,
            Self::Imagetools(args) => &args.builder,
            Self::OfBuilders(command) => return command.needs_other_driver(environment),
            _ => return false,
        };
        Builder::needs_other_driver(builder.as_deref(), environment)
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
