//! `vbake bake` and `vbake matrix`: one engine and one set of flags, with different defaults.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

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
pub enum Flavour {
    /// With buildx's defaults.
    Bake,
    /// With a build server's.
    Matrix,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub definition: definition::Args,

    #[command(flatten)]
    running: Running,

    #[command(flatten)]
    session: session::Args,

    #[command(flatten)]
    reports: Reports,
}

#[derive(clap::Args)]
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
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    skip_unchanged: Option<bool>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports, also written after a failure or an interrupt")]
struct Reports {
    /// Write each step's outcome as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Write each target's digests and provenance as JSON, as buildx does
    #[arg(long, value_name = "FILE")]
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

pub fn run(args: Args, flavour: Flavour, environment: &Environment) -> Result<ExitCode> {
    let fallback = match flavour {
        Flavour::Bake => Fallback::Refuse,
        Flavour::Matrix => Fallback::WheelsAndJobs,
    };
    match targets::load(&args.definition, &args.session, environment, fallback)? {
        Some(bakefile) => build(args, bakefile, flavour, environment),
        None => Ok(ExitCode::SUCCESS),
    }
}

pub fn build(
    args: Args,
    bakefile: Bakefile,
    flavour: Flavour,
    environment: &Environment,
) -> Result<ExitCode> {
    let Args { definition, running, session, reports } = args;
    let report_paths = reports.wanted().map(|(path, _)| path).chain(&reports.metadata_file);
    let report_paths = Vec::from_iter(report_paths.cloned());
    if running.watch && !watch::is_watched(environment) {
        return watch::run(&bakefile, &definition.files, &report_paths, environment);
    }
    let execution = match flavour {
        Flavour::Bake => Execution::FailFast,
        Flavour::Matrix => Execution::DeferError,
    };
    buildx::check_destinations(&bakefile, environment.working_dir())?;
    let targets = buildx::Settings {
        wants_metadata: reports.metadata_file.is_some(),
        origin: definition.remote().map(|remote| remote.url),
        ..buildx::Settings::default()
    };
    let printed = bakefile.printed.clone();
    let plan = Plan::new(bakefile, &running.only, &running.rebuild)?;
    let options = Options {
        purpose: if running.dry_run { Purpose::DryRun } else { Purpose::Build },
        execution: running.execution.unwrap_or(execution),
        step_limit: running.jobs.map(NonZeroUsize::get),
        skip_unchanged: running.skip_unchanged.unwrap_or(flavour == Flavour::Matrix),
        compile_cache: !running.no_compile_cache,
        reports: report_paths,
        targets: targets.clone(),
    };
    let session = Session::new(session, environment)?;
    let finished = session.run(plan, options)?;

    let outcomes = finished.outcomes();
    if running.dry_run {
        ui::print(summary::dry_run(&outcomes))?;
    } else if session.mode.shows_summary() {
        match flavour {
            Flavour::Bake => summary::totals(&outcomes, finished.elapsed),
            Flavour::Matrix => summary::grid(&outcomes, finished.elapsed),
        }
    }
    let code = finished.conclude();
    for (path, render) in reports.wanted() {
        atomic::write_or_stream(path, render(&outcomes, finished.elapsed))?;
    }
    let mut results = targets.results();
    if let Some(path) = &reports.metadata_file {
        targets::write_metadata(path, &results, environment)?;
    }
    let has_findings = targets::print(&mut results, printed.as_deref())?;
    Ok(if has_findings && code == ExitCode::SUCCESS { ExitCode::FAILURE } else { code })
}

type Render = fn(&[&Outcome], Duration) -> String;

impl Reports {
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
