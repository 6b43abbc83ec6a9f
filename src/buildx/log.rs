//! BuildKit's status, as the lines of a target's log.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::mpsc;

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

/// Passes on all that arrives until every [`StatusSender`] is gone, and gives the frontend's warnings.
pub async fn relay(
    mut updates: mpsc::Receiver<Status>,
    reporter: &Reporter,
    lines: LineBuffer,
    raw: bool,
) -> Result<Vec<Warning>> {
    let mut log = BuildLog { blank: lines, ..BuildLog::default() };
    while let Some(mut status) = updates.recv().await {
        log.add(&mut status);
        if raw {
            reporter.raw_json(serde_json::to_string(&status)?).await;
        }
        reporter.lines(&std::mem::take(&mut log.text)).await?;
        if let Some(name) = log.running.last() {
            reporter.activity(name);
        }
        let moving = status.transfers.iter().rfind(|transfer| transfer.completed.is_none());
        if let Some(Transfer { current: done @ 1.., total, .. }) = moving {
            reporter.progress(*done as u64, Some(*total as u64).filter(|&total| total > 0));
        }
    }
    Ok(log.warnings)
}

#[derive(Default)]
struct BuildLog {
    text: Vec<u8>,
    /// An empty buffer that knows the secrets.
    blank: LineBuffer,
    operations: HashMap<String, Operation>,
    running: Vec<String>,
    finished_transfers: HashSet<(String, String)>,
    warnings: Vec<Warning>,
}

struct Operation {
    number: usize,
    /// A later build of the same target repeats all that was said up to here.
    completed: Option<Timestamp>,
    unfinished_line: LineBuffer,
}

impl BuildLog {
    /// Also leaves only whole lines, with no secrets, in the logs of `status`.
    fn add(&mut self, status: &mut Status) {
        let begun = || {
            status.vertices.iter().filter(|vertex| vertex.started.or(vertex.completed).is_some())
        };
        begun().for_each(|vertex| self.begin(vertex));
        status.logs.retain_mut(|log| self.log(log));
        status.transfers.iter().for_each(|transfer| self.transfer(transfer));
        status.warnings.iter().for_each(|warning| self.warn(warning));
        let last_lines = Vec::from_iter(begun().filter_map(|vertex| self.end(vertex)));
        status.logs.extend(last_lines);
    }

    fn log(&mut self, log: &mut Log) -> bool {
        let is_new =
            |operation: &&mut Operation| operation.completed.is_none_or(|end| log.timestamp > end);
        let Some(operation) = self.operations.get_mut(&log.vertex).filter(is_new) else {
            return false;
        };
        log.data.0 = operation.unfinished_line.push(&log.data.0);
        write(&mut self.text, operation.number, &log.data.0);
        !log.data.0.is_empty()
    }

    fn begin(&mut self, vertex: &Vertex) {
        if !self.operations.contains_key(&vertex.digest) {
            let number = self.operations.len() + 1;
            let operation =
                Operation { number, completed: None, unfinished_line: self.blank.clone() };
            self.operations.insert(vertex.digest.clone(), operation);
            write(&mut self.text, number, vertex.name.as_bytes());
        }
        self.running.retain(|name| *name != vertex.name);
        self.running.extend(vertex.completed.is_none().then(|| vertex.name.clone()));
    }

    /// Gives the operation's last line, if that had no end.
    fn end(&mut self, vertex: &Vertex) -> Option<Log> {
        let operation = self.operations.get_mut(&vertex.digest)?;
        let timestamp = vertex.completed.filter(|&now| Some(now) > operation.completed)?;
        let is_repeat = operation.completed.replace(timestamp).is_some();
        let line = operation.unfinished_line.finish();
        let took = timestamp.duration_since(vertex.started.unwrap_or(timestamp)).unsigned_abs();
        let ending = match vertex.error.as_str() {
            "" if is_repeat && took.as_millis() < 100 => String::new(),
            "" if vertex.cached => "CACHED".into(),
            "" => format!("DONE {}", units::duration(took)),
            _ if vertex.was_cancelled() => "CANCELED".into(),
            error => format!("ERROR: {error}"),
        };
        write(&mut self.text, operation.number, &[&line, ending.as_bytes()].concat());
        (!line.is_empty()).then(|| Log {
            vertex: vertex.digest.clone(),
            stream: 1,
            data: Base64(line),
            timestamp,
        })
    }

    fn transfer(&mut self, transfer: &Transfer) {
        let Some(operation) = self.operations.get(&transfer.vertex) else { return };
        let key = || (transfer.vertex.clone(), transfer.id.clone());
        if transfer.completed.is_some() && self.finished_transfers.insert(key()) {
            let size = (transfer.current > 0)
                .then(|| format!(" {}", units::size(transfer.current as u64)));
            let line = format!("{}{} done", transfer.id, size.unwrap_or_default());
            write(&mut self.text, operation.number, line.as_bytes());
        }
    }

    fn warn(&mut self, warning: &Warning) {
        if self.warnings.iter().all(|known| known.short.0 != warning.short.0) {
            let number =
                self.operations.get(&warning.vertex).map_or(0, |operation| operation.number);
            write(&mut self.text, number, format!("WARN: {}", warning.short.text()).as_bytes());
            self.warnings.push(warning.clone());
        }
    }
}

fn write(text: &mut Vec<u8>, number: usize, lines: &[u8]) {
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        text.extend(format!("#{number} ").as_bytes());
        text.extend(line.strip_suffix(b"\n").unwrap_or(line));
        text.push(b'\n');
    }
}
