//! What a daemon says of itself and of its cache, and pruning that cache.

use anyhow::Result;
pub use bollard_buildkit_proto::moby::buildkit::v1::types::WorkerRecord;
use bollard_buildkit_proto::moby::buildkit::v1::{
    DiskUsageRequest, DiskUsageResponse, InfoResponse, ListWorkersResponse,
};
pub use bollard_buildkit_proto::moby::buildkit::v1::{PruneRequest, UsageRecord};
use tonic::{Code, Request};

use super::client::Client;

impl Client {
    pub async fn workers(&self) -> Result<Vec<WorkerRecord>> {
        let method = "/moby.buildkit.v1.Control/ListWorkers";
        let answer = self.connection().await?.call(method, Request::new(())).await;
        let answer: ListWorkersResponse = answer.map_err(|status| self.explain(&status))?;
        Ok(answer.record)
    }

    /// None before BuildKit 0.11.
    pub async fn version(&self) -> Result<Option<String>> {
        let method = "/moby.buildkit.v1.Control/Info";
        match self.connection().await?.call::<_, InfoResponse>(method, Request::new(())).await {
            Ok(info) => Ok(info.buildkit_version.map(|version| version.version)),
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            Err(status) => Err(self.explain(&status).into()),
        }
    }

    /// The cache's records that match `filter`, which is in containerd's syntax.
    pub async fn disk_usage(&self, filter: Vec<String>) -> Result<Vec<UsageRecord>> {
        let request = Request::new(DiskUsageRequest { filter, ..Default::default() });
        let method = "/moby.buildkit.v1.Control/DiskUsage";
        let answer = self.connection().await?.call(method, request).await;
        let answer: DiskUsageResponse = answer.map_err(|status| self.explain(&status))?;
        Ok(answer.record)
    }

    /// Gives the records that were removed.
    pub async fn prune(&self, request: PruneRequest) -> Result<Vec<UsageRecord>> {
        let (connection, method) = (self.connection().await?, "/moby.buildkit.v1.Control/Prune");
        let explain = |status| self.explain(&status);
        let mut stream =
            connection.subscribe(method, Request::new(request)).await.map_err(explain)?;
        let mut removed = Vec::new();
        while let Some(record) = stream.message().await.map_err(explain)? {
            removed.push(record);
        }
        Ok(removed)
    }
}
