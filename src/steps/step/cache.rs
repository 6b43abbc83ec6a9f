//! Whether a step has to work, and why.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::debug;

use super::{OrSkipped, Step, or_skip};
use crate::digest::Digest;
use crate::error::Problem;
use crate::plan::Intent;
use crate::store::{Existing, KeyParts, Lock, Lookup, Stored};

const LOG: &str = "vbake::cache";
const LOCK_POLL: Duration = Duration::from_millis(100);

pub enum CacheLookup<'a> {
    Hit(Stored),
    Miss(Miss<'a>),
}

/// The right to do a step's work. Other processes that want the same result wait until it is gone.
pub struct Miss<'a> {
    step: &'a Step,
    /// None for a step that is never cached.
    locked_key: Option<(Digest, Lock)>,
}

impl Miss<'_> {
    /// Stores the work's result under the key that was looked up, and shares it.
    pub async fn store(self, result: Stored) -> Result<Stored> {
        match &self.locked_key {
            Some((key, _)) => self.step.save_result(*key, result).await,
            None => Ok(result),
        }
    }
}

impl Step {
    /// Looks for a result in the store and the shared caches. Of several processes that want the
    /// same one, only the first gets a miss.
    pub async fn look_up(&self, key_parts: KeyParts) -> Result<OrSkipped<CacheLookup<'_>>> {
        let key = key_parts.key();
        self.update_history(|history| history.key_parts = Some(key_parts.clone()));
        let reason = match self.look_everywhere(key).await? {
            Lookup::Found(stored) => return Ok(OrSkipped::Done(CacheLookup::Hit(stored))),
            Lookup::Damaged => {
                self.reporter.warn(Problem::failed("its result in the store was damaged"));
                "its stored result was damaged".into()
            }
            Lookup::Absent => self.explain(key_parts).await?,
        };
        or_skip!(self.may_work(&reason));

        let lock = self.lock(key).await?;
        if let Lookup::Found(stored) = self.look_in_store(key).await? {
            self.explain_hit("another run or step had just built it");
            return Ok(OrSkipped::Done(CacheLookup::Hit(stored)));
        }
        let miss = Miss { step: self, locked_key: Some((key, lock)) };
        Ok(self.start_work(reason).map(|()| CacheLookup::Miss(miss)))
    }

    /// In place of [`Self::look_up`], for a step that is never cached.
    pub fn bypass_cache(&self, reason: String) -> OrSkipped<CacheLookup<'_>> {
        self.start_work(reason).map(|()| CacheLookup::Miss(Miss { step: self, locked_key: None }))
    }

    /// The note under `key`, or else the outcome of `work`. Of several steps, one does the work.
    pub async fn cached_note<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        topic: &'static str,
        key: Digest,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _alone = self.lock(key).await?;
        if let Some(note) = self.with_store(move |store| store.note(topic, key)).await? {
            debug!(target: LOG, "hit for the note {topic}/{}", key.short());
            return Ok(note);
        }
        debug!(target: LOG, "miss for the note {topic}/{}", key.short());
        let note = work.await?;
        self.with_store(move |store| store.save_note(topic, key, &note).map(|()| note)).await
    }

    /// The result under `key`, from the store or a shared cache, unless `--rebuild` names the step.
    pub async fn find_result(&self, key: Digest) -> Result<Option<Stored>> {
        Ok(self.look_everywhere(key).await?.found())
    }

    /// Stores a result, in place of any other under `key`, and shares it.
    pub async fn save_result(&self, key: Digest, stored: Stored) -> Result<Stored> {
        let stored = Stored { step: self.name().into(), ..stored };
        let stored =
            self.with_store(move |store| store.save_result(key, &stored).map(|()| stored)).await?;
        debug!(target: LOG, "stored {}", key.short());
        self.run.shared_caches.offer(key, &stored, Existing::Replace);
        Ok(stored)
    }

    /// Says how `key_parts` differ from those of the step's last success.
    pub async fn explain(&self, key_parts: KeyParts) -> Result<String> {
        if self.node().rebuild {
            return Ok("--rebuild names it".into());
        }
        let Some(before) = self.history().key_parts.clone() else {
            return Ok("it has not been built here before".into());
        };
        let change = self.with_store(move |store| store.explain(&before, &key_parts)).await?;
        Ok(change.unwrap_or_else(|| "its result is no longer in the store".into()))
    }

    /// Declares that the step is not cached, and why. It is skipped as [`Self::may_work`] says.
    pub fn start_work(&self, reason: impl Into<String>) -> OrSkipped<()> {
        let reason = reason.into();
        self.may_work(&reason).map(|()| {
            debug!(target: LOG, "has to work: {reason}");
            let mut state = self.state();
            state.reason = Some(reason);
            state.began.get_or_insert(self.run.began.elapsed());
        })
    }

    /// Skips the step if `--only` or `--dry-run` forbids the work that `reason` calls for.
    pub fn may_work(&self, reason: &str) -> OrSkipped<()> {
        if self.node().intent == Intent::IfCached {
            return OrSkipped::Skipped(format!("--only leaves it out, and {reason}"));
        }
        if self.is_dry_run() {
            return OrSkipped::Skipped(format!("would run: {reason}"));
        }
        OrSkipped::Done(())
    }

    /// Waits until no other process or step is at the work named `key`.
    pub async fn lock(&self, key: Digest) -> Result<Lock> {
        let mut has_waited = false;
        loop {
            if let Some(lock) = self.store().try_lock(key)? {
                return Ok(lock);
            }
            if !std::mem::replace(&mut has_waited, true) {
                debug!(target: LOG, "waits for the lock on {}", key.short());
                self.unblock_scheduler();
                self.reporter.activity("waiting for another run or step that is doing the same");
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    async fn look_everywhere(&self, key: Digest) -> Result<Lookup> {
        let mut lookup = self.look_in_store(key).await?;
        if !matches!(lookup, Lookup::Found(_))
            && !self.node().rebuild
            && let Some(stored) = self.look_in_shared_caches(key).await
        {
            lookup = Lookup::Found(stored);
        }
        if let Lookup::Found(stored) = &lookup
            && !self.run.is_dry_run()
        {
            self.run.shared_caches.offer(key, stored, Existing::Keep);
        }
        Ok(lookup)
    }

    /// As [`Self::find_result`], for a result that holds only on this machine.
    pub async fn look_in_store(&self, key: Digest) -> Result<Lookup> {
        if self.node().rebuild {
            return Ok(Lookup::Absent);
        }
        let began = Instant::now();
        let lookup = self.with_store(move |store| store.result(key)).await?;
        let answer = match lookup {
            Lookup::Found(_) => "hit",
            Lookup::Absent => "miss",
            Lookup::Damaged => "damaged result",
        };
        debug!(target: LOG, "{answer} for {} in the store, in {:.1?}", key.short(), began.elapsed());
        Ok(lookup)
    }

    async fn look_in_shared_caches(&self, key: Digest) -> Option<Stored> {
        let (caches, began) = (&self.run.shared_caches, Instant::now());
        let found = caches.fetch(key).await;
        if !caches.is_empty() {
            let (answer, key) = (if found.is_some() { "hit" } else { "miss" }, key.short());
            debug!(target: LOG, "{answer} for {key} in the result caches, in {:.1?}", began.elapsed());
        }
        let (stored, cache) = found?;
        self.explain_hit(format!("it was in the result cache {cache}"));
        Some(stored)
    }
}
