//! A folder in the OCI image layout, as local caches, `oci-layout://` contexts and unpacked
//! exports use it.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::atomic;
use crate::digest::Digest;

const TAG: &str = "org.opencontainers.image.ref.name";
const NAME: &str = "io.containerd.image.name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn blob(&self, digest: &Digest) -> PathBuf {
        self.0.join("blobs/sha256").join(digest.to_string())
    }

    /// The manifest with this name or tag.
    pub fn find(&self, wanted: &str) -> Result<Option<Digest>> {
        let manifests = self.manifests()?;
        let with = |key| manifests.iter().find(|manifest| manifest["annotations"][key] == wanted);
        Ok(with(NAME).or_else(|| with(TAG)).and_then(digest_of))
    }

    /// The manifest of a layout that has exactly one.
    pub fn only(&self) -> Result<Option<Digest>> {
        Ok(match self.manifests()?.as_slice() {
            [manifest] => digest_of(manifest),
            _ => None,
        })
    }

    /// Lists `descriptor` in the index, in place of whatever had the same tag and name.
    pub fn put(&self, mut descriptor: Value, tag: &str, name: Option<&str>) -> Result<()> {
        fs_err::create_dir_all(&self.0)?;
        let folder = fs_err::File::open(&self.0)?;
        folder.file().lock().with_context(|| format!("cannot lock `{}`", self.0.display()))?;
        let annotations =
            descriptor.as_object_mut().map(|d| d.entry("annotations").or_insert(json!({})));
        let annotations = annotations.and_then(Value::as_object_mut).context("bad descriptor")?;
        annotations.insert(TAG.into(), tag.into());
        annotations.extend(name.map(|name| (NAME.into(), name.into())));
        let mut manifests = self.manifests()?;
        manifests.retain(|old| {
            old["annotations"][TAG] != tag || old["annotations"][NAME].as_str() != name
        });
        manifests.push(descriptor);
        let media_type = "application/vnd.oci.image.index.v1+json";
        let index = json!({"schemaVersion": 2, "mediaType": media_type, "manifests": manifests});
        atomic::write(&self.0.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        atomic::write(&self.0.join("index.json"), index.to_string())
    }

    /// Whether every blob that the index leads to is there.
    pub fn is_whole(&self) -> Result<bool> {
        Ok(self.used()?.iter().all(|digest| self.blob(digest).exists()))
    }

    fn used(&self) -> Result<HashSet<Digest>> {
        let mut used = HashSet::new();
        let mut pending = self.manifests()?;
        while let Some(descriptor) = pending.pop() {
            let Some(digest) = digest_of(&descriptor).filter(|digest| used.insert(*digest)) else {
                continue;
            };
            let media_type = descriptor["mediaType"].as_str().unwrap_or_default();
            if media_type.contains(".manifest.") || media_type.contains(".index.") {
                let manifest: Value = serde_json::from_slice(&fs_err::read(self.blob(&digest))?)?;
                let lists = ["manifests", "layers"].map(|key| manifest[key].as_array());
                pending.extend(lists.into_iter().flatten().flatten().cloned());
                pending.push(manifest["config"].clone());
            }
        }
        Ok(used)
    }

    /// Removes the blobs that nothing in the index leads to.
    pub fn remove_unused(&self) -> Result<()> {
        let used = self.used()?;
        for blob in fs_err::read_dir(self.0.join("blobs/sha256"))? {
            let blob = blob?;
            if blob.file_name().to_string_lossy().parse().is_ok_and(|name| !used.contains(&name)) {
                fs_err::remove_file(blob.path())?;
            }
        }
        Ok(())
    }

    fn manifests(&self) -> Result<Vec<Value>> {
        let path = self.0.join("index.json");
        let index: Value = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => serde_json::from_slice(&bytes?)
                .with_context(|| format!("`{}` is not an OCI index", path.display()))?,
        };
        Ok(index["manifests"].as_array().cloned().unwrap_or_default())
    }
}

fn digest_of(descriptor: &Value) -> Option<Digest> {
    descriptor["digest"].as_str()?.parse().ok()
}
