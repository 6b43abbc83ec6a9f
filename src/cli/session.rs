//! What every command that runs a plan has in common: hosts, store, progress, signals, exit code.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{block_on, exit_code};
use crate::engine::connect;
use crate::environment::Environment;
use crate::error::{Fault, Problem};
use crate::event::{Event, Events, Outcome, Status};
use crate::plan::Plan;
use crate::steps::{self, Options, Purpose, Setup};
use crate::store::{CacheSpec, Retention, SharedCaches, Store};
use crate::ui::{self, Mode, Progress, summary};
use crate::units;

pub const INTERRUPTED: u8 = 130;
const DEFAULT_STORE_SIZE: u64 = 50 << 30;

#[derive(clap::Args, Default)]
#[group(skip)]
#[command(next_help_heading = "Engines")]
pub struct Hosts {
    /// Use this engine: unix://, tcp://, ssh://, k8s://CONTEXT/NAMESPACE or a Docker context;
    /// repeat it for several [default: Docker's own]
    #[arg(short = 'H', long = "host", value_name = "URL")]
    pub addresses: Vec<String>,
}

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub hosts: Hosts,

    /// Build targets with this builder, Docker context or buildkitd address [env: BUILDX_BUILDER]
    #[arg(long, value_name = "NAME")]
    pub builder: Option<String>,

    /// Share results through `type=local,dir=DIR` or `type=registry,ref=REPOSITORY`; add
    /// `,mode=read` for builds that are not to write to it [env: VBAKE_RESULT_CACHE]
    #[arg(long, value_name = "SPEC", help_heading = "Running")]
    result_cache: Vec<CacheSpec>,

    /// How to show progress [default: auto] [env: BUILDKIT_PROGRESS]
    #[arg(long, value_name = "MODE", help_heading = "Running")]
    pub progress: Option<Mode>,
}

pub struct Session<'a> {
    args: Args,
    environment: &'a Environment,
    pub mode: Mode,
}

pub struct Finished {
    outcomes: Vec<Arc<Outcome>>,
    pub elapsed: Duration,
    was_interrupted: bool,
}

impl<'a> Session<'a> {
    pub fn new(mut args: Args, environment: &'a Environment) -> Result<Self> {
        let mode = match (args.progress, environment.non_empty("BUILDKIT_PROGRESS")) {
            (Some(mode), _) if mode != Mode::Auto => mode,
            (_, None) => Mode::Auto,
            (_, Some(name)) => Mode::from_str(name, true).map_err(|_| {
                Problem::invalid(format!("BUILDKIT_PROGRESS is `{name}`, which is not a mode"))
                    .hint("use auto, tty, plain, quiet or rawjson")
            })?,
        };
        if args.result_cache.is_empty() {
            let given = environment.non_empty("VBAKE_RESULT_CACHE").map(str::parse::<CacheSpec>);
            args.result_cache.extend(given.transpose().context("in VBAKE_RESULT_CACHE")?);
        }
        Ok(Self { args, environment, mode })
    }

