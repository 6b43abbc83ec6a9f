//! What the daemon says while it builds. As JSON, a [`Status`] is a line of `--progress=rawjson`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard_buildkit_proto::google::protobuf;
use bollard_buildkit_proto::moby::buildkit::v1 as proto;
use bollard_buildkit_proto::pb;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Default, Serialize)]
pub struct Status {
    #[serde(rename = "vertexes", skip_serializing_if = "Vec::is_empty")]
    pub vertices: Vec<Vertex>,
    #[serde(rename = "statuses", skip_serializing_if = "Vec::is_empty")]
    pub transfers: Vec<Transfer>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<Log>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

/// One operation of a build, such as a `RUN`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Vertex {
    pub digest: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<Timestamp>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
}

impl Vertex {
    pub fn was_cancelled(&self) -> bool {
        self.error.ends_with("context canceled")
    }

    pub fn has_failed(&self) -> bool {
        !self.error.is_empty() && !self.was_cancelled()
    }
}

/// A counted task within a vertex, such as a download.
#[derive(Debug, Default, Serialize)]
pub struct Transfer {
    pub id: String,
    pub vertex: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub total: i64,
    pub current: i64,
    pub timestamp: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Log {
    pub vertex: String,
    pub stream: i64,
    pub data: Base64,
    pub timestamp: Timestamp,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Warning {
    pub vertex: String,
    pub level: i64,
    pub short: Base64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub detail: Vec<Base64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_info: Option<SourceText>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub range: Vec<LineRange>,
}

/// A Dockerfile, as the daemon read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceText {
    pub filename: String,
    pub data: Base64,
    pub language: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LineRange {
    pub start: Position,
    pub end: Position,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    #[serde(alias = "Line")]
    pub line: usize,
}

/// Bytes, which Go writes to JSON in base 64.
#[derive(Clone, Debug, Default)]
pub struct Base64(pub Vec<u8>);

impl Base64 {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

fn time(stamp: Option<protobuf::Timestamp>) -> Option<Timestamp> {
    stamp.and_then(|stamp| Timestamp::new(stamp.seconds, stamp.nanos).ok())
}

impl From<proto::StatusResponse> for Status {
    fn from(status: proto::StatusResponse) -> Self {
        let vertex = |vertex: proto::Vertex| Vertex {
            digest: vertex.digest,
            inputs: vertex.inputs,
            name: vertex.name,
            started: time(vertex.started),
            completed: time(vertex.completed),
            cached: vertex.cached,
            error: vertex.error,
        };
        let transfer = |transfer: proto::VertexStatus| Transfer {
            id: transfer.id,
            vertex: transfer.vertex,
            name: transfer.name,
            total: transfer.total,
            current: transfer.current,
            timestamp: time(transfer.timestamp).unwrap_or_default(),
            started: time(transfer.started),
            completed: time(transfer.completed),
        };
        let log = |log: proto::VertexLog| Log {
            vertex: log.vertex,
            stream: log.stream,
            data: Base64(log.msg),
            timestamp: time(log.timestamp).unwrap_or_default(),
        };
        Self {
            vertices: status.vertexes.into_iter().map(vertex).collect(),
            transfers: status.statuses.into_iter().map(transfer).collect(),
            logs: status.logs.into_iter().map(log).collect(),
            warnings: status.warnings.into_iter().map(Warning::from).collect(),
        }
    }
}

impl From<proto::VertexWarning> for Warning {
    fn from(warning: proto::VertexWarning) -> Self {
        Self {
            vertex: warning.vertex,
            level: warning.level,
            short: Base64(warning.short),
            detail: warning.detail.into_iter().map(Base64).collect(),
            url: warning.url,
            source_info: warning.info.map(SourceText::from),
            range: warning.ranges.into_iter().map(LineRange::from).collect(),
        }
    }
}

impl From<pb::SourceInfo> for SourceText {
    fn from(file: pb::SourceInfo) -> Self {
        Self { filename: file.filename, data: Base64(file.data), language: file.language }
    }
}

impl From<pb::Range> for LineRange {
    fn from(range: pb::Range) -> Self {
        let line = |position: Option<pb::Position>| Position {
            line: position.and_then(|position| position.line.try_into().ok()).unwrap_or_default(),
        };
        Self { start: line(range.start), end: line(range.end) }
    }
}
