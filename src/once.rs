//! Work that many steps want and one does for all, such as finding an image or scanning a folder.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use tokio::sync::OnceCell;

use crate::error::Problem;

type Cell<V> = Arc<OnceCell<Result<V, Problem>>>;

pub struct Once<K, V>(Mutex<HashMap<K, Cell<V>>>);

impl<K, V> Default for Once<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Once<K, V> {
    /// Forgets every outcome, as what they stood on has changed.
    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// The outcome of the first `work` for `key`. A failure is shared too, so that a thousand
    /// steps do not each wait out the same deadline.
    pub async fn get(&self, key: K, work: impl Future<Output = Result<V>>) -> Result<V, Problem> {
        let cell =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        cell.get_or_init(async || work.await.map_err(|error| Problem::flatten(&error)))
            .await
            .clone()
    }
}
