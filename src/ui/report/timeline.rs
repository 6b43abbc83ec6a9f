//! `--timeline`: one self-contained page that shows where the time went.

use std::time::Duration;

use super::{escape, last_lines};
use crate::event::Outcome;
use crate::ui::compiles;
use crate::ui::text::tally;
use crate::units;

const STYLE: &str = include_str!("timeline.css");
const SLOWEST_FILES: usize = 20;

pub fn timeline(outcomes: &[&Outcome], elapsed: Duration) -> String {
    let path = critical_path(outcomes);
    let mut order: Vec<usize> = (0..outcomes.len()).collect();
    order.sort_by_key(|&id| (outcomes[id].duration().is_zero(), outcomes[id].began));
    let rows: String =
        order.iter().map(|&id| row(outcomes, id, path.contains(&id), elapsed)).collect();

    let names: Vec<String> = path.iter().map(|&id| escape(&outcomes[id].name)).collect();
    let work: Duration = path.iter().map(|&id| outcomes[id].duration()).sum();
    let ticks: String =
        (0..=4).map(|n| format!("<span>{}</span>", units::duration(elapsed * n / 4))).collect();
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>vbake timeline</title>
<style>
{STYLE}</style>
<h1>{totals} in {elapsed}</h1>
<p>The critical path, outlined below, holds {work} of work: <b>{names}</b>.
A thin line is time spent waiting for room.</p>
<table>
<tr><th>Step<th>Status<th class="time">Time<th><div class="axis">{ticks}</div><th>Reason
{rows}</table>
{compiles}{failures}</html>
"#,
        totals = tally(outcomes),
        elapsed = units::duration(elapsed),
        work = units::duration(work),
        names = names.join(" → "),
        compiles = compile_cache(outcomes),
        failures = outcomes.iter().filter_map(|outcome| failure(outcome)).collect::<String>(),
    )
}

/// The step that ended last, preceded by the dependency that it waited longest for, and so on.
fn critical_path(outcomes: &[&Outcome]) -> Vec<usize> {
    let last_of = |ids: &mut dyn Iterator<Item = usize>| ids.max_by_key(|&id| outcomes[id].ended);
    let worked = |id: &usize| !outcomes[*id].duration().is_zero();
    let last = last_of(&mut (0..outcomes.len()).filter(worked));
    let before = |&id: &usize| last_of(&mut outcomes[id].dependencies.iter().copied());
    let mut path: Vec<usize> = std::iter::successors(last, before).collect();
    path.reverse();
    path
}

fn row(outcomes: &[&Outcome], id: usize, is_critical: bool, elapsed: Duration) -> String {
    let outcome = outcomes[id];
    let span = |class: &str, from: Duration, to: Duration| {
        let percent = |time: Duration| 100.0 * time.div_duration_f64(elapsed.max(outcome.ended));
        let (left, width) = (percent(from), percent(to.saturating_sub(from)));
        format!(r#"<i class="{class}" style="left:{left:.2}%;width:{width:.2}%"></i>"#)
    };
    let (mut time, mut bars) = (String::new(), String::new());
    if !outcome.duration().is_zero() {
        let ready = outcome.dependencies.iter().map(|&id| outcomes[id].ended).max();
        time = units::duration(outcome.duration());
        bars = span("wait", ready.unwrap_or_default(), outcome.began)
            + &span("work", outcome.began, outcome.ended);
    }
    format!(
        "<tr class=\"{status}{critical}\" title=\"{host}\"><td>{name}<td class=\"status\">{status}\
         <td class=\"time\">{time}<td class=\"lane\"><div>{bars}</div><td class=\"reason\">{reason}\n",
        status = outcome.status.name(),
        critical = if is_critical { " critical" } else { "" },
        host = escape(outcome.host.as_deref().unwrap_or_default()),
        name = escape(&outcome.name),
        reason = escape(&outcome.reason),
    )
}

/// Each job's hits and misses, and the files that took longest.
fn compile_cache(outcomes: &[&Outcome]) -> String {
    let mut counts = String::new();
    for job in outcomes.iter().filter(|outcome| !outcome.compiles.is_empty()) {
        counts += &format!("<li>{}: {}\n", escape(&job.name), compiles::counts(&job.compiles));
    }
    if counts.is_empty() {
        return counts;
    }
    let mut rows = String::new();
    for (step, compile) in compiles::slowest(outcomes).into_iter().take(SLOWEST_FILES) {
        let [step, file, reason] = [step, &compile.file, &compile.reason].map(escape);
        let time = compiles::time(compile);
        rows += &format!(
            "<tr><td>{step}<td>{file}<td class=\"time\">{time}<td class=\"reason\">{reason}\n"
        );
    }
    format!(
        "<h2>Compile cache</h2>\n<ul>\n{counts}</ul>\n<table>\n\
         <tr><th>Step<th>Slowest files<th class=\"time\">Time<th>Reason\n{rows}</table>\n"
    )
}

fn failure(outcome: &Outcome) -> Option<String> {
    let log = escape(&last_lines(outcome.failure.as_ref()?));
    Some(format!(
        "<h2>{}</h2>\n<pre>{log}\n\n{}</pre>\n",
        escape(&outcome.name),
        escape(&outcome.reason)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_path_follows_the_last_dependency() {
        let step = |dependencies: &[usize], began, ended| Outcome {
            dependencies: dependencies.to_vec(),
            began: Duration::from_secs(began),
            ended: Duration::from_secs(ended),
            ..Outcome::default()
        };
        let steps = [step(&[], 0, 2), step(&[], 0, 5), step(&[0], 2, 9), step(&[1, 2], 9, 10)];
        assert_eq!(critical_path(&steps.each_ref()), [0, 2, 3]);
    }
}
