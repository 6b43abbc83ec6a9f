//! Writes vbake's own `tracing` events to standard error, for `-v` and `RUST_LOG`.

use std::io::{self, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, WeakProgressBar};
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

use super::message::warning;
use crate::error::Problem;

const OWN_TARGET: &str = "vbake";

/// The live display, if one is being drawn.
static LIVE: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

/// Starts the log. `verbosity` counts the `-v` flags, and `directives` is the value of `RUST_LOG`.
pub fn start(verbosity: u8, directives: Option<&str>) {
    let named = directives.and_then(|text| text.parse::<Targets>().ok());
    let flagged = match verbosity {
        0 => LevelFilter::OFF,
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    // The variable may be meant for another program, so only one who asked for a log is told.
    if verbosity > 0 && directives.is_some() && named.is_none() {
        warning(
            &Problem::invalid("RUST_LOG is ignored, as it is not a list of `TARGET=LEVEL`")
                .hint("write it like `vbake::cache=debug,vbake::request=trace`"),
        );
    }
    if verbosity == 0 && named.is_none() {
        return;
    }
    let named = named.unwrap_or_default();
    let is_shown = move |site: &Metadata<'_>| {
        let is_wanted =
            |level: &Level| *level <= flagged || named.would_enable(site.target(), level);
        // Libraries log headers and whole messages, with the secrets in them.
        is_own(site) && (site.is_span() || is_wanted(site.level()))
    };
    let lines = fmt::layer().with_timer(fmt::time::uptime()).with_writer(|| Stderr);
    registry().with(filter_fn(is_shown)).with(lines.log_internal_errors(false)).init();
}

fn is_own(site: &Metadata<'_>) -> bool {
    site.target().split("::").next() == Some(OWN_TARGET)
}

/// Has the log write above `canvas` for as long as that exists.
pub(super) fn write_above(canvas: &ProgressBar) {
    *LIVE.lock().expect("no panic") = Some(canvas.downgrade());
}

/// Is given one whole line at a time.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).map(|()| line.len());
        let canvas = LIVE.lock().expect("no panic").as_ref().and_then(WeakProgressBar::upgrade);
        canvas.map_or_else(write, |canvas| canvas.suspend(write))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
