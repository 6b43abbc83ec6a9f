//! What the names of images must still resolve to for a target to be skipped.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Builders;
use super::export::{Export, images};
use crate::digest::Digest;
use crate::engine::buildkit::Layout;
use crate::engine::host::{Image, within};
use crate::environment::Environment;
use crate::registry::Reference;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExpectedImage {
    /// An engine has this id under the name, or has no such name.
    Image {
        context: Option<String>,
        name: String,
        id: Option<String>,
    },
    /// A registry has this manifest under the name.
    Pushed {
        name: String,
        digest: Digest,
        insecure: bool,
    },
    Layout {
        folder: PathBuf,
        tag: String,
        digest: Digest,
    },
}

impl ExpectedImage {
    /// For an image in the engine that the builder loads into.
    pub fn in_engine(image: &Image) -> Self {
        Self::Image { context: None, name: image.name.clone(), id: Some(image.pinned.clone()) }
    }

    pub(super) fn of_push(export: &Export, digest: Digest) -> Vec<Self> {
        let insecure = export.is_on("registry.insecure");
        let suffix = if export.is_on("push-by-digest") {
            format!("@{}", digest.oci())
        } else {
            String::new()
        };
        export
            .names()
            .map(|name| Self::Pushed { name: format!("{name}{suffix}"), digest, insecure })
            .collect()
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Image { name, .. } | Self::Pushed { name, .. } => format!("`{name}`"),
            Self::Layout { folder, .. } => format!("`{}`", folder.display()),
        }
    }

    /// Asks once in a run, however many targets expect the same. What cannot be asked is false.
    pub async fn is_current(&self, builders: &Builders, environment: &Environment) -> bool {
        let asking = within(builders.deadline, &builders.name, self.ask(builders, environment));
        builders.checked_images.get(self.clone(), asking).await.unwrap_or(false)
    }

    async fn ask(&self, builders: &Builders, environment: &Environment) -> Result<bool> {
        Ok(match self {
            Self::Image { context, name, id } => {
                images::id_of(&builders.engine_of(context.as_deref(), environment)?, name).await?
                    == *id
            }
            Self::Pushed { name, digest, insecure } => {
                let reference: Reference = name.parse()?;
                let registry = builders.registry_for(&reference, *insecure);
                match reference.digest {
                    Some(_) => registry.find_manifest(&reference).await?.is_some(),
                    None => registry.resolve(&reference).await? == *digest,
                }
            }
            Self::Layout { folder, tag, digest } => {
                let layout = Layout(folder.clone());
                layout.find(tag)? == Some(*digest) && layout.is_whole()?
            }
        })
    }
}
