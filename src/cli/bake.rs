//! `vbake bake` and `vbake matrix`: one engine and one set of flags, with different defaults.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::flags::{as_in_buildx, non_empty, path_or_empty};
use super::session::{self, Session};
use super::{definition, targets, watch};
use crate::atomic;
use crate::bakefile::{Bakefile, Fallback};
use crate::buildx;
use crate::environment::Environment;
use crate::event::Outcome;
use crate::plan::{Plan, Selector};
use crate::steps::{Execution, Options, Purpose};
use crate::ui::{self, report, summary};

pub const BAKE_EXAMPLES: &str = "Examples:
  vbake bake                                   The `default` group or target
  vbake bake -f ci.hcl --push release          A group from another file, pushed
  vbake bake --set '*.args.VERSION=2' --print  The resolved definition; needs no engine";

pub const MATRIX_EXAMPLES: &str = "Examples:
  vbake matrix                                 Every wheel and job, or the `default` group
  vbake matrix --only torch=2.8                One variant, and the wheel if the rest are cached
  vbake matrix --rebuild 'gfx*' --report r.json
  vbake matrix -H ssh://build1 -H ssh://build2";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Defaults {
    /// Those of buildx.
    Bake,
    /// Those of a build server.
    Matrix,
}

#[derive(clap::Args, Default)]
#[group(skip)]
#[command(mut_args(as_in_buildx))]
pub struct Args {
    #[command(flatten)]
    pub definition: definition::Args,

    #[command(flatten)]
    running: Running,

    #[command(flatten)]
    pub session: session::Args,

    #[command(flatten)]
    reports: Reports,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Running")]
struct Running {
    /// Run at most N steps at once [default: what the engine's cores and memory allow]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// What a failure does to the other steps [default: fail-fast; for `matrix`, defer-error]
    #[arg(long, value_name = "MODE")]
    execution: Option<Execution>,

    /// Run only these steps and what they need: a name, a glob, or KEY=VALUE of a variant
    #[arg(long, value_name = "SEL")]
    only: Vec<Selector>,

    /// Run these steps although they are cached
    #[arg(long, value_name = "SEL")]
    rebuild: Vec<Selector>,

    /// Say what would run and why, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Compile every file, also in jobs that have `compile-cache`
    #[arg(long)]
    no_compile_cache: bool,

    /// Build and test again whenever a file is saved, until Ctrl-C
    #[arg(long)]
    watch: bool,

    /// Leave a target alone if all that it read is unchanged [default: true for `matrix`]
    #[arg(long)]
    skip_unchanged: Option<bool>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Reports, also written after a failure or an interrupt")]
struct Reports {
    /// Write each step's outcome as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Write each target's digests and provenance as JSON, as buildx does
    #[arg(long, value_name = "FILE", value_parser = path_or_empty())]
    metadata_file: Option<PathBuf>,

    /// Write JUnit XML, with a test case for each step
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Write the grid as Markdown, for a CI job's summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Write a web page that shows when each step ran, and the critical path
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

impl Args {
    pub fn is_dry_run(&self) -> bool {
        self.running.dry_run
    }
}

pub fn run(args: Args, defaults: Defaults, environment: &Environment) -> Result<ExitCode> {
    let fallback = match defaults {
        Defaults::Bake => Fallback::Refuse,
        Defaults::Matrix => Fallback::WheelsAndJobs,
    };
    match targets::load(&args.definition, &args.session, environment, fallback)? {
        Some(bakefile) => build(args, bakefile, defaults, environment),
        None => Ok(ExitCode::SUCCESS),
    }
}

pub fn build(
    args: Args,
    bakefile: Bakefile,
    defaults: Defaults,
    environment: &Environment,
) -> Result<ExitCode> {
    if args.running.watch && !watch::is_watched(environment) {
        return watch::run(&bakefile, &args.definition.files, &args.reports.paths(), environment);
    }
    let metadata_file = non_empty(&args.reports.metadata_file).cloned();
    let targets = buildx::Settings {
        wants_metadata: metadata_file.is_some(),
        origin: args.definition.remote().map(|remote| remote.url),
        ..buildx::Settings::default()
    };
    let printed = bakefile.printed.clone();
    let (code, mut results) = execute(args, bakefile, defaults, targets, environment)?;
    if let Some(path) = &metadata_file {
        targets::write_metadata(path, &results, environment)?;
    }
    let has_findings = targets::print(&mut results, printed.as_deref())?;
    Ok(if has_findings && code == ExitCode::SUCCESS { ExitCode::FAILURE } else { code })
}

/// Runs the steps and writes the reports. What the targets yield is left to the caller.
pub fn execute(
    args: Args,
    bakefile: Bakefile,
    defaults: Defaults,
    targets: buildx::Settings,
    environment: &Environment,
) -> Result<(ExitCode, buildx::Results)> {
    let Args { running, session, reports, .. } = args;
    let execution = match defaults {
        Defaults::Bake => Execution::FailFast,
        Defaults::Matrix => Execution::DeferError,
    };
    buildx::check_destinations(&bakefile, environment.working_dir())?;
    let sources = if targets.wants_metadata {
        targets::sources(&bakefile, environment.working_dir())
    } else {
        Vec::new()
    };
    let plan = Plan::new(bakefile, &running.only, &running.rebuild)?;
    let options = Options {
        purpose: if running.dry_run { Purpose::DryRun } else { Purpose::Build },
        execution: running.execution.unwrap_or(execution),
        step_limit: running.jobs.map(NonZeroUsize::get),
        skip_unchanged: running.skip_unchanged.unwrap_or(defaults == Defaults::Matrix),
        compile_cache: !running.no_compile_cache,
        reports: reports.paths(),
        targets: targets.clone(),
    };
    let session = Session::new(session, environment)?;
    let finished = session.run(plan, options)?;

    let outcomes = finished.outcomes();
    if running.dry_run {
        ui::print(summary::dry_run(&outcomes))?;
    } else if session.mode.shows_summary() {
        match defaults {
            Defaults::Bake => summary::totals(&outcomes, finished.elapsed),
            Defaults::Matrix => summary::grid(&outcomes, finished.elapsed),
        }
    }
    let code = finished.conclude();
    for (path, render) in reports.wanted() {
        atomic::write_or_stream(path, render(&outcomes, finished.elapsed))?;
    }
    let results = std::mem::take(&mut *targets.results());
    targets::record_sources(&sources, &results, environment)?;
    Ok((code, results))
}

type Render = fn(&[&Outcome], Duration) -> String;

impl Reports {
    fn paths(&self) -> Vec<PathBuf> {
        let paths = self.wanted().map(|(path, _)| path).chain(non_empty(&self.metadata_file));
        paths.cloned().collect()
    }

    fn wanted(&self) -> impl Iterator<Item = (&PathBuf, Render)> {
        let all: [(_, Render); 4] = [
            (&self.report, |outcomes, _| report::json(outcomes)),
            (&self.junit, report::junit),
            (&self.markdown, report::markdown),
            (&self.timeline, report::timeline),
        ];
        all.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render)))
    }
}
