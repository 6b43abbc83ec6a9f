//! `imagetools inspect` without `--format`, in buildx's layout, because scripts cut it up.

use crate::registry::{Descriptor, Document, Reference};

pub fn describe(reference: &Reference, document: &Document) -> String {
    let Descriptor { media_type, digest, .. } = &document.descriptor;
    let mut text = format!("Name:      {reference}\nMediaType: {media_type}\n");
    text += &format!("Digest:    {}\n", digest.oci());
    if !document.descriptor.is_index() {
        return text;
    }
    text += "           \nManifests: \n";
    let mut rows = Vec::new();
    for (position, child) in document.manifest.children().iter().enumerate() {
        let name = Reference { digest: Some(child.digest), ..reference.clone() };
        rows.extend((position > 0).then(Default::default));
        rows.push(("  Name:".to_owned(), name.to_string()));
        rows.push(("  MediaType:".to_owned(), child.media_type.clone()));
        let Some(platform) = &child.platform else { continue };
        let details = [
            ("  Platform:", platform.to_string()),
            ("  OSVersion:", platform.os_version.clone()),
            ("  OSFeatures:", platform.os_features.join(", ")),
            ("  URLs:", child.urls.join(", ")),
        ];
        let details = details.into_iter().filter(|(_, value)| !value.is_empty());
        rows.extend(details.map(|(label, value)| (label.to_owned(), value)));
        if !child.annotations.is_empty() {
            rows.push(("  Annotations:".to_owned(), String::new()));
            let annotations = child.annotations.iter();
            text += &aligned(std::mem::take(&mut rows));
            text += &aligned(annotations.map(|(k, v)| (format!("    {k}:"), v.clone())).collect());
        }
    }
    text + &aligned(rows)
}

fn aligned(rows: Vec<(String, String)>) -> String {
    let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    rows.iter().map(|(label, value)| format!("{label:width$} {value}\n")).collect()
}
