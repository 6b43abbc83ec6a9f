//! What stands at the end of a run: the grid, and last of all each failure with its own log.

use std::time::Duration;

use super::message::{render_titled, say};
use super::table::table;
use super::text::{colour, dim, printable, tally};
use crate::error::Problem;
use crate::event::{Failure, Outcome, Status};
use crate::units;

/// A row for each step, and the wheels that were written.
pub fn grid(outcomes: &[&Outcome], elapsed: Duration) {
    let rows = outcomes.iter().map(|outcome| {
        let [name, variant, status, time, size] = cells(outcome);
        vec![name, variant, colour(outcome.status).apply_to(status).to_string(), time, size]
    });
    say(&format!("\n{}", table(&["STEP", "VARIANT", "STATUS", ">TIME", ">SIZE"], rows)));
    totals(outcomes, elapsed);
}

pub fn totals(outcomes: &[&Outcome], elapsed: Duration) {
    say(&format!("{} in {}", tally(outcomes.iter().copied()), units::duration(elapsed)));
    let wheels = outcomes.iter().filter(|outcome| outcome.kind == "wheel");
    wheels.flat_map(|wheel| &wheel.artifacts).for_each(|wheel| say(&printable(&wheel.path)));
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
    let mut groups: indexmap::IndexMap<_, (Vec<&str>, &Failure)> = indexmap::IndexMap::new();
    for outcome in outcomes {
        let Some(failure) = &outcome.failure else { continue };
        let has_own_log = (!failure.last_lines.is_empty()).then_some(&outcome.name);
        let group = groups.entry((format!("{:#}", failure.error), has_own_log));
        group.or_insert((Vec::new(), failure)).0.push(&outcome.name);
    }
    for ((cause, log), (names, failure)) in groups {
        say("");
        if let Some(name) = log {
            say(&dim(format!("The end of `vbake logs {name}`:")).to_string());
            failure
                .last_lines
                .iter()
                .for_each(|line| say(&format!("{} {}", dim("|"), printable(line))));
        }
        let who = match names[..] {
            [first, second, _, _, ..] => format!("{first}, {second} and {} more", names.len() - 2),
            _ => names.join(", "),
        };
        say(&render_titled(&format!("{who}: {cause}"), Problem::within(&failure.error)));
    }
}

/// For `--dry-run` and `vbake why`: what would become of each step.
pub fn forecast(outcomes: &[&Outcome]) -> String {
    let width = outcomes.iter().map(|outcome| outcome.name.len()).max().unwrap_or_default();
    let line = |step: &&Outcome| {
        let verdict = if step.status == Status::Cached { "cached: " } else { "" };
        format!("{:width$}  {verdict}{}\n", step.name, printable(&step.reason))
    };
    outcomes.iter().filter(|outcome| outcome.failure.is_none()).map(line).collect()
}
