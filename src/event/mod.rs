//! What happens in a run, as data. Steps send it; `ui` draws it.

mod compiles;
mod lines;
mod outcome;
mod reporter;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::compiles::{CacheOutcome, Compile};
pub use self::lines::LineBuffer;
pub use self::outcome::{Artifact, Failure, Outcome, Status};
pub use self::reporter::{Reporter, log_tail};
use crate::error::Problem;

/// How many bytes of output may wait to be drawn before their steps have to wait too.
const BACKLOG: usize = 4 << 20;

pub enum Event {
    /// Comes first. The other events name a step by its position here.
    Planned(Vec<PlannedStep>),
    Step(usize, StepEvent),
    /// News of the run as a whole.
    Notice(String),
    Warning(Problem),
}

pub struct PlannedStep {
    pub name: String,
    /// How long it took last time.
    pub expected: Option<Duration>,
}

pub enum StepEvent {
    /// It has work to do, for this reason, and room to do it.
    Started {
        reason: String,
        host: Option<String>,
    },
    /// What it is doing or waiting for.
    Activity(String),
    Progress {
        done: u64,
        total: Option<u64>,
    },
    /// Whole lines of its log.
    Lines {
        text: String,
        _backlog: OwnedSemaphorePermit,
    },
    /// One line of BuildKit's own status, for `--progress=rawjson`.
    RawJson {
        line: String,
        _backlog: OwnedSemaphorePermit,
    },
    Warning(Problem),
    Ended(Arc<Outcome>),
}

/// The sending end of a run's events.
#[derive(Clone)]
pub struct Events {
    sender: mpsc::Sender<Option<Event>>,
    backlog: Arc<Semaphore>,
}

/// The receiving end. `None` closes it, though cancelled work may still hold a sender.
pub type EventReceiver = mpsc::Receiver<Option<Event>>;

impl Events {
    pub fn channel() -> (Self, EventReceiver) {
        let (sender, receiver) = mpsc::channel();
        (Self { sender, backlog: Arc::new(Semaphore::new(BACKLOG)) }, receiver)
    }

    pub fn send(&self, event: Event) {
        let _ = self.sender.send(Some(event));
    }

    pub fn close(&self) {
        let _ = self.sender.send(None);
    }

    async fn room_for(&self, text: &str) -> OwnedSemaphorePermit {
        let cost = (text.len() + size_of::<Event>()).min(BACKLOG) as u32;
        self.backlog.clone().acquire_many_owned(cost).await.expect("the backlog is never closed")
    }
}