    pub fn run(&self, plan: Plan, mut options: Options) -> Result<Finished> {
        let environment = self.environment;
        let (stopwatch, began) = (Instant::now(), SystemTime::now());
        let max_size = store_limit(environment)?;
        let (store, is_dry) =
            (open_store(environment)?, matches!(options.purpose, Purpose::DryRun));
        let store = Arc::new(if is_dry { store.for_dry_run() } else { store });
        raise_open_file_limit();
        let caches = &self.args.result_cache;
        // A cache in the project's folder is, like a report, no job's input.
        options.reports.extend(caches.iter().filter_map(CacheSpec::folder).map(Into::into));

        options.targets.builder.clone_from(&self.args.builder);
        options.targets.wants_raw_status = self.mode == Mode::Rawjson;

        let mode = match (&options.purpose, self.mode) {
            (Purpose::DryRun, _) => Mode::Quiet,
            // The terminal will be the container's.
            (Purpose::Shell(..), Mode::Auto | Mode::Tty) => Mode::Plain,
            (_, mode) => mode,
        };
        // With no TERM, as with a dumb one, the live view would draw nothing, not even a warning.
        let progress =
            Progress::start(mode, matches!(environment.get("TERM"), None | Some("dumb")));
        let interrupt = CancellationToken::new();
        watch_signals(interrupt.clone(), progress.events(), environment)?;
        let outcomes = block_on(async {
            let hosts = connect::hosts(&self.args.hosts.addresses, environment)?;
            let warnings = progress.events();
            let warn = move |problem| warnings.send(Event::Warning(problem));
            let shared_caches = SharedCaches::new(caches, &store, environment, warn);
            let (environment, store, events) =
                (environment.clone(), store.clone(), progress.events());
            let setup = Setup { plan, environment, options, store, shared_caches, hosts, events };
            steps::run(setup, &interrupt).await
        });
        drop(progress);
        let finished = Finished {
            outcomes: outcomes?,
            elapsed: stopwatch.elapsed(),
            was_interrupted: interrupt.is_cancelled(),
        };
        // Nothing is left to wind down, so from here on the first signal ends the process.
        interrupt.cancel();

        let has_grown = finished.outcomes.iter().any(|outcome| outcome.status != Status::Cached);
        if has_grown
            && !is_dry
            && let Err(error) = trim(&store, max_size, began)
        {
            ui::warning(&Problem::flatten(&error.context("cannot keep the store within its size")));
        }
        Ok(finished)
    }
}

impl Finished {
    pub fn outcomes(&self) -> Vec<&Outcome> {
        self.outcomes.iter().map(Arc::as_ref).collect()
    }

    /// Shows the failures, and gives the exit code.
    pub fn conclude(&self) -> ExitCode {
        summary::failures(&self.outcomes());
        if self.was_interrupted {
            return ExitCode::from(INTERRUPTED);
        }
        // A real failure outranks a lost engine: trying again would not mend it.
        let failures = self.outcomes.iter().filter_map(|outcome| outcome.failure.as_ref());
        failures.map(|failure| Fault::of(&failure.error)).min().map_or(ExitCode::SUCCESS, exit_code)
    }
}

pub fn open_store(environment: &Environment) -> Result<Store> {
    Store::open(&Store::locate(environment)?)
}

pub fn store_limit(environment: &Environment) -> Result<u64> {
    let given = environment.non_empty("VBAKE_CACHE_MAX_SIZE").map(units::parse_size);
    Ok(given.transpose().context("in VBAKE_CACHE_MAX_SIZE")?.unwrap_or(DEFAULT_STORE_SIZE))
}

/// Prunes to the limit, sparing what this run has used.
fn trim(store: &Store, max_size: u64, run_began: SystemTime) -> Result<()> {
    if store.size()? > max_size {
        store.prune(Retention { max_size, max_age: None }, Some(run_began))?;
    }
    Ok(())
}

/// Each waiting job holds a lock, and the usual soft limit is only 1,024.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The first signal cancels the run. A second ends the process, whatever it is waiting for.
fn watch_signals(
    interrupt: CancellationToken,
    events: Events,
    environment: &Environment,
) -> Result<()> {
    // The handlers stay for good, so their listener must outlive the run's own runtime.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupts, mut terminations) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let mut docker = Box::pin(super::plugin::docker_interrupted(environment));
    let listening = async move {
        loop {
            let name = tokio::select! {
                biased;
                _ = interrupts.recv() => "Ctrl-C",
                _ = terminations.recv() => "SIGTERM",
                () = &mut docker, if !interrupt.is_cancelled() => "docker",
            };
            if interrupt.is_cancelled() {
                std::process::exit(INTERRUPTED.into());
            }
            events.send(Event::Notice(format!(
                "interrupted by {name}: stopping; a second one exits at once"
            )));
            interrupt.cancel();
        }
    };
    std::thread::spawn(move || runtime.block_on(listening));
    Ok(())
}
