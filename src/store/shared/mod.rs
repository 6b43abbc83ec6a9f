//! Results that several machines share, through a folder or a registry.
//!
//! A shared cache only ever saves work: whatever goes wrong with one is a warning.

mod archive;
mod backend;
mod spec;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio_util::task::TaskTracker;

use self::backend::Backend;
pub use self::spec::CacheSpec;
use super::{Store, Stored};
use crate::digest::Digest;
use crate::environment::Environment;
use crate::error::{Fault, Problem};

const DOWNLOADS_AT_ONCE: usize = 16;
/// Each compresses on a core of its own, which the builds may need.
const UPLOADS_AT_ONCE: usize = 2;

pub struct SharedCaches {
    caches: Vec<Arc<Cache>>,
    uploads: TaskTracker,
}

struct Cache {
    backend: Backend,
    store: Arc<Store>,
    warn: Arc<dyn Fn(Problem) + Send + Sync>,
    is_readable: AtomicBool,
    is_writable: AtomicBool,
    downloading: Semaphore,
    uploading: Semaphore,
}

/// What to do about an entry that a cache has already.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Keep,
    Replace,
}

impl SharedCaches {
    pub fn new(
        specs: &[CacheSpec],
        store: &Arc<Store>,
        environment: &Environment,
        warn: impl Fn(Problem) + Send + Sync + 'static,
    ) -> Self {
        let warn = Arc::new(warn);
        let cache = |spec: &CacheSpec| Cache {
            backend: Backend::new(spec, environment),
            store: store.clone(),
            warn: warn.clone(),
            is_readable: true.into(),
            is_writable: spec.writable.into(),
            downloading: Semaphore::new(DOWNLOADS_AT_ONCE),
            uploading: Semaphore::new(UPLOADS_AT_ONCE),
        };
        Self {
            caches: specs.iter().map(cache).map(Arc::new).collect(),
            uploads: TaskTracker::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.caches.is_empty()
    }

    /// Copies the result for `key` into the store from the first cache that has it whole, and
    /// says which that was.
    pub async fn fetch(&self, key: Digest) -> Option<(Stored, String)> {
        for cache in &self.caches {
            match cache.fetch(key).await {
                Ok(Some(stored)) => return Some((stored, cache.backend.to_string())),
                Ok(None) => {}
                Err(error) if Fault::of(&error) == Fault::Unreachable => {
                    cache.is_writable.store(false, Ordering::Relaxed);
                    cache.disable(&cache.is_readable, "going on without", &error);
                }
                Err(error) => cache.warn_of("ignoring a damaged entry of", &error),
            }
        }
        None
    }

    /// Sends a result of the store to every cache that may be written, in the background.
    pub fn offer(&self, key: Digest, stored: &Stored, existing: Existing) {
        for cache in self.caches.iter().filter(|cache| cache.is_writable.load(Ordering::Relaxed)) {
            let (cache, stored) = (cache.clone(), stored.clone());
            self.uploads.spawn(async move {
                if let Err(error) = cache.send(key, stored, existing).await {
                    cache.disable(&cache.is_writable, "no longer writing to", &error);
                }
            });
        }
    }

    /// Waits until all that was offered has been sent.
    pub async fn settle(&self) {
        self.uploads.close();
        self.uploads.wait().await;
    }
}

impl Cache {
    async fn fetch(&self, key: Digest) -> Result<Option<Stored>> {
        let _permit = self.downloading.acquire().await?;
        if !self.is_readable.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let Some(entry) = self.backend.open(key, &self.store).await? else { return Ok(None) };
        let store = self.store.clone();
        spawn_blocking(move || {
            let stored = archive::unpack(&store, key, entry)?;
            store.save_result(key, &stored)?;
            Ok(Some(stored))
        })
        .await?
    }

    async fn send(&self, key: Digest, stored: Stored, existing: Existing) -> Result<()> {
        let is_writable = || self.is_writable.load(Ordering::Relaxed);
        if existing == Existing::Keep {
            let _permit = self.downloading.acquire().await?;
            if !is_writable() || self.backend.has(key).await? {
                return Ok(());
            }
        }
        let _permit = self.uploading.acquire().await?;
        if !is_writable() {
            return Ok(());
        }
        let store = self.store.clone();
        let packed = spawn_blocking(move || archive::pack(&store, key, stored)).await??;
        self.backend.put(key, packed).await
    }

    /// Clears `enabled`, and says so the first time.
    fn disable(&self, enabled: &AtomicBool, consequence: &str, error: &anyhow::Error) {
        if enabled.swap(false, Ordering::Relaxed) {
            self.warn_of(consequence, error);
        }
    }

    fn warn_of(&self, consequence: &str, error: &anyhow::Error) {
        let cause = Problem::flatten(error);
        let message = format!("{consequence} the result cache {}: {cause}", self.backend);
        (self.warn)(Problem { message, ..cause });
    }
}
