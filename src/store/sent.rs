//! Keeps the list of what BuildKit daemons were sent of a folder.

use std::sync::Arc;

use anyhow::Result;

use super::Store;
use super::lock::Lock;
use crate::digest::Digest;
use crate::files::{Listed, SentFiles, SentLog};

const TOPIC: &str = "sent-files";

struct Log {
    store: Arc<Store>,
    key: Digest,
    generation: u64,
}

impl Store {
    /// The log of the folder with this identity. If it was lost, a new generation begins.
    pub fn sent_log(self: &Arc<Self>, folder: Digest) -> Result<Arc<dyn SentLog>> {
        // A copy of a store does not learn what the original goes on to send.
        let key = Digest::of_json(&(folder, self.identity()?));
        let _alone = self.lock_sent_logs()?;
        let generation = match self.note::<SentFiles>(TOPIC, key)? {
            Some(sent) if !sent.needs_new_generation() => sent.generation,
            _ => {
                let sent = SentFiles::new();
                self.save_note(TOPIC, key, &sent).map(|()| sent.generation)?
            }
        };
        Ok(Arc::new(Log { store: self.clone(), key, generation }))
    }

    fn lock_sent_logs(&self) -> Result<Lock> {
        Lock::exclusive(&self.root.join("sent.lock"))
    }
}

impl Log {
    /// Nothing, once the generation has ended. Then every file is sent.
    fn current(&self) -> Result<Option<SentFiles>> {
        let sent = self.store.note::<SentFiles>(TOPIC, self.key)?;
        Ok(sent.filter(|sent| sent.generation == self.generation))
    }
}

impl SentLog for Log {
    fn generation(&self) -> u64 {
        self.generation
    }

    fn read(&self) -> Result<SentFiles> {
        Ok(self.current()?.unwrap_or_default())
    }

    fn add(&self, listed: &[Listed]) -> Result<()> {
        let _alone = self.store.lock_sent_logs()?;
        let Some(mut sent) = self.current()? else { return Ok(()) };
        sent.add(listed);
        self.store.save_note(TOPIC, self.key, &sent)
    }
}
