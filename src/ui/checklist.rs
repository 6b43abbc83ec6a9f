//! The findings of `vbake doctor`.

use anyhow::Result;
use console::{StyledObject, style};

use super::message::print;
use crate::error::{Fault, Problem};

#[derive(Default)]
pub struct Checklist {
    text: String,
    worst: Option<Fault>,
}

impl Checklist {
    pub fn heading(&mut self, subject: &str) {
        self.text += &format!("{}\n", style(subject).bold());
    }

    pub fn pass(&mut self, topic: &str, finding: &str) {
        self.row(style("ok").green(), topic, finding, None);
    }

    pub fn warn(&mut self, topic: &str, problem: &Problem) {
        self.row(style("warn").yellow(), topic, &problem.message, problem.hint.as_deref());
    }

    pub fn fail(&mut self, topic: &str, problem: &Problem) {
        self.worst = self.worst.max(Some(problem.fault));
        self.row(style("fail").red(), topic, &problem.message, problem.hint.as_deref());
    }

    /// Prints the list, and gives its worst failure.
    pub fn print(self) -> Result<Option<Fault>> {
        print(self.text).map(|()| self.worst)
    }

    fn row(&mut self, mark: StyledObject<&str>, topic: &str, finding: &str, hint: Option<&str>) {
        self.text += &format!("  {mark:4}  {topic:8}  {finding}\n");
        if let Some(hint) = hint {
            self.text += &format!("{:18}hint: {hint}\n", "");
        }
    }
}
