//! What goes into a step. The same structure is hashed for the key and compared to explain a run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Store;
use crate::digest::Digest;
use crate::files::Tree;

const TREES: &str = "trees";
const CHANGES_NAMED: usize = 3;

/// Digests under labels that read well before "changed", such as ``attribute `run` ``.
///
/// No value is kept, so none can leak from the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyParts {
    /// The kind of work and its revision, which moves when the same input gives a new result.
    method: String,
    parts: BTreeMap<String, Digest>,
}

impl KeyParts {
    pub fn new(method: &str) -> Self {
        Self { method: method.to_owned(), parts: BTreeMap::new() }
    }

    pub fn add(&mut self, label: impl Into<String>, value: &impl Serialize) {
        self.add_digest(label, Digest::of_json(value));
    }

    /// For a digest from [`Store::save_tree`], an explanation names the files that differ.
    pub fn add_digest(&mut self, label: impl Into<String>, digest: Digest) {
        self.parts.insert(label.into(), digest);
    }

    /// Adds each field of `attributes`, and each entry of a field that is a map. Empty ones are
    /// left out, so that a key outlives the arrival of an attribute which its step does not use.
    pub fn add_attributes(&mut self, attributes: &impl Serialize) -> Result<()> {
        self.add_attributes_except(attributes, &[])
    }

    pub fn add_attributes_except(
        &mut self,
        attributes: &impl Serialize,
        left_out: &[&str],
    ) -> Result<()> {
        let Value::Object(fields) = serde_json::to_value(attributes)? else {
            anyhow::bail!("attributes must be a structure");
        };
        for (name, value) in fields {
            match value {
                _ if left_out.contains(&name.as_str()) => {}
                Value::Null => {}
                Value::Array(items) if items.is_empty() => {}
                Value::Object(entries) => entries.iter().for_each(|(key, value)| {
                    self.add(format!("attribute `{name}.{key}`"), value);
                }),
                value => self.add(format!("attribute `{name}`"), &value),
            }
        }
        Ok(())
    }

    pub fn key(&self) -> Digest {
        Digest::of_json(self)
    }
}

impl Store {
    /// The digest of `tree`, whose listing is noted so that a later change can be named.
    pub fn save_tree(&self, tree: &Tree) -> Result<Digest> {
        let digest = Digest::of_json(tree);
        if !self.touch(&self.note_path(TREES, digest)) {
            self.save_note(TREES, digest, tree)?;
        }
        Ok(digest)
    }

    /// Says how `now` differs from `before`, if it does.
    pub fn explain(&self, before: &KeyParts, now: &KeyParts) -> Result<Option<String>> {
        if before.method != now.method {
            return Ok(Some("it was last built by another method or version of vbake".into()));
        }
        let labels: BTreeSet<&String> = before.parts.keys().chain(now.parts.keys()).collect();
        let mut changes = Vec::new();
        for label in labels {
            match (before.parts.get(label), now.parts.get(label)) {
                (Some(old), Some(new)) if old == new => {}
                (Some(&old), Some(&new)) => changes.push(self.describe(label, old, new)?),
                (None, _) => changes.push(format!("{label} is new")),
                (_, None) => changes.push(format!("{label} is gone")),
            }
        }
        Ok(abridge(changes, "; "))
    }

    fn describe(&self, label: &str, old: Digest, new: Digest) -> Result<String> {
        let trees = self.note::<Tree>(TREES, old)?.zip(self.note::<Tree>(TREES, new)?);
        Ok(match trees.and_then(|(old, new)| describe_tree_change(&old, &new)) {
            Some(files) => format!("{label}: {files}"),
            None => format!("{label} changed"),
        })
    }
}

/// Names the first few paths at which two trees differ.
fn describe_tree_change(before: &Tree, now: &Tree) -> Option<String> {
    let present = now.iter().filter_map(|(path, node)| match before.get(path) {
        None => Some(format!("`{path}` is new")),
        Some(old) => (old != node).then(|| format!("`{path}` changed")),
    });
    let gone = before.iter().filter(|(path, _)| now.get(path).is_none());
    abridge(present.chain(gone.map(|(path, _)| format!("`{path}` is gone"))).collect(), ", ")
}

fn abridge(mut changes: Vec<String>, separator: &str) -> Option<String> {
    if changes.len() > CHANGES_NAMED {
        let more = changes.drain(CHANGES_NAMED..).count();
        changes.push(format!("and {more} more"));
    }
    (!changes.is_empty()).then(|| changes.join(separator))
}
