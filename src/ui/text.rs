//! How statuses and untrusted lines are put on a terminal.

use std::borrow::Cow;
use std::collections::BTreeMap;

use console::{Style, StyledObject};

use crate::event::{Outcome, Status};
use crate::units;

/// What a terminal would be left showing of `line`, without its power to move or ring.
pub(super) fn printable(line: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\t';
    if !line.contains(is_unsafe) {
        return line.into();
    }
    let last_drawn = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
    console::strip_ansi_codes(last_drawn).replace(is_unsafe, "").into()
}

pub(super) fn dim<T>(text: T) -> StyledObject<T> {
    Style::new().for_stderr().dim().apply_to(text)
}

pub(super) fn colour(status: Status) -> Style {
    let style = Style::new().for_stderr();
    match status {
        Status::Built => style.green(),
        Status::Cached => style.cyan(),
        Status::Failed => style.red().bold(),
        Status::Blocked | Status::Cancelled => style.yellow(),
        Status::Skipped => style.dim(),
    }
}

/// Such as `built in 9.1s`, or `skipped: ` and why.
pub(super) fn ending(outcome: &Outcome) -> String {
    let status = colour(outcome.status).apply_to(outcome.status.name());
    let time = units::duration(outcome.duration());
    match outcome.status {
        Status::Built => format!("{status} in {time}"),
        Status::Failed => format!("{status} after {time}"),
        Status::Cached | Status::Cancelled => status.to_string(),
        Status::Blocked | Status::Skipped => format!("{status}: {}", printable(&outcome.reason)),
    }
}

/// Such as `5 built, 1 failed`.
pub(super) fn tally(outcomes: &[&Outcome]) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    for outcome in outcomes {
        *counts.entry(outcome.status).or_default() += 1;
    }
    let counted = counts.iter().map(|(status, count)| format!("{count} {}", status.name()));
    counted.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_cannot_drive_the_terminal() {
        assert_eq!(printable("\x1b[2J\x1b[31mred\x07\tok"), "red\tok");
        assert_eq!(printable("10%\r55%\r100%\r"), "100%");
    }
}
