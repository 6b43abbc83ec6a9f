//! How a step ended. The summary and every report are drawn from these.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::Compile;
use crate::digest::Digest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Built,
    Cached,
    Failed,
    Blocked,
    Skipped,
    #[default]
    Cancelled,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Built => "built",
            Self::Cached => "cached",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A file that a step has put in its destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Artifact {
    pub path: String,
    pub sha256: Digest,
    pub size: u64,
}

#[derive(Debug)]
pub struct Failure {
    pub error: anyhow::Error,
    /// What the step was at, such as `build` or `push`.
    pub stage: &'static str,
    pub last_lines: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub name: String,
    pub kind: &'static str,
    /// What it is for, such as `torch=2.8`.
    pub variant: String,
    /// The positions of the steps that it waited for.
    pub dependencies: Vec<usize>,
    pub status: Status,
    pub reason: String,
    /// When its work began and ended, from the start of the run. Waiting for room is not work.
    pub began: Duration,
    pub ended: Duration,
    pub host: Option<String>,
    pub log: Option<PathBuf>,
    pub artifacts: Vec<Artifact>,
    /// The bytes in its result.
    pub size: Option<u64>,
    /// What went through its compile cache.
    pub compiles: Vec<Compile>,
    pub failure: Option<Failure>,
}

impl Outcome {
    pub fn duration(&self) -> Duration {
        self.ended.saturating_sub(self.began)
    }
}
