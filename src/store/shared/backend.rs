//! Where shared archives lie: one file in a folder for each, or one tag in a repository.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;
use std::{fmt, io};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::archive::{FORMAT, Packed};
use super::spec::{CacheSpec, Location};
use crate::atomic::Draft;
use crate::digest::Digest;
use crate::environment::Environment;
use crate::error::Problem;
use crate::registry::{Blob, Client, Descriptor, Document, Manifest, Reference, media_type};
use crate::store::{Store, absent_as_none};

// An entry is an ordinary image, as some registries take nothing else.
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+zstd";

pub(super) enum Backend {
    Folder(PathBuf),
    Registry(Repository),
}

pub(super) struct Repository {
    client: Client,
    base: Reference,
    is_writable: bool,
    /// Whether reading was denied, as it may be until the first push has created the repository.
    is_denied: AtomicBool,
}

impl Repository {
    async fn find(&self, key: Digest) -> Result<Option<Document>> {
        if self.is_denied.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let is_denial_expected = || {
            self.is_denied.store(self.is_writable, Ordering::Relaxed);
            self.is_writable
        };
        self.client.find_manifest_or_denial(&tag(&self.base, key), is_denial_expected).await
    }

    async fn put(&self, key: Digest, packed: &Packed) -> Result<()> {
        let tag = tag(&self.base, key);
        push(&self.client, &tag, packed).await?;
        if self.is_denied.load(Ordering::Relaxed) {
            // It exists now, so a denial is one.
            self.client.find_manifest(&tag).await?;
            self.is_denied.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Backend {
    pub fn new(spec: &CacheSpec, environment: &Environment) -> Self {
        match &spec.location {
            Location::Folder(folder) => Self::Folder(environment.working_dir().join(folder)),
            Location::Registry { reference, insecure } => {
                let insecure = insecure.then(|| reference.registry.clone());
                Self::Registry(Repository {
                    client: Client::new(environment).with_insecure(insecure),
                    base: reference.clone(),
                    is_writable: spec.writable,
                    is_denied: false.into(),
                })
            }
        }
    }

    pub async fn has(&self, key: Digest) -> Result<bool> {
        match self {
            Self::Folder(folder) => Ok(tokio::fs::try_exists(path(folder, key)).await?),
            Self::Registry(repository) => Ok(repository.find(key).await?.is_some()),
        }
    }

    /// The archive for `key`, if there is one.
    pub async fn open(&self, key: Digest, store: &Store) -> Result<Option<File>> {
        match self {
            Self::Folder(folder) => {
                let path = path(folder, key);
                let opened = spawn_blocking(move || open_and_mark(&path)).await?;
                Ok(opened.map_err(|error| Problem::unreachable(error.to_string()))?)
            }
            Self::Registry(repository @ Repository { client, base, .. }) => {
                let Some(entry) = repository.find(key).await? else {
                    return Ok(None);
                };
                let layer = entry.manifest.layers.iter().flatten().next().context("it is empty")?;
                let mut copy = tokio::fs::File::from_std(tempfile::tempfile_in(store.scratch())?);
                client.download(base, layer, &mut copy).await?;
                let mut copy = copy.into_std().await;
                copy.rewind()?;
                Ok(Some(copy))
            }
        }
    }

    pub async fn put(&self, key: Digest, packed: Packed) -> Result<()> {
        match self {
            Self::Folder(folder) => {
                let path = path(folder, key);
                spawn_blocking(move || {
                    let mut draft = Draft::new(&path, 0o666)?;
                    io::copy(&mut packed.file.reopen()?, draft.file())?;
                    draft.publish()
                })
                .await?
            }
            Self::Registry(repository) => repository.put(key, &packed).await,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => write!(f, "`{}`", folder.display()),
            Self::Registry(repository) => write!(f, "{}", repository.base),
        }
    }
}

fn path(folder: &Path, key: Digest) -> PathBuf {
    folder.join(format!("v{FORMAT}/{key}.tar.zst"))
}

fn tag(base: &Reference, key: Digest) -> Reference {
    let prefix = base.tag.as_ref().map(|tag| format!("{tag}-")).unwrap_or_default();
    base.with_tag(format!("{prefix}v{FORMAT}-{key}"))
}

fn open_and_mark(path: &Path) -> io::Result<Option<File>> {
    let file = absent_as_none(fs_err::File::open(path))?.map(fs_err::File::into_file);
    // So that clearing the folder by age spares what is in use. It may well be read-only.
    let _ = file.as_ref().map(|file| file.set_modified(SystemTime::now()));
    Ok(file)
}

async fn push(client: &Client, tag: &Reference, packed: &Packed) -> Result<()> {
    let layers = json!({ "type": "layers", "diff_ids": [packed.plain_digest.oci()] });
    let settings =
        json!({ "architecture": "unknown", "os": "unknown", "rootfs": layers }).to_string();
    let config = Descriptor::of(CONFIG, settings.as_bytes());
    let layer = Descriptor::new(LAYER, packed.digest, packed.size);
    tokio::try_join!(
        client.upload(tag, &config, Blob::Bytes(settings.as_bytes())),
        client.upload(tag, &layer, Blob::File(packed.file.path())),
    )?;
    let manifest = Manifest {
        schema_version: 2,
        media_type: media_type::OCI_MANIFEST.into(),
        config: Some(config),
        layers: Some(vec![layer]),
        ..Manifest::default()
    };
    client.put_manifest(tag, &Document::of(manifest)).await
}
