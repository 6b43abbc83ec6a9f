//! Work that must not run on the async runtime.

use anyhow::Result;

/// Runs file and CPU work off the runtime, whose other tasks have health checks to answer.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
