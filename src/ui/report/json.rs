//! `--report`: each step's outcome, in the format that docs/formats.md describes.

use std::borrow::Cow;
use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;

use crate::error::Fault;
use crate::event::{Artifact, CacheOutcome, Compile, Outcome, Status};
use crate::ui::compiles::count;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    steps: IndexMap<&'a str, Step<'a>>,
}

#[derive(Serialize)]
struct Step<'a> {
    kind: &'a str,
    status: Status,
    reason: &'a str,
    seconds: f64,
    host: Option<&'a str>,
    log: Option<Cow<'a, str>>,
    artifacts: &'a [Artifact],
    #[serde(skip_serializing_if = "Option::is_none")]
    compile_cache: Option<CompileCache<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure<'a>>,
}

#[derive(Serialize)]
struct CompileCache<'a> {
    hits: usize,
    misses: usize,
    uncacheable: usize,
    /// Slowest first.
    files: Vec<&'a Compile>,
}

impl<'a> CompileCache<'a> {
    fn of(compiles: &'a [Compile]) -> Option<Self> {
        let mut files = Vec::from_iter(compiles);
        files.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        (!files.is_empty()).then(|| Self {
            hits: count(compiles, CacheOutcome::Hit),
            misses: count(compiles, CacheOutcome::Miss),
            uncacheable: count(compiles, CacheOutcome::Uncacheable),
            files,
        })
    }
}

#[derive(Serialize)]
struct Failure<'a> {
    stage: &'a str,
    fault: Fault,
}

pub fn json(outcomes: &[&Outcome]) -> String {
    let steps = outcomes.iter().map(|outcome| {
        let step = Step {
            kind: outcome.kind,
            status: outcome.status,
            reason: &outcome.reason,
            seconds: outcome.duration().as_millis() as f64 / 1000.0,
            host: outcome.host.as_deref(),
            log: outcome.log.as_deref().map(Path::to_string_lossy),
            artifacts: &outcome.artifacts,
            compile_cache: CompileCache::of(&outcome.compiles),
            failure: (outcome.failure.as_ref())
                .map(|failure| Failure { stage: failure.stage, fault: Fault::of(&failure.error) }),
        };
        (outcome.name.as_str(), step)
    });
    let report = Report { version: 1, steps: steps.collect() };
    serde_json::to_string_pretty(&report).expect("the report holds only text and numbers") + "\n"
}
