//! BuildKit's status, as the lines of a target's log.
//!
//! Each target's log file has all of its build. What several targets share is shown only once.

mod shown;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::mpsc;

pub use self::shown::Shown;
use self::shown::Viewer;
use super::Settings;
use crate::digest::Digest;
use crate::engine::buildkit::{Base64, Log, Status, Transfer, Vertex, Warning};
use crate::event::{LineBuffer, Reporter};
use crate::units;

/// Where the builds of one target send their status.
#[derive(Clone)]
pub struct StatusSender(pub mpsc::Sender<Status>);

impl StatusSender {
    /// Runs `work` of our own, shown as the builder shows its operations.
    pub async fn task<T>(&self, name: String, work: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Some(Timestamp::now());
        let digest = Digest::of(format!("{name}{started:?}")).oci();
        let tell = async |completed, error| {
            let (digest, name) = (digest.clone(), name.clone());
            let vertex = Vertex { digest, name, started, completed, error, ..Vertex::default() };
            let _ = self.0.send(Status { vertices: vec![vertex], ..Status::default() }).await;
        };
        tell(None, String::new()).await;
        let outcome = work.await;
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        tell(Some(Timestamp::now()), error.unwrap_or_default()).await;
        outcome
    }
}

/// Passes on all that arrives until every [`StatusSender`] is gone. `blank` knows the secrets.
pub async fn relay(
    mut updates: mpsc::Receiver<Status>,
    reporter: &Reporter,
    blank: LineBuffer,
    shown: &Shown,
    settings: &Settings,
) -> Result<()> {
    let mut log = BuildLog::new(blank, shown, settings);
    while let Some(mut status) = updates.recv().await {
        let text = log.add(&mut status);
        if settings.wants_raw_status {
            reporter.raw_json(serde_json::to_string(&status)?).await;
        }
        if !text.recorded.is_empty() {
            reporter.record(&text.recorded)?;
        }
        reporter.show(&text.shown).await;
        if let Some(name) = log.running.last() {
            reporter.activity(name);
        }
        let moving = status.transfers.iter().rfind(|transfer| transfer.completed.is_none());
        if let Some(Transfer { current: done @ 1.., total, .. }) = moving {
            reporter.progress(*done as u64, Some(*total as u64).filter(|&total| total > 0));
        }
    }
    Ok(())
}

struct BuildLog<'a> {
    blank: LineBuffer,
    viewer: Viewer<'a>,
    settings: &'a Settings,
    text: Text,
    operations: HashMap<String, Operation>,
    running: Vec<String>,
    finished_transfers: HashSet<(String, String)>,
    warnings: Vec<Warning>,
}

/// Whole lines, for the log file and for the terminal.
#[derive(Default)]
struct Text {
    recorded: Vec<u8>,
    shown: Vec<u8>,
}

struct Operation {
    number: usize,
    /// As it last began or ended.
    vertex: Vertex,
    is_name_shown: bool,
    /// A later build of the same target repeats all that was said up to here.
    completed: Option<Timestamp>,
    unfinished_line: LineBuffer,
}

impl<'a> BuildLog<'a> {
    fn new(blank: LineBuffer, shown: &'a Shown, settings: &'a Settings) -> Self {
        let (text, operations, running, finished_transfers, warnings) = Default::default();
        let viewer = shown.viewer();
        Self { blank, viewer, settings, text, operations, running, finished_transfers, warnings }
    }

    /// Also leaves in `status` only the output and warnings that are shown: whole lines, with no
    /// secrets.
    fn add(&mut self, status: &mut Status) -> Text {
        let begun = || {
            status.vertices.iter().filter(|vertex| vertex.started.or(vertex.completed).is_some())
        };
        begun().for_each(|vertex| self.begin(vertex));
        status.logs.retain_mut(|log| self.log(log));
        status.transfers.iter().for_each(|transfer| self.transfer(transfer));
        status.warnings.retain(|warning| self.warn(warning));
        let last_lines = Vec::from_iter(begun().filter_map(|vertex| self.end(vertex)));
        status.logs.extend(last_lines);
        std::mem::take(&mut self.text)
    }

    fn begin(&mut self, vertex: &Vertex) {
        let number = self.operations.len() + 1;
        let operation = self.operations.entry(vertex.digest.clone()).or_insert_with(|| {
            append(&mut self.text.recorded, number, "", vertex.name.as_bytes());
            let (vertex, unfinished_line) = (Vertex::default(), self.blank.clone());
            Operation { number, vertex, is_name_shown: false, completed: None, unfinished_line }
        });
        operation.vertex = vertex.clone();
        self.text.write(operation, &mut self.viewer, "", b"");
        self.running.retain(|name| *name != vertex.name);
        self.running.extend(vertex.completed.is_none().then(|| vertex.name.clone()));
    }

