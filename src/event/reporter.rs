//! Sends one step's events, and writes its log file.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use super::{Event, Events, StepEvent};
use crate::error::Problem;

#[derive(Clone)]
pub struct Reporter {
    events: Events,
    step: usize,
    log: Arc<Log>,
}

/// Opened at the first line, so that a cached step keeps the log of its last real run.
struct Log {
    path: PathBuf,
    file: Mutex<Option<fs_err::File>>,
}

impl Reporter {
    pub fn new(events: Events, step: usize, log: PathBuf) -> Self {
        Self { events, step, log: Arc::new(Log { path: log, file: Mutex::new(None) }) }
    }

    pub fn send(&self, event: StepEvent) {
        self.events.send(Event::Step(self.step, event));
    }

    /// Says what the step is doing now, on the live view only.
    pub fn activity(&self, text: impl Into<String>) {
        self.send(StepEvent::Activity(text.into()));
    }

    /// Says how many bytes of the current activity are done.
    pub fn progress(&self, done: u64, total: Option<u64>) {
        self.send(StepEvent::Progress { done, total });
    }

    pub fn warn(&self, problem: Problem) {
        self.send(StepEvent::Warning(problem));
    }

    /// Logs and shows one line.
    pub async fn line(&self, text: impl Into<String>) -> Result<()> {
        self.lines((text.into() + "\n").as_bytes()).await
    }

    /// Logs and shows whole lines, as a [`super::LineBuffer`] gives them. It waits while the
    /// terminal is behind.
    pub async fn lines(&self, lines: &[u8]) -> Result<()> {
        if !lines.is_empty() {
            self.record(lines)?;
        }
        self.show(lines).await;
        Ok(())
    }

    /// Shows whole lines without logging them.
    pub async fn show(&self, lines: &[u8]) {
        if !lines.is_empty() {
            let text = String::from_utf8_lossy(lines).into_owned();
            let _backlog = self.events.room_for(&text).await;
            self.send(StepEvent::Lines { text, _backlog });
        }
    }

    pub async fn raw_json(&self, line: String) {
        let _backlog = self.events.room_for(&line).await;
        self.send(StepEvent::RawJson { line, _backlog });
    }

    /// Logs without showing.
    pub fn record(&self, bytes: &[u8]) -> Result<()> {
        let path = &self.log.path;
        let mut file = self.log.file.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match &mut *file {
            Some(file) => file,
            unopened => {
                path.parent().map(fs_err::create_dir_all).transpose()?;
                // A new file, so that another process's run of this step cannot write into ours.
                let _ = std::fs::remove_file(path);
                unopened.insert(fs_err::File::create(path)?)
            }
        };
        Ok(file.write_all(bytes)?)
    }

    /// Closes the log, and gives its path if this run wrote to it.
    pub fn close_log(&self) -> Option<PathBuf> {
        let file = self.log.file.lock().unwrap_or_else(PoisonError::into_inner).take();
        file.map(|_| self.log.path.clone())
    }
}

/// The last `count` lines of a log, however large it is. If a build tool's own messages have
/// pushed a compiler's errors out of them, the first few of those come before.
pub fn log_tail(path: &Path, count: usize) -> Result<Vec<String>> {
    const WINDOW: u64 = 256 << 10;
    const ERRORS: usize = 3;
    const LONGEST_LINE: usize = 2000;
    let mut file = fs_err::File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(WINDOW)))?;
    let mut bytes = Vec::new();
    file.take(WINDOW).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim_end().lines().collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(count));
    let is_error = |line: &&str| line.contains(": error: ") || line.contains(": fatal error: ");
    let mut shown = Vec::new();
    if !last.iter().any(is_error) {
        shown.extend(earlier.iter().copied().filter(is_error).take(ERRORS));
        shown.extend(shown.first().map(|_| "..."));
    }
    shown.extend(last);
    Ok(shown.iter().map(|line| line[..line.floor_char_boundary(LONGEST_LINE)].to_owned()).collect())
}
