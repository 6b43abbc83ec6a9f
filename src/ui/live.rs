//! The view for terminals: a live line for each unfinished step, as many as fit.

use std::time::{Duration, Instant};

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::message::render_warning;
use super::progress::View;
use super::text::{dim, ending, printable};
use crate::event::{Event, Status, StepEvent};
use crate::units;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const BAR_WIDTH: usize = 16;
/// More of a line than any terminal is wide.
const LONGEST_ACTIVITY: usize = 1000;

pub(super) struct Live {
    /// One bar holds the whole frame, so its height is ours to bound.
    canvas: ProgressBar,
    began: Instant,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Step {
    name: String,
    expected: Option<Duration>,
    started: Option<Instant>,
    activity: String,
    transfer: Option<(u64, Option<u64>)>,
    ended: Option<Status>,
}

impl Live {
    pub(super) fn new() -> Self {
        let canvas = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr());
        canvas.set_style(ProgressStyle::with_template("{msg}").expect("the template is valid"));
        super::log::write_above(&canvas);
        Self { canvas, began: Instant::now(), steps: Vec::new() }
    }

    fn show_step(&mut self, id: usize, event: StepEvent) {
        let step = &mut self.steps[id];
        match event {
            StepEvent::Started { reason, .. } => {
                step.started.get_or_insert_with(Instant::now);
                step.doing(&reason);
            }
            StepEvent::Activity(text) => step.doing(&text),
            StepEvent::Progress { done, total } => step.transfer = Some((done, total)),
            StepEvent::Lines { text, .. } => {
                if let Some(line) = text.lines().rfind(|line| !line.trim().is_empty()) {
                    step.doing(line);
                }
            }
            StepEvent::RawJson { .. } => {}
            StepEvent::Warning(problem) => {
                self.canvas.println(format!("{}: {}", step.name, render_warning(&problem)));
            }
            StepEvent::Ended(outcome) => {
                step.ended = Some(outcome.status);
                if matches!(outcome.status, Status::Built | Status::Failed) {
                    self.canvas.println(format!("  {} {}", step.name, ending(&outcome)));
                }
            }
        }
    }
}

impl View for Live {
    fn show(&mut self, event: Event) {
        match event {
            Event::Planned(steps) => {
                let steps = steps.into_iter().map(|step| (step.name, step.expected));
                self.steps = steps
                    .map(|(name, expected)| Step { name, expected, ..Step::default() })
                    .collect();
            }
            Event::Step(id, event) => self.show_step(id, event),
            Event::Notice(text) => self.canvas.println(text),
            Event::Warning(problem) => self.canvas.println(render_warning(&problem)),
        }
    }

    fn tick(&mut self) {
        let (rows, columns) = Term::stderr().size();
        let lines = frame(&self.steps, self.began.elapsed(), rows.into(), columns.into());
        self.canvas.set_message(lines.join("\n"));
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.canvas.finish_and_clear();
    }
}

/// The lines to draw: running steps first, then waiting ones, then a count of the rest.
fn frame(steps: &[Step], elapsed: Duration, rows: usize, columns: usize) -> Vec<String> {
    let mut open: Vec<&Step> = steps.iter().filter(|step| step.ended.is_none()).collect();
    open.sort_by_key(|step| step.started.is_none());
    let room = rows.saturating_sub(3).max(1);
    let shown = if open.len() > room { room - 1 } else { open.len() };

    let longest_name = steps.iter().map(|step| measure_text_width(&step.name)).max();
    let name_width = longest_name.unwrap_or_default().min(columns / 3);
    let spinner = SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()];
    let mut lines: Vec<String> =
        open[..shown].iter().map(|step| step.line(spinner, name_width)).collect();
    if shown < open.len() {
        lines.push(dim(format!("  and {} more", open.len() - shown)).to_string());
    }

    let running = open.iter().filter(|step| step.started.is_some()).count();
    let mut totals =
        format!("{}/{} done, {running} running", steps.len() - open.len(), steps.len());
    let failed = steps.iter().filter(|step| step.ended == Some(Status::Failed)).count();
    if failed > 0 {
        totals += &format!(", {failed} failed");
    }
    lines.push(
        style(format!("{totals}, {}", units::duration(elapsed))).for_stderr().bold().to_string(),
    );
    lines
        .iter()
        .map(|line| truncate_str(line, columns.saturating_sub(1), "…").into_owned())
        .collect()
}

impl Step {
    fn doing(&mut self, text: &str) {
        let start = &text[..text.floor_char_boundary(LONGEST_ACTIVITY)];
        self.activity = printable(start).replace('\t', " ");
        self.transfer = None;
    }

    fn line(&self, spinner: char, name_width: usize) -> String {
        let name = if measure_text_width(&self.name) > name_width {
            truncate_str(&self.name, name_width, "…")
        } else {
            pad_str(&self.name, name_width, Alignment::Left, None)
        };
        let Some(started) = self.started else {
            let waiting = if self.activity.is_empty() { "waiting" } else { &self.activity };
            return dim(format!("  {name}  {waiting}")).to_string();
        };
        let mut time = units::duration(started.elapsed());
        if let Some(expected) = self.expected {
            time += &format!(" of ~{}", units::duration(expected));
        }
        let transfer = self.transfer.map(|(done, total)| bar(done, total)).unwrap_or_default();
        let spinner = style(spinner).for_stderr().green();
        format!("{spinner} {name}  {time}  {transfer}{}", dim(&self.activity))
    }
}

fn bar(done: u64, total: Option<u64>) -> String {
    let Some(total) = total.filter(|&total| total > 0) else { return units::size(done) + "  " };
    let filled = (done.min(total) as f64 / total as f64 * BAR_WIDTH as f64) as usize;
    let (full, empty) = ("━".repeat(filled), dim("─".repeat(BAR_WIDTH - filled)));
    format!("{full}{empty} {} of {}  ", units::size(done), units::size(total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_hundred_steps_fit_a_small_terminal() {
        let step = |n: usize| Step {
            name: format!("a-rather-long-name-{n}"),
            started: (n == 150).then(Instant::now),
            expected: Some(Duration::from_secs(90)),
            activity: "コンパイル ".repeat(30),
            ..Step::default()
        };
        let lines = frame(&(0..200).map(step).collect::<Vec<_>>(), Duration::ZERO, 12, 40);
        assert_eq!(lines.len(), 10);
        assert!(lines.iter().all(|line| measure_text_width(line) < 40), "{lines:#?}");
        assert!(lines[0].contains("of ~1m30s") && lines[8].contains("and 192 more"), "{lines:#?}");
    }
}
