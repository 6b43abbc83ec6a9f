//! `--markdown`: the grid, for a CI job's summary page.

use std::time::Duration;

use super::last_lines;
use crate::event::Outcome;
use crate::ui::compiles;
use crate::ui::summary::cells;
use crate::ui::text::tally;
use crate::units;

pub fn markdown(outcomes: &[&Outcome], elapsed: Duration) -> String {
    let totals = tally(outcomes);
    let mut page = format!("### vbake: {totals} in {}\n\n", units::duration(elapsed));
    page += "| Step | Variant | Status | Time | Size | Reason |\n|---|---|---|--:|--:|---|\n";
    for outcome in outcomes {
        let row = cells(outcome).into_iter().chain([outcome.reason.clone()]);
        page +=
            &format!("| {} |\n", row.map(|cell| literal(&cell)).collect::<Vec<_>>().join(" | "));
    }
    page.extend(compiles::summary(outcomes).map(|line| format!("\n{}\n", literal(&line))));
    for outcome in outcomes {
        let Some(failure) = outcome.failure.as_ref().filter(|it| !it.last_lines.is_empty()) else {
            continue;
        };
        // An indented block has no closing mark that a log could contain.
        let log = last_lines(failure).replace('\n', "\n    ");
        page += &format!("\n#### {}\n\n    {log}\n", literal(&outcome.name));
    }
    page
}

fn literal(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if "\\`*_[]<>|~&$@#".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}
