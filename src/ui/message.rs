//! Results on standard output; errors and warnings, with their source lines, on standard error.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use anyhow::{Context, Result};

use super::text::printable;
use crate::error::Problem;

/// Writes a command's result. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// As [`print`], for all that `reader` yields.
pub fn print_from(reader: impl Read) -> Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, reader);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        print(chunk)?;
        reader.consume(length);
    }
    Ok(())
}

/// Writes a line to standard error. If that fails there is nowhere left to say so.
pub fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Asks on standard error. Anything but a yes on standard input is a no.
pub fn confirm(question: &str) -> Result<bool> {
    io::stderr().write_all(format!("{question} [y/N] ").as_bytes())?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
}

pub fn warning(problem: &Problem) {
    note(&render_warning(problem));
}

pub fn error(error: &anyhow::Error) {
    note(&render_error(&format!("{error:#}"), Problem::within(error)));
}

/// Ends a log with the cause of a failure, on one line. CI systems quote the last line, which in
/// a rendered error is a hint or a row of carets.
pub fn last_line(cause: &str) {
    if !io::stderr().is_terminal() {
        let lines = Vec::from_iter(cause.lines().map(str::trim).filter(|line| !line.is_empty()));
        note(&format!("ERROR: {}", printable(&lines.join(" "))));
    }
}

pub(super) fn render_error(title: &str, problem: Option<&Problem>) -> String {
    render(Level::ERROR, title, problem)
}

pub(super) fn render_warning(problem: &Problem) -> String {
    render(Level::WARNING, &problem.message, Some(problem))
}

fn render(level: Level<'_>, title: &str, problem: Option<&Problem>) -> String {
    let mut group = Group::with_title(level.primary_title(title));
    if let Some(place) = problem.and_then(|problem| problem.place.as_ref()) {
        let text = &place.file.text;
        let start = text.floor_char_boundary(place.range.start);
        let end = text.ceil_char_boundary(place.range.end).max(start);
        let snippet = Snippet::source(text).path(&place.file.name);
        group = group.element(snippet.annotation(AnnotationKind::Primary.span(start..end)));
    }
    if let Some(hint) = problem.and_then(|problem| problem.hint.as_deref()) {
        group = group.element(Level::HELP.with_name("hint").message(hint));
    }
    let renderer =
        if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[group])
}
