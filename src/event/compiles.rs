//! What a job's compilers were asked to do, as its compile cache saw it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheOutcome {
    Hit,
    Miss,
    Uncacheable,
}

/// One source file's compile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compile {
    pub file: String,
    pub outcome: CacheOutcome,
    pub seconds: f64,
    /// Why it was no hit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default)]
    pub precompiled_header: bool,
}
