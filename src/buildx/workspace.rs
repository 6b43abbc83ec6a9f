//! What all the targets of a run share on this machine, whichever builder they use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::call::Answer;
use super::export::Metadata;
use super::log::Shown;
use super::request::Checkout;
use crate::bakefile::{Bakefile, Entitlements};
use crate::digest::Digest;
use crate::engine::buildkit::Warning;
use crate::environment::Environment;
use crate::files::SentLog;
use crate::once::Once;
use crate::publish::Publisher;
use crate::store::Store;

/// The command line's options for targets, and where their results are left for it.
#[derive(Clone, Default)]
pub struct Settings {
    pub builder: Option<String>,
    pub wants_metadata: bool,
    pub wants_raw_status: bool,
    /// The address that the definition came from.
    pub origin: Option<String>,
    pub results: Arc<Mutex<Results>>,
}

#[derive(Default)]
pub struct Results {
    pub metadata: BTreeMap<String, Metadata>,
    pub warnings: Vec<Warning>,
    pub answers: BTreeMap<String, Answer>,
    /// The archive that an output with `dest=-` has made.
    pub for_stdout: Option<std::fs::File>,
}

impl Settings {
    pub fn results(&self) -> MutexGuard<'_, Results> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Workspace {
    pub(super) settings: Settings,
    pub(super) environment: Environment,
    pub(super) store: Arc<Store>,
    pub(super) publisher: Arc<Publisher>,
    /// Whether builds note what they read and make, so that a later run can skip them.
    pub(super) records_reads: bool,
    pub(super) entitlements: Entitlements,
    pub(super) secret_files: Vec<PathBuf>,
    pub(super) shown: Shown,
    /// By the top of the checkout.
    pub(super) checkouts: Once<PathBuf, Checkout>,
    /// By a folder's identity.
    pub(super) sent: Once<Digest, Arc<dyn SentLog>>,
}

impl Workspace {
    pub fn new(
        bakefile: &Bakefile,
        settings: Settings,
        environment: Environment,
        store: Arc<Store>,
        publisher: Arc<Publisher>,
        records_reads: bool,
    ) -> Self {
        Self {
            settings,
            environment,
            store,
            publisher,
            records_reads,
            entitlements: bakefile.entitlements.clone(),
            secret_files: bakefile.paths.secrets.clone(),
            shown: Shown::default(),
            checkouts: Once::default(),
            sent: Once::default(),
        }
    }

    /// What is left out of every context: the secrets' files, and the store.
    pub(super) fn withheld(&self) -> Vec<PathBuf> {
        self.secret_files.iter().cloned().chain([self.store.root().to_owned()]).collect()
    }

    /// A path of the definition, made absolute.
    pub(super) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.environment.working_dir().join(path).components().collect()
    }

    /// An absolute `path` as the user would write it.
    pub(super) fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.environment.working_dir()).unwrap_or(path).display().to_string()
    }
}
