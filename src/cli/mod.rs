//! Arguments, wiring and exit codes. Each command has a file of its own.

mod bake;
mod definition;
mod session;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::environment::Environment;
use crate::error::Fault;
use crate::ui;

/// Builds every torch and GPU variant of a project in containers, and assembles one proven wheel.
#[derive(Parser)]
#[command(name = "vbake", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Build images, jobs and wheels, as `docker buildx bake` would
    Bake(bake::Args),
    /// Build every variant and wheel, with a build server's defaults
    Matrix(bake::Args),
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    run(cli).unwrap_or_else(|error| {
        ui::error(&error);
        exit_code(Fault::of(&error))
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    let environment = Environment::capture()?;
    match cli.command {
        Command::Bake(args) => bake::run(args, bake::Flavour::Bake, &environment),
        Command::Matrix(args) => bake::run(args, bake::Flavour::Matrix, &environment),
    }
}

/// Runs `work` to its end. Commands that wait for no engine start no runtime.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    crate::registry::tls_provider();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A read of standard input, or of a frozen engine, must not hold the exit back.
    runtime.shutdown_background();
    outcome
}

fn exit_code(fault: Fault) -> ExitCode {
    ExitCode::from(match fault {
        Fault::Failed => 1,
        Fault::Invalid => 2,
        Fault::Unreachable => 3,
    })
}
