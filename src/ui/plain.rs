//! The view for logs and pipes: every line, after the name of its step.

use std::fmt::{Display, Write};
use std::time::{Duration, Instant};

use super::message::{note, render_warning, warning};
use super::progress::View;
use super::text::{dim, ending, printable};
use crate::event::{Event, StepEvent};
use crate::units;

const TRANSFER_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Plain {
    steps: Vec<Step>,
}

struct Step {
    prefix: String,
    last_shown: Instant,
}

impl View for Plain {
    fn show(&mut self, event: Event) {
        match event {
            Event::Planned(steps) => {
                let prefixes = steps.iter().map(|step| dim(format!("[{}]", step.name)).to_string());
                self.steps =
                    prefixes.map(|prefix| Step { prefix, last_shown: Instant::now() }).collect();
            }
            Event::Step(id, event) => self.steps[id].show(event),
            Event::Notice(text) => note(&text),
            Event::Warning(problem) => warning(&problem),
        }
    }
}

impl Step {
    fn show(&mut self, event: StepEvent) {
        let text = match event {
            StepEvent::Started { reason, host } => {
                let place = host.map(|host| format!(" on {host}")).unwrap_or_default();
                format!("started{place}: {}", printable(&reason))
            }
            // The permit is held until the lines are written.
            StepEvent::Lines { text, _backlog } => return self.print(text.lines().map(printable)),
            StepEvent::Progress { done, total }
                if self.last_shown.elapsed() > TRANSFER_INTERVAL =>
            {
                let total = total.map(|total| format!(" of {}", units::size(total)));
                units::size(done) + &total.unwrap_or_default()
            }
            StepEvent::Warning(problem) => render_warning(&problem),
            StepEvent::Ended(outcome) => ending(&outcome),
            StepEvent::Activity(_) | StepEvent::Progress { .. } | StepEvent::RawJson { .. } => {
                return;
            }
        };
        self.print(text.lines());
    }

    /// One write for all of `lines`, as a job may print millions.
    fn print(&mut self, lines: impl Iterator<Item = impl Display>) {
        let mut block = String::new();
        for line in lines {
            let _ = writeln!(block, "{} {line}", self.prefix);
        }
        note(block.trim_end_matches('\n'));
        self.last_shown = Instant::now();
    }
}
