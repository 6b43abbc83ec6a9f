//! `imagetools inspect --format`: fetches what a template can see of an image, and runs it.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::try_join_all;
use serde_json::{Value as Json, json};

use super::go_type::{ONE_PLATFORM, SEVERAL_PLATFORMS};
use super::value::Value;
use super::{Template, describe};
use crate::registry::{Client, Descriptor, Document, Platform, Reference};

const PROVENANCE: &str = "https://slsa.dev/provenance/";
const SBOM: &str = "https://spdx.dev/Document";

/// Runs `template` on the image that the user called `name`. It fetches only what that can use.
pub async fn render(
    client: &Client,
    name: &str,
    reference: &Reference,
    document: &Document,
    template: &Template,
) -> Result<String> {
    if template.text.split_whitespace().collect::<String>() == "{{.Manifest}}" {
        return Ok(describe(reference, document));
    }
    let mut manifest = serde_json::to_value(&document.descriptor)?;
    if document.descriptor.is_index() {
        manifest["schemaVersion"] = document.manifest.schema_version.into();
        manifest["manifests"] = json!(document.manifest.children());
        manifest["annotations"] = json!(document.manifest.annotations);
    }
    let reader = Reader { client, reference, document, template };
    let images: BTreeMap<_, _> = reader.images().await?.into_iter().collect();
    let mut data = json!({ "name": name, "manifest": manifest });
    for key in ["image", "provenance", "sbom"] {
        let mut parts = images.iter().map(|(platform, parts)| (platform, parts[key].clone()));
        data[key] = match images.len() {
            0 | 1 => parts.next().map(|(_, part)| part).unwrap_or_default(),
            _ => parts.filter(|(_, part)| key == "image" || *part != json!({})).collect(),
        };
    }
    let go_type = if images.len() > 1 { &SEVERAL_PLATFORMS } else { &ONE_PLATFORM };
    Ok(template.render(Value::new(&data, go_type))?)
}

struct Reader<'a> {
    client: &'a Client,
    reference: &'a Reference,
    document: &'a Document,
    template: &'a Template,
}

impl Reader<'_> {
    /// Each platform, with its configuration and attestations.
    async fn images(&self) -> Result<Vec<(String, Json)>> {
        // The commonest use, `{{.Manifest.Digest}}` and its like, needs nothing more.
        let mut paths =
            self.template.text.split(|c: char| !c.is_alphanumeric() && !".$".contains(c));
        if paths.all(|path| !path.starts_with(['.', '$']) || path.starts_with(".Manifest")) {
            return Ok(Vec::new());
        }
        let all = self.document.entries();
        let images = all.iter().filter(|child| child.attests().is_none() && !child.is_index());
        try_join_all(images.map(|image| self.image(image))).await
    }

    async fn image(&self, image: &Descriptor) -> Result<(String, Json)> {
        let config = match self.child(image).await?.manifest.config {
            Some(config) => self.json(&config).await?,
            None => Json::Null,
        };
        let own = || serde_json::from_value::<Platform>(config.clone()).unwrap_or_default();
        let platform = image.platform.clone().unwrap_or_else(own).normalized();
        let provenance = match self.predicates(image, "Provenance", PROVENANCE).await?.pop() {
            Some(predicate) => json!({ "SLSA": predicate }),
            None => json!({}),
        };
        let sbom = match self.predicates(image, "SBOM", SBOM).await?.split_first() {
            Some((first, others)) => json!({ "SPDX": first, "AdditionalSPDXs": others }),
            None => json!({}),
        };
        let parts = json!({ "image": config, "provenance": provenance, "sbom": sbom });
        Ok((platform.to_string(), parts))
    }

    /// What the attestations of type `kind` say of `image`, if the template names `field`.
    async fn predicates(&self, image: &Descriptor, field: &str, kind: &str) -> Result<Vec<Json>> {
        let mut predicates = Vec::new();
        let wanted = |child: &&Descriptor| {
            child.attests() == Some(image.digest) && self.template.text.contains(field)
        };
        for attestation in self.document.manifest.children().iter().filter(wanted) {
            for layer in self.child(attestation).await?.manifest.blobs() {
                let stated = layer.annotations.get("in-toto.io/predicate-type");
                if stated.is_some_and(|stated| stated.starts_with(kind)) {
                    let mut statement = self.json(layer).await?;
                    if let Some(signed) = statement["payload"].as_str() {
                        statement = serde_json::from_slice(&BASE64_STANDARD.decode(signed)?)?;
                    }
                    predicates.extend(statement.get_mut("predicate").map(Json::take));
                }
            }
        }
        Ok(predicates)
    }

    async fn child(&self, child: &Descriptor) -> Result<Document> {
        if child.digest == self.document.descriptor.digest {
            return Ok(self.document.clone());
        }
        self.client.manifest(&self.reference.with_digest(child.digest)).await
    }

    async fn json(&self, blob: &Descriptor) -> Result<Json> {
        Ok(serde_json::from_slice(&self.client.read_blob(self.reference, blob).await?)?)
    }
}
