//! What the daemon's history holds about a finished build.

use std::collections::BTreeMap;

use anyhow::Result;
use bollard_buildkit_proto::moby::buildkit::v1::{
    BuildHistoryEvent, BuildHistoryRecord, BuildHistoryRequest, Descriptor,
};
use tonic::{Request, Status};

use super::client::Client;
use super::connection::Connection;
use super::wire::{BlobPart, ReadBlob};
use crate::network::ErrorClass;

impl Client {
    /// The SLSA predicate of each platform, under the empty name if there is only one. A daemon
    /// that keeps no history has none.
    pub async fn provenance(&self, build: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let connection = self.connection().await?;
        match provenance(&connection, build).await {
            Err(status) if ErrorClass::of_buildkit(&status) == ErrorClass::Unsupported => {
                Ok(BTreeMap::new())
            }
            outcome => Ok(outcome.map_err(|status| self.explain(&status))?),
        }
    }
}

async fn provenance(
    connection: &Connection,
    build: &str,
) -> Result<BTreeMap<String, Vec<u8>>, Status> {
    let request =
        BuildHistoryRequest { r#ref: build.into(), early_exit: true, ..Default::default() };
    let method = "/moby.buildkit.v1.Control/ListenBuildHistory";
    let mut events = connection.subscribe(method, Request::new(request)).await?;
    let mut record = BuildHistoryRecord::default();
    while let Some::<BuildHistoryEvent>(event) = events.message().await? {
        record = event.record.unwrap_or(record);
    }
    if record.results.is_empty() {
        record.results.extend(record.result.map(|result| (String::new(), result)));
    }
    let mut predicates = BTreeMap::new();
    for (platform, result) in record.results {
        if let Some(blob) = result.attestations.into_iter().find(is_provenance) {
            predicates.insert(platform, read_blob(connection, blob).await?);
        }
    }
    Ok(predicates)
}

fn is_provenance(blob: &Descriptor) -> bool {
    let kind = blob.annotations.get("in-toto.io/predicate-type");
    kind.is_some_and(|kind| kind.starts_with("https://slsa.dev/provenance/"))
}

async fn read_blob(connection: &Connection, blob: Descriptor) -> Result<Vec<u8>, Status> {
    let request = Request::new(ReadBlob { digest: blob.digest, offset: 0, size: blob.size });
    let method = "/containerd.services.content.v1.Content/Read";
    let mut parts = connection.subscribe(method, request).await?;
    let mut bytes = Vec::new();
    while let Some::<BlobPart>(part) = parts.message().await? {
        bytes.extend(part.data);
    }
    Ok(bytes)
}
