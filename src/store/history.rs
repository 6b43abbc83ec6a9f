//! What happened last time: each step's run and log, and what was written to each destination.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::key_parts::KeyParts;
use super::{Store, absent_as_none, records};
use crate::digest::Digest;
use crate::files::{Node, Stamp};

pub(super) const LOGS: &str = "logs";
const HISTORY: &str = "history";
const OUTPUT_INDEXES: &str = "ledgers";

/// A step's last success in one project. It guides scheduling and explanations, never a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    #[serde(rename = "ingredients")]
    pub key_parts: Option<KeyParts>,
    /// How long it worked, without waiting, the last time that it really ran.
    pub seconds: Option<f64>,
    pub peak_memory: Option<u64>,
    #[serde(rename = "throttle")]
    pub job_limit: Option<JobLimit>,
}

impl History {
    pub fn duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?).ok()
    }
}

/// How few compile jobs it took for a job to fit its memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobLimit {
    pub memory: Option<u64>,
    pub compile_jobs: usize,
}

/// What vbake has written into one folder, by relative path.
pub type OutputIndex = BTreeMap<String, Published>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub step: String,
    pub node: Node,
    /// How the file looked once it was in place.
    pub stamp: Option<Stamp>,
    /// Whether it took the place of a file that was not vbake's, and so may be a source as well.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
}

impl Store {
    pub fn history(&self, project: &Path, step: &str) -> Result<History> {
        let path = self.record_path(HISTORY, step_id(project, step));
        Ok(records::read(&path)?.unwrap_or_default())
    }

    pub fn save_history(&self, project: &Path, step: &str, history: &History) -> Result<()> {
        self.write(&self.record_path(HISTORY, step_id(project, step)), history)
    }

    pub fn log_path(&self, project: &Path, step: &str) -> PathBuf {
        let readable: String = step.chars().filter(|c| *c != '/').take(48).collect();
        self.root.join(LOGS).join(format!("{readable}-{}.log", step_id(project, step).short()))
    }

    pub fn output_index(&self, folder: &Path) -> Result<OutputIndex> {
        Ok(records::read(&self.record_path(OUTPUT_INDEXES, path_id(folder)))?.unwrap_or_default())
    }

    /// Tells whether a folder has an index at this moment, at no further cost for each.
    pub fn indexed_folders(&self) -> Result<impl Fn(&Path) -> bool + use<>> {
        let found = absent_as_none(fs_err::read_dir(self.root.join(OUTPUT_INDEXES)))?;
        let id = |name: OsString| name.to_str()?.strip_suffix(".json")?.parse().ok();
        let ids = found.into_iter().flatten().flatten().filter_map(|entry| id(entry.file_name()));
        let ids: HashSet<Digest> = ids.collect();
        Ok(move |folder: &Path| ids.contains(&path_id(folder)))
    }

    pub fn save_output_index(&self, folder: &Path, index: &OutputIndex) -> Result<()> {
        self.write(&self.record_path(OUTPUT_INDEXES, path_id(folder)), index)
    }
}

fn path_id(path: &Path) -> Digest {
    Digest::of(path.as_os_str().as_encoded_bytes())
}

fn step_id(project: &Path, step: &str) -> Digest {
    Digest::of_json(&(path_id(project), step))
}