    fn log(&mut self, log: &mut Log) -> bool {
        let is_new =
            |operation: &&mut Operation| operation.completed.is_none_or(|end| log.timestamp > end);
        let Some(operation) = self.operations.get_mut(&log.vertex).filter(is_new) else {
            return false;
        };
        log.data.0 = operation.unfinished_line.push(&log.data.0);
        let elapsed = operation.elapsed(log.timestamp);
        !log.data.0.is_empty()
            && self.text.write(operation, &mut self.viewer, &elapsed, &log.data.0)
    }

    /// Gives the operation's last line, if that had no end and is shown.
    fn end(&mut self, vertex: &Vertex) -> Option<Log> {
        let operation = self.operations.get_mut(&vertex.digest)?;
        let timestamp = vertex.completed.filter(|&now| Some(now) > operation.completed)?;
        let is_repeat = operation.completed.replace(timestamp).is_some();
        let took = timestamp.duration_since(vertex.started.unwrap_or(timestamp)).unsigned_abs();
        let ending = match vertex.error.as_str() {
            "" if is_repeat && took.as_millis() < 100 => String::new(),
            "" if vertex.cached => "CACHED".into(),
            "" => format!("DONE {}", units::duration(took)),
            _ if vertex.was_cancelled() => "CANCELED".into(),
            error => format!("ERROR: {error}"),
        };
        let (line, elapsed) = (operation.unfinished_line.finish(), operation.elapsed(timestamp));
        let is_shown = self.text.write(operation, &mut self.viewer, &elapsed, &line);
        self.text.write(operation, &mut self.viewer, "", ending.as_bytes());
        (is_shown && !line.is_empty()).then(|| Log {
            vertex: vertex.digest.clone(),
            stream: 1,
            data: Base64(line),
            timestamp,
        })
    }

    fn transfer(&mut self, transfer: &Transfer) {
        let Some(operation) = self.operations.get_mut(&transfer.vertex) else { return };
        let key = || (transfer.vertex.clone(), transfer.id.clone());
        if transfer.completed.is_some() && self.finished_transfers.insert(key()) {
            let size = (transfer.current > 0)
                .then(|| format!(" {}", units::size(transfer.current as u64)));
            let line = format!("{}{} done", transfer.id, size.unwrap_or_default());
            self.text.write(operation, &mut self.viewer, "", line.as_bytes());
        }
    }

    /// Says whether it is new to the run.
    fn warn(&mut self, warning: &Warning) -> bool {
        if !add_if_new(&mut self.warnings, warning) {
            return false;
        }
        let number = self.operations.get(&warning.vertex).map_or(0, |operation| operation.number);
        append(&mut self.text.recorded, number, "WARN: ", &warning.short.0);
        let is_new = add_if_new(&mut self.settings.results().warnings, warning);
        if is_new {
            append(&mut self.text.shown, number, "WARN: ", &warning.short.0);
        }
        is_new
    }
}

impl Operation {
    /// The seconds from its start to `now`, to four digits as buildx writes them.
    fn elapsed(&self, now: Timestamp) -> String {
        let seconds = now.duration_since(self.vertex.started.unwrap_or(now)).as_secs_f64().max(0.0);
        let decimals = match seconds {
            ..10.0 => 3,
            10.0..100.0 => 2,
            _ => 1,
        };
        format!("{seconds:.decimals$} ")
    }
}

impl Text {
    /// Records `lines`, and says whether they are shown too, after the operation's name.
    fn write(
        &mut self,
        operation: &mut Operation,
        viewer: &mut Viewer,
        prefix: &str,
        lines: &[u8],
    ) -> bool {
        append(&mut self.recorded, operation.number, prefix, lines);
        if !viewer.shows(&operation.vertex) {
            return false;
        }
        if !std::mem::replace(&mut operation.is_name_shown, true) {
            append(&mut self.shown, operation.number, "", operation.vertex.name.as_bytes());
        }
        append(&mut self.shown, operation.number, prefix, lines);
        true
    }
}

fn append(text: &mut Vec<u8>, number: usize, prefix: &str, lines: &[u8]) {
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        text.extend(format!("#{number} {prefix}").as_bytes());
        text.extend(line.strip_suffix(b"\n").unwrap_or(line));
        text.push(b'\n');
    }
}

/// Two warnings are the same if they say the same, line number included, of the same text.
fn add_if_new(known: &mut Vec<Warning>, warning: &Warning) -> bool {
    fn identity(warning: &Warning) -> (&[u8], Option<&[u8]>) {
        (&warning.short.0, warning.source_info.as_ref().map(|source| &source.data.0[..]))
    }
    let is_new = known.iter().all(|known| identity(known) != identity(warning));
    known.extend(is_new.then(|| warning.clone()));
    is_new
}
