//! Whether a step has to work, and why.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Step;
use crate::digest::Digest;
use crate::error::Problem;
use crate::plan::Intent;
use crate::store::{Existing, KeyParts, Lock, Lookup, Stored};

const LOCK_POLL: Duration = Duration::from_millis(100);

/// Ends a step that has work to do which this run may not do. It is no failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Withheld(pub String);

impl Step {
    /// The stored result for `key parts`, or else that of `work`, which is then stored. Of
    /// several processes that want the same result, one does the work.
    pub async fn memoize(
        &self,
        key_parts: KeyParts,
        work: impl Future<Output = Result<Stored>>,
    ) -> Result<Stored> {
        self.memoize_if(key_parts, work, async { true }).await
    }

    /// As [`Self::memoize`], for key parts that can change during the work. The result is stored
    /// only if `is_unchanged` says afterwards that they have not.
    pub async fn memoize_if(
        &self,
        key_parts: KeyParts,
        work: impl Future<Output = Result<Stored>>,
        is_unchanged: impl Future<Output = bool>,
    ) -> Result<Stored> {
        let key = key_parts.key();
        self.remember(|history| history.key_parts = Some(key_parts.clone()));
        let lookup = self.look_everywhere(key).await?;
        if let Lookup::Found(stored) = lookup {
            return Ok(stored);
        }
        let reason = match lookup {
            Lookup::Damaged => {
                self.reporter.warn(Problem::failed("its result in the store was damaged"));
                "its stored result was damaged".into()
            }
            _ => self.explain(key_parts).await?,
        };
        self.check_permission(&reason)?;

        let _alone = self.lock(key).await?;
        if let Lookup::Found(stored) = self.look_up(key).await? {
            self.remark("another run or step had just built it");
            return Ok(stored);
        }
        self.permit(reason)?;
        let stored = work.await?;
        if is_unchanged.await { self.keep(key, stored).await } else { Ok(stored) }
    }

    /// The note under `key`, or else the outcome of `work`. Of several steps, one does the work.
    pub async fn noted<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        topic: &'static str,
        key: Digest,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _alone = self.lock(key).await?;
        if let Some(note) = self.with_store(move |store| store.note(topic, key)).await? {
            return Ok(note);
        }
        let note = work.await?;
        self.with_store(move |store| store.save_note(topic, key, &note).map(|()| note)).await
    }

    /// The result under `key`, from the store or a shared cache, unless `--rebuild` names the step.
    pub async fn recall(&self, key: Digest) -> Result<Option<Stored>> {
        Ok(self.look_everywhere(key).await?.found())
    }

    /// Stores a result, in place of any other under `key`, and shares it.
    pub async fn keep(&self, key: Digest, stored: Stored) -> Result<Stored> {
        let stored = Stored { step: self.name().into(), ..stored };
        let stored =
            self.with_store(move |store| store.save_result(key, &stored).map(|()| stored)).await?;
        self.run.shared.offer(key, &stored, Existing::Replace);
        Ok(stored)
    }

    /// Says how `key parts` differ from those of the step's last success.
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

    /// Declares that the step is not cached, and why. Pass the error on: it ends the step as
    /// skipped when `--dry-run` or `--only` forbids the work.
    pub fn permit(&self, reason: impl Into<String>) -> Result<()> {
        let reason = reason.into();
        self.check_permission(&reason)?;
        let mut record = self.record();
        record.reason = Some(reason);
        record.began.get_or_insert(self.run.began.elapsed());
        Ok(())
    }

    /// Ends the step as skipped, if this run may not do the work that `reason` calls for.
    pub fn check_permission(&self, reason: &str) -> Result<()> {
        if self.node().intent == Intent::IfCached {
            return Err(Withheld(format!("--only leaves it out, and {reason}")).into());
        }
        if self.run.is_dry_run() {
            return Err(Withheld(format!("would run: {reason}")).into());
        }
        Ok(())
    }

    /// Waits until no other process or step is at the work named `key`.
    pub async fn lock(&self, key: Digest) -> Result<Lock> {
        let mut has_waited = false;
        loop {
            if let Some(lock) = self.store().try_lock(key)? {
                return Ok(lock);
            }
            if !std::mem::replace(&mut has_waited, true) {
                self.stand_aside();
                self.reporter.activity("waiting for another run or step that is doing the same");
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    async fn look_everywhere(&self, key: Digest) -> Result<Lookup> {
        let mut lookup = self.look_up(key).await?;
        if !matches!(lookup, Lookup::Found(_))
            && !self.node().rebuild
            && let Some((stored, cache)) = self.run.shared.fetch(key).await
        {
            self.remark(format!("it was in the result cache {cache}"));
            lookup = Lookup::Found(stored);
        }
        if let Lookup::Found(stored) = &lookup
            && !self.run.is_dry_run()
        {
            self.run.shared.offer(key, stored, Existing::Keep);
        }
        Ok(lookup)
    }

    async fn look_up(&self, key: Digest) -> Result<Lookup> {
        if self.node().rebuild {
            return Ok(Lookup::Absent);
        }
        self.with_store(move |store| store.result(key)).await
    }
}
