//! The stream of bytes on which a session is served.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use tokio_util::io::{ReaderStream, StreamReader};
use tonic::metadata::MetadataMap;

use crate::engine::buildkit::connection::Connection;
use crate::engine::buildkit::wire::Data;
use crate::engine::endpoint::{Endpoint, Stream};

const TUNNEL_CHUNK: usize = 256 << 10;

pub enum Transport {
    /// Messages of one call, which every daemon takes.
    Tunnel(Arc<Connection>),
    /// A connection to an engine, which is spared unpacking each byte twice.
    Direct(Endpoint),
}

impl Transport {
    /// `headers` tell the daemon which session this is, and what it serves.
    pub(super) async fn open(&self, headers: HeaderMap) -> Result<Stream> {
        let connection = match self {
            Self::Direct(engine) => return Ok(engine.upgrade("/session", headers).await?),
            Self::Tunnel(connection) => connection,
        };
        let (writer, outgoing) = tokio::io::duplex(TUNNEL_CHUNK);
        let outgoing = ReaderStream::with_capacity(outgoing, TUNNEL_CHUNK)
            .filter_map(|data| std::future::ready(data.ok().map(|data| Data { data })));
        let mut request = tonic::Request::new(outgoing);
        *request.metadata_mut() = MetadataMap::from_headers(headers);
        let incoming = connection.converse("/moby.buildkit.v1.Control/Session", request).await?;
        let incoming = incoming.map_ok(|part: Data| part.data).map_err(io::Error::other);
        Ok(Box::new(tokio::io::join(StreamReader::new(incoming), writer)))
    }
}
