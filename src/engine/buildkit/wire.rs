//! The messages that the generated crate lacks, or cannot carry faithfully.
//!
//! Definitions stay opaque bytes: prost leaves out map values that equal their default, and the
//! daemon crashes on the gaps. Paths are bytes, because file names need not be UTF-8.

use std::collections::BTreeMap;

use bollard_buildkit_proto::google::rpc;
use bollard_buildkit_proto::pb;
use bytes::Bytes;
use prost::Message;

pub type Attributes = BTreeMap<String, String>;

/// An exporter or a cache backend.
#[derive(Clone, PartialEq, Message)]
pub struct Backend {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub attributes: Attributes,
}

#[derive(Clone, Message)]
pub struct Solve {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "3")]
    pub first_exporter: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub first_exporter_attributes: Attributes,
    #[prost(string, tag = "5")]
    pub session: String,
    #[prost(btree_map = "string, string", tag = "7")]
    pub options: Attributes,
    #[prost(message, required, tag = "8")]
    pub cache: Caches,
    #[prost(string, repeated, tag = "9")]
    pub entitlements: Vec<String>,
    #[prost(bool, tag = "11")]
    pub internal: bool,
    #[prost(message, repeated, tag = "13")]
    pub exporters: Vec<Backend>,
}

#[derive(Clone, Message)]
pub struct Caches {
    #[prost(message, repeated, tag = "4")]
    pub exports: Vec<Backend>,
    #[prost(message, repeated, tag = "5")]
    pub imports: Vec<Backend>,
}

#[derive(Clone, Message)]
pub struct FrontendSolve {
    #[prost(bytes = "bytes", tag = "1")]
    pub definition: Bytes,
    #[prost(string, tag = "2")]
    pub frontend: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub options: Attributes,
    #[prost(bool, tag = "5")]
    pub allow_result: bool,
    #[prost(bool, tag = "6")]
    pub allow_definitions: bool,
    #[prost(message, repeated, tag = "12")]
    pub cache_imports: Vec<Backend>,
    #[prost(message, repeated, tag = "13")]
    pub inputs: Vec<FrontendInput>,
    #[prost(bool, tag = "14")]
    pub evaluate: bool,
}

/// An entry of a map, spelt out so that an empty definition is still written.
#[derive(Clone, Message)]
pub struct FrontendInput {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", required, tag = "2")]
    pub definition: Bytes,
}

#[derive(Clone, Message)]
pub struct FrontendAnswer {
    #[prost(bytes = "bytes", tag = "3")]
    pub result: Bytes,
}

#[derive(Clone, Message)]
pub struct FrontendResult {
    #[prost(message, optional, tag = "3")]
    pub single: Option<Ref>,
    #[prost(message, optional, tag = "4")]
    pub by_platform: Option<Refs>,
    #[prost(btree_map = "string, bytes", tag = "10")]
    pub metadata: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ref {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub definition: Bytes,
}

#[derive(Clone, Message)]
pub struct Refs {
    #[prost(btree_map = "string, message", tag = "1")]
    pub refs: BTreeMap<String, Ref>,
}

#[derive(Clone, Message)]
pub struct Return {
    #[prost(bytes = "bytes", required, tag = "1")]
    pub result: Bytes,
    #[prost(message, optional, tag = "2")]
    pub error: Option<rpc::Status>,
}

/// A path in a result. `Evaluate` takes only the first field.
#[derive(Clone, Message)]
pub struct RefPath {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub path: String,
}

#[derive(Clone, Message)]
pub struct Definition {
    #[prost(message, repeated, tag = "1")]
    pub operations: Vec<Operation>,
    #[prost(message, optional, tag = "3")]
    pub origins: Option<pb::Source>,
}

#[derive(Clone, Message)]
pub struct Operation {
    /// An address and its attributes have the shape of a backend.
    #[prost(message, optional, tag = "3")]
    pub source: Option<Backend>,
}

/// Any message whose first field is bytes, a name or a digest.
#[derive(Clone, Message)]
pub struct Data {
    #[prost(bytes = "bytes", tag = "1")]
    pub data: Bytes,
}

#[derive(Clone, Message)]
pub struct Stat {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub mode: u32,
    #[prost(int64, tag = "5")]
    pub size: i64,
    #[prost(int64, tag = "6")]
    pub modified: i64,
    #[prost(bytes = "vec", tag = "7")]
    pub link: Vec<u8>,
    #[prost(int64, tag = "8")]
    pub major: i64,
    #[prost(int64, tag = "9")]
    pub minor: i64,
    #[prost(btree_map = "string, bytes", tag = "10")]
    pub attributes: BTreeMap<String, Vec<u8>>,
}

/// The bits of Go's `fs.FileMode`.
pub mod mode {
    pub const FOLDER: u32 = 1 << 31;
    pub const TEMPORARY: u32 = 1 << 28;
    pub const LINK: u32 = 1 << 27;
    pub const DEVICE: u32 = 1 << 26;
    pub const PIPE: u32 = 1 << 25;
    pub const SOCKET: u32 = 1 << 24;
    pub const SET_USER: u32 = 1 << 23;
    pub const SET_GROUP: u32 = 1 << 22;
    pub const CHARACTER: u32 = 1 << 21;
    pub const STICKY: u32 = 1 << 20;
    pub const IRREGULAR: u32 = 1 << 19;
    pub const TYPE: u32 = FOLDER | LINK | DEVICE | PIPE | SOCKET | CHARACTER | IRREGULAR;
}

#[derive(Clone, Message)]
pub struct Packet {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(message, optional, tag = "2")]
    pub stat: Option<Stat>,
    #[prost(uint32, tag = "3")]
    pub id: u32,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

impl Packet {
    pub const STAT: i32 = 0;
    pub const REQUEST: i32 = 1;
    pub const DATA: i32 = 2;
    pub const FINISH: i32 = 3;

    pub fn new(kind: i32, id: u32, data: impl Into<Bytes>) -> Self {
        Self { kind, stat: None, id, data: data.into() }
    }
}

#[derive(Clone, Message)]
pub struct BlobInfo {
    #[prost(string, tag = "1")]
    pub digest: String,
    #[prost(int64, tag = "2")]
    pub size: i64,
}

#[derive(Clone, Message)]
pub struct AboutBlob {
    #[prost(message, required, tag = "1")]
    pub info: BlobInfo,
}

#[derive(Clone, Message)]
pub struct ReadBlob {
    #[prost(string, tag = "1")]
    pub digest: String,
    #[prost(int64, tag = "2")]
    pub offset: i64,
    #[prost(int64, tag = "3")]
    pub size: i64,
}

#[derive(Clone, Message)]
pub struct BlobPart {
    #[prost(int64, tag = "1")]
    pub offset: i64,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}

#[derive(Clone, Message)]
pub struct WriteBlob {
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(int64, tag = "3")]
    pub total: i64,
    #[prost(string, tag = "4")]
    pub expected: String,
    #[prost(int64, tag = "5")]
    pub offset: i64,
    #[prost(bytes = "bytes", tag = "6")]
    pub data: Bytes,
}

impl WriteBlob {
    pub const WRITE: i32 = 1;
    pub const COMMIT: i32 = 2;
}

#[derive(Clone, Message)]
pub struct BlobWritten {
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(int64, tag = "4")]
    pub offset: i64,
    #[prost(int64, tag = "5")]
    pub total: i64,
    #[prost(string, tag = "6")]
    pub digest: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_definition_is_still_written() {
        let input = FrontendInput { name: "a".into(), definition: Bytes::new() };
        assert_eq!(input.encode_to_vec(), b"\x0a\x01a\x12\x00");
    }
}
