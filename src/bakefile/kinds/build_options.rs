//! A target's composite attributes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::{Bytes, Platform};

/// An exporter as written: `registry` is not yet `image` with `push=true`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Output {
    pub kind: String,
    /// A path, or `-` for standard output.
    pub dest: Option<String>,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cache {
    pub kind: String,
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Attest {
    pub kind: String,
    pub disabled: bool,
    pub attributes: BTreeMap<String, String>,
}

/// With neither `src` nor `env`, it is the variable named `id` if that is set, else that file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Secret {
    pub id: String,
    pub src: Option<PathBuf>,
    pub env: Option<String>,
}

/// Keys or an agent's socket; with no paths, the agent at `SSH_AUTH_SOCK`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ssh {
    pub id: String,
    pub paths: Vec<PathBuf>,
}

/// One annotation at one level: `index,manifest:k=v` is two of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Annotation {
    /// `manifest`, `index`, `manifest-descriptor` or `index-descriptor`.
    pub level: Option<String>,
    pub platform: Option<Platform>,
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ulimit {
    pub name: String,
    pub soft: i64,
    pub hard: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Resources {
    pub memory: Option<Bytes>,
    /// -1 for no limit.
    pub memory_swap: Option<i64>,
    pub cpu_shares: Option<i64>,
    pub cpu_period: Option<i64>,
    pub cpu_quota: Option<i64>,
    pub cpuset_cpus: Option<String>,
    pub cpuset_mems: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Call {
    /// `lint` (also for `check`), `outline`, `targets` or another method of the frontend.
    pub name: String,
    pub format: Option<String>,
    pub ignore_status: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Policy {
    pub files: Vec<String>,
    pub reset: bool,
    pub disabled: bool,
    pub strict: Option<bool>,
    pub log_level: Option<String>,
}
