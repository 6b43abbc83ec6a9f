//! The error that users read: a cause, its place in a file, and a hint.
//!
//! Code passes `anyhow::Error` around and puts a [`Problem`] at its root when it knows more than
//! a message. Drawing one is left to `ui`.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A file that the user wrote, kept so that an error can show the line.
#[derive(Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

/// A range of bytes in a [`SourceFile`].
#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<SourceFile>,
    pub range: Range<usize>,
}

impl Place {
    /// The line on which the range starts, counted from 1.
    pub fn line(&self) -> usize {
        let before = self.file.text.bytes().take(self.range.start);
        1 + before.filter(|&byte| byte == b'\n').count()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.name, self.line())
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What went wrong, in the terms that decide the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// The work itself failed.
    Failed,
    /// The command line or a definition is wrong.
    Invalid,
    /// An engine, registry or download was unreachable.
    Unreachable,
}

impl Fault {
    /// The fault behind `error`. One that carries no [`Problem`] is a plain failure.
    pub fn of(error: &anyhow::Error) -> Self {
        Problem::within(error).map_or(Self::Failed, |problem| problem.fault)
    }
}

/// An error or warning with a cause and, where they are known, a place and a hint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub fault: Fault,
    pub message: String,
    pub place: Option<Place>,
    pub hint: Option<String>,
}

impl Problem {
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Fault::Failed, message.into())
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Fault::Invalid, message.into())
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(Fault::Unreachable, message.into())
    }

    fn new(fault: Fault, message: String) -> Self {
        Self { fault, message, place: None, hint: None }
    }

    /// Points at `place`, unless a more exact one is already known.
    pub fn at(mut self, place: impl Into<Option<Place>>) -> Self {
        self.place = self.place.or(place.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Hints at the one of `known` that `misspelt` most resembles, if any is close.
    pub fn suggest<'a>(self, misspelt: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(misspelt, known) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// All that `error` says, in a form that can be cloned.
    pub fn flatten(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match Self::within(error) {
            Some(problem) => Self { message, ..problem.clone() },
            None => Self::failed(message),
        }
    }

    /// The problem in the chain of `error`, if there is one.
    pub fn within(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref().or_else(|| error.chain().find_map(|cause| cause.downcast_ref()))
    }
}

fn nearest<'a>(misspelt: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic, and nothing this long is a typing mistake.
    const LONGEST: usize = 200;
    if misspelt.len() > LONGEST {
        return None;
    }
    let tolerance = (misspelt.len() / 3).max(1) + 1;
    let misspelt = misspelt.to_lowercase();
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(misspelt.len()) <= tolerance)
        .map(|name| (strsim::osa_distance(&misspelt, &name.to_lowercase()), name))
        .filter(|&(distance, name)| distance <= tolerance && distance < name.len())
        .min()
        .map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn suggests_only_names_that_are_close() {
        let known = ["artifacts", "inputs", "image"];
        assert_eq!(nearest("artefacts", known), Some("artifacts"));
        assert_eq!(nearest("IMAGE", known), Some("image"));
        assert_eq!(nearest("timeout", known), None);
    }

    #[test]
    fn the_fault_survives_added_context() {
        let error = Err::<(), _>(Problem::unreachable("gone")).context("pulling").unwrap_err();
        assert_eq!(Fault::of(&error), Fault::Unreachable);
        assert_eq!(Fault::of(&anyhow::anyhow!("plain")), Fault::Failed);
    }
}
