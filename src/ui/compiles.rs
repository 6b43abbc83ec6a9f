//! The compile cache's hits, misses and slowest files, in words.

use std::time::Duration;

use super::text::printable;
use crate::event::{CacheOutcome, Compile, Outcome};
use crate::units;

const SLOWEST_IN_SUMMARY: usize = 3;
const MISSES_EXPLAINED: usize = 20;

pub(super) fn count<'a>(
    compiles: impl IntoIterator<Item = &'a Compile>,
    of: CacheOutcome,
) -> usize {
    compiles.into_iter().filter(|compile| compile.outcome == of).count()
}

/// Such as `30 hits, 2 misses`.
pub(super) fn counts<'a>(compiles: impl IntoIterator<Item = &'a Compile> + Clone) -> String {
    let [hits, misses, uncacheable] =
        [CacheOutcome::Hit, CacheOutcome::Miss, CacheOutcome::Uncacheable]
            .map(|outcome| count(compiles.clone(), outcome));
    let mut text = format!("{hits} {}", if hits == 1 { "hit" } else { "hits" });
    text += &format!(", {misses} {}", if misses == 1 { "miss" } else { "misses" });
    if uncacheable > 0 {
        text += &format!(", {uncacheable} uncacheable");
    }
    text
}

/// The files that were really compiled, each with its step's name, slowest first.
pub(super) fn slowest<'a>(outcomes: &[&'a Outcome]) -> Vec<(&'a str, &'a Compile)> {
    let mut compiled = Vec::new();
    for outcome in outcomes {
        let misses = outcome.compiles.iter().filter(|it| it.outcome != CacheOutcome::Hit);
        compiled.extend(misses.map(|compile| (outcome.name.as_str(), compile)));
    }
    compiled.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    compiled
}

/// The figure comes from a container, and may be anything.
pub(super) fn time(compile: &Compile) -> String {
    units::duration(Duration::try_from_secs_f32(compile.seconds as f32).unwrap_or_default())
}

/// One line for the whole run, unless no compile went through a cache.
pub(super) fn summary(outcomes: &[&Outcome]) -> Option<String> {
    let all = outcomes.iter().flat_map(|outcome| &outcome.compiles);
    all.clone().next()?;
    let slowest = slowest(outcomes)
        .into_iter()
        .take(SLOWEST_IN_SUMMARY)
        .map(|(step, compile)| format!("{} ({step}, {})", printable(&compile.file), time(compile)));
    let slowest = Vec::from_iter(slowest).join(", ");
    let lead = if slowest.is_empty() { "" } else { "; slowest: " };
    Some(format!("compile cache: {}{lead}{slowest}", counts(all)))
}

/// For `vbake why`: why each file was compiled when `step` last ran.
pub fn last_misses(step: &str, compiles: &[Compile]) -> String {
    let mut text = format!("\nThe compile cache in the last run of {step}: {}\n", counts(compiles));
    let mut misses = compiles.iter().filter(|compile| compile.outcome != CacheOutcome::Hit);
    for Compile { file, reason, .. } in misses.by_ref().take(MISSES_EXPLAINED) {
        text += &format!("  {}: {}\n", printable(file), printable(reason));
    }
    if let more @ 1.. = misses.count() {
        text += &format!("  and {more} more, which `--report` lists\n");
    }
    text
}
