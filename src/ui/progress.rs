//! Draws a run's events on a thread of its own, so that a slow terminal cannot stall the engines.

use std::io::IsTerminal;
use std::sync::mpsc::RecvTimeoutError;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::live::Live;
use super::message::{note, warning};
use super::plain::Plain;
use crate::event::{Event, EventReceiver, Events, StepEvent};

const FRAME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// `tty` on a terminal, and `plain` elsewhere
    Auto,
    /// A live line for each step
    Tty,
    /// Every line of output, after its step's name
    Plain,
    /// Only warnings and errors
    #[value(alias = "none")]
    Quiet,
    /// BuildKit's status messages, one JSON object a line
    Rawjson,
}

impl Mode {
    /// Whether standard error is for people.
    pub fn shows_summary(self) -> bool {
        !matches!(self, Self::Quiet | Self::Rawjson)
    }
}

pub(super) trait View: Send {
    fn show(&mut self, event: Event);

    /// Called between events, about once a frame.
    fn tick(&mut self) {}
}

/// Draws until it is dropped.
pub struct Progress {
    events: Events,
    thread: Option<JoinHandle<()>>,
}

impl Progress {
    pub fn start(mode: Mode, is_dumb_terminal: bool) -> Self {
        let is_terminal = std::io::stderr().is_terminal() && !is_dumb_terminal;
        let view: Box<dyn View> = match mode {
            Mode::Auto | Mode::Tty if is_terminal => Box::new(Live::new()),
            Mode::Auto | Mode::Tty | Mode::Plain => Box::new(Plain::default()),
            Mode::Quiet => Box::new(Quiet),
            Mode::Rawjson => Box::new(RawJson),
        };
        let (events, inbox) = Events::channel();
        Self { events, thread: Some(std::thread::spawn(move || draw(view, &inbox))) }
    }

    pub fn events(&self) -> Events {
        self.events.clone()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.events.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn draw(mut view: Box<dyn View>, inbox: &EventReceiver) {
    let mut last_frame = Instant::now();
    loop {
        match inbox.recv_timeout(FRAME) {
            Ok(Some(event)) => view.show(event),
            Err(RecvTimeoutError::Timeout) => {}
            Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
        }
        if last_frame.elapsed() >= FRAME {
            view.tick();
            last_frame = Instant::now();
        }
    }
}

struct Quiet;

impl View for Quiet {
    fn show(&mut self, event: Event) {
        if let Event::Warning(problem) | Event::Step(_, StepEvent::Warning(problem)) = event {
            warning(&problem);
        }
    }
}

struct RawJson;

impl View for RawJson {
    fn show(&mut self, event: Event) {
        if let Event::Step(_, StepEvent::RawJson { line, .. }) = event {
            note(&line);
        }
    }
}
