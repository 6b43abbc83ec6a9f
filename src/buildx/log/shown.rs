//! Which log shows an operation that several builds share, so that it is shown once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;

use crate::engine::buildkit::Vertex;

/// For all the logs of a run.
#[derive(Default)]
pub struct Shown {
    logs: AtomicUsize,
    /// By a vertex's digest and then its start. The digest alone does not tell one execution from
    /// another: an old daemon gives the same one to every export.
    executions: Mutex<HashMap<String, HashMap<Timestamp, Execution>>>,
}

struct Execution {
    log: usize,
    has_ended: bool,
}

/// One log's use of [`Shown`]. When it is dropped, others take over what it has not seen end.
pub struct Viewer<'a> {
    shown: &'a Shown,
    log: usize,
    digests: Vec<String>,
}

impl Shown {
    pub fn viewer(&self) -> Viewer<'_> {
        Viewer { shown: self, log: self.logs.fetch_add(1, Ordering::Relaxed), digests: Vec::new() }
    }

    fn executions(&self) -> MutexGuard<'_, HashMap<String, HashMap<Timestamp, Execution>>> {
        self.executions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Viewer<'_> {
    /// Whether this log shows `vertex`: if it is the first to ask about this execution, and that
    /// is more than a cache hit on what another log has shown.
    pub fn shows(&mut self, vertex: &Vertex) -> bool {
        let mut all = self.shown.executions();
        let executions = all.entry(vertex.digest.clone()).or_default();
        let is_repeat = vertex.cached && executions.values().any(|it| it.log != self.log);
        let execution = match executions.entry(vertex.started.unwrap_or_default()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_repeat => return false,
            Entry::Vacant(new) => {
                self.digests.push(vertex.digest.clone());
                new.insert(Execution { log: self.log, has_ended: false })
            }
        };
        let is_own = execution.log == self.log;
        execution.has_ended |= is_own && vertex.completed.is_some() && !vertex.was_cancelled();
        is_own
    }
}

impl Drop for Viewer<'_> {
    fn drop(&mut self) {
        let mut all = self.shown.executions();
        for digest in &self.digests {
            if let Some(executions) = all.get_mut(digest) {
                executions.retain(|_, execution| execution.log != self.log || execution.has_ended);
            }
        }
    }
}
