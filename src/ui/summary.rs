//! What stands at the end of a run: the grid, and last of all each failure with its own log.

use std::time::Duration;

use indexmap::IndexMap;

use super::compiles;
use super::message::{last_line, note, render_error};
use super::table::table;
use super::text::{colour, dim, printable, tally};
use crate::error::Problem;
use crate::event::{Failure, Outcome, Status};
use crate::units;

/// A row for each step, and then the [`totals`].
pub fn grid(outcomes: &[&Outcome], elapsed: Duration) {
    let rows = outcomes.iter().map(|outcome| {
        let [name, variant, status, time, size] = cells(outcome);
        vec![name, variant, colour(outcome.status).apply_to(status).to_string(), time, size]
    });
    note(&format!("\n{}", table(&["STEP", "VARIANT", "STATUS", ">TIME", ">SIZE"], rows)));
    totals(outcomes, elapsed);
}

/// How many steps ended in each way, and the wheels that were written.
pub fn totals(outcomes: &[&Outcome], elapsed: Duration) {
    if let Some(line) = compiles::summary(outcomes) {
        note(&line);
    }
    note(&format!("{} in {}", tally(outcomes), units::duration(elapsed)));
    let wheels = outcomes.iter().filter(|outcome| outcome.kind == "wheel");
    for file in wheels.flat_map(|wheel| &wheel.artifacts) {
        note(&printable(&file.path));
    }
}

pub(super) fn cells(outcome: &Outcome) -> [String; 5] {
    let worked = !outcome.duration().is_zero();
    [
        outcome.name.clone(),
        printable(&outcome.variant).into_owned(),
        outcome.status.name().to_owned(),
        if worked { units::duration(outcome.duration()) } else { String::new() },
        outcome.size.map(units::size).unwrap_or_default(),
    ]
}

/// Each failure once, however many steps an unreachable engine or a missing input took with it.
pub fn failures(outcomes: &[&Outcome]) {
    let mut groups: IndexMap<_, (Vec<&str>, &Failure)> = IndexMap::new();
    for outcome in outcomes {
        let Some(failure) = &outcome.failure else { continue };
        let log = (!failure.last_lines.is_empty()).then(|| failed_work(outcome, failure));
        let group = groups.entry((format!("{:#}", failure.error), log));
        group.or_insert((Vec::new(), failure)).0.push(&outcome.name);
    }
    let mut last = None;
    for ((cause, log), (names, failure)) in groups {
        note("");
        if log.is_some() {
            note(&dim(format!("The end of `vbake logs {}`:", names[0])).to_string());
            for line in &failure.last_lines {
                note(&format!("{} {}", dim("|"), printable(line)));
            }
        }
        let who = match names[..] {
            [first, second, _, _, ..] => format!("{first}, {second} and {} more", names.len() - 2),
            _ => names.join(", "),
        };
        note(&render_error(
            last.insert(format!("{who}: {cause}")),
            Problem::within(&failure.error),
        ));
    }
    if let Some(cause) = last {
        last_line(&cause);
    }
}

/// Equal for targets that failed in a stage which they share: the output of that operation, which
/// each log numbers in its own way. Any other log is the step's own.
fn failed_work<'a>(outcome: &'a Outcome, failure: &'a Failure) -> Vec<&'a str> {
    let lines = || failure.last_lines.iter().filter_map(|line| line.split_once(' '));
    match lines().find(|(_, text)| outcome.kind == "target" && text.starts_with("ERROR: ")) {
        Some((failed, _)) => {
            lines().filter(|(it, _)| *it == failed).map(|(_, text)| text).collect()
        }
        None => vec![&outcome.name],
    }
}

/// For `--dry-run` and `vbake why`: what would become of each step.
pub fn dry_run(outcomes: &[&Outcome]) -> String {
    let width = outcomes.iter().map(|outcome| outcome.name.len()).max().unwrap_or_default();
    let line = |step: &&Outcome| {
        let verdict = if step.status == Status::Cached { "cached: " } else { "" };
        format!("{:width$}  {verdict}{}\n", step.name, printable(&step.reason))
    };
    outcomes.iter().filter(|outcome| outcome.failure.is_none()).map(line).collect()
}
