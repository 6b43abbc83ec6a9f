//! The list of the libraries that `bundle` put in a wheel, in CycloneDX, where PEP 770 places it.
//!
//! It has no time and no serial number, so that the wheel's bytes stay reproducible.

use std::collections::BTreeMap;

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::{Contents, Entry};
use super::name::Release;
use crate::digest::Digest;
use crate::paths::name_of;

/// By the digest of a bundled library, the package that its image had it from, if any did.
pub type Bundled = BTreeMap<Digest, Option<Package>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    /// How its package URL begins, such as `deb/debian` or `conda`.
    pub kind: String,
    pub name: String,
    pub version: String,
}

impl Package {
    fn url(&self) -> String {
        const ENCODED: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
        let name = match &*self.kind {
            "pypi" => self.name.to_lowercase().replace('_', "-"),
            _ => self.name.clone(),
        };
        let encoded = |text| utf8_percent_encode(text, ENCODED).to_string();
        let kind = Vec::from_iter(self.kind.split('/').map(encoded)).join("/");
        format!("pkg:{kind}/{}@{}", encoded(&name), encoded(&self.version))
    }
}

/// Adds the document to `contents`, beside any that a base wheel had.
pub fn add(contents: &mut Contents, release: &Release, bundled: &Bundled) -> Result<()> {
    let Release { project, version } = release.clone();
    let wheel = Package { kind: "pypi".into(), name: project, version };
    let libraries: Vec<_> = (contents.iter())
        .filter_map(|(path, entry)| {
            let package = bundled.get(&entry.edited_from.unwrap_or(entry.file.sha256))?;
            Some(component(path, entry, package.as_ref()))
        })
        .collect();
    let references: Vec<_> = libraries.iter().map(|library| &library["bom-ref"]).collect();
    let document = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": { "components": [{ "type": "application", "name": "vbake" }] },
            "component": {
                "type": "library",
                "bom-ref": wheel.url(),
                "name": wheel.name,
                "version": wheel.version,
                "purl": wheel.url(),
            },
        },
        "components": libraries,
        "dependencies": [{ "ref": wheel.url(), "dependsOn": references }],
    });
    let folder = format!("{}/sboms", release.dist_info());
    let mut path = format!("{folder}/vbake.cdx.json");
    let mut number = 1;
    while contents.get(&path).is_some() {
        number += 1;
        path = format!("{folder}/vbake-{number}.cdx.json");
    }
    let text = serde_json::to_string_pretty(&document)? + "\n";
    Ok(contents.add(path, Entry::generated(text, "`sbom`"))?)
}

fn component(path: &str, entry: &Entry, package: Option<&Package>) -> Value {
    let mut component = json!({
        "type": "library",
        "bom-ref": format!("file:{path}"),
        "name": package.map_or(name_of(path), |package| &package.name),
        "hashes": [{ "alg": "SHA-256", "content": hex::encode(entry.file.sha256.0) }],
        "evidence": { "occurrences": [{ "location": path }] },
    });
    if let Some(package) = package {
        component["version"] = package.version.clone().into();
        component["purl"] = package.url().into();
    }
    component
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_urls_are_in_their_normal_form() {
        let url = |kind: &str, name: &str, version: &str| {
            Package { kind: kind.into(), name: name.into(), version: version.into() }.url()
        };
        assert_eq!(url("deb/debian", "libc++1", "1:14+b2"), "pkg:deb/debian/libc%2B%2B1@1:14%2Bb2");
        assert_eq!(url("pypi", "My_Ops", "1.0+cpu"), "pkg:pypi/my-ops@1.0%2Bcpu");
    }
}
