//! Publishes a result from the store. Only what differs is copied, and stale files are removed.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::content::{Content, find, is_intact};
use super::{Entry, Owner, Publisher, State};
use crate::atomic::DraftFolder;
use crate::files::{Node, Tree};
use crate::paths::real_path;
use crate::store::{OutputIndex, Published};

/// What to make of the step's earlier outputs.
#[derive(Clone, Copy, Default)]
pub struct Replacing<'a> {
    /// Whether one that the user has edited is a source from then on.
    pub among_sources: bool,
    /// Only those whose paths begin so are removed when they are stale.
    pub stale_prefix: &'a str,
}

impl Publisher {
    /// Writes `files` into the absolute `dest`. The caller holds the lock [`super::lock_key`].
    pub fn write_result(
        &self,
        owner: &Owner,
        files: &Tree,
        dest: &Path,
        replacing: Replacing,
    ) -> Result<()> {
        let folder = real_path(dest);
        let mut owners = self.owners();
        for (path, node) in files.iter() {
            let (content, executable) = Content::of(node);
            owners.claim(owner, &folder.join(path), &content, Some(executable))?;
        }
        let shown = owners.shown(dest);
        drop(owners);
        if folder != dest && self.store.output_index(&folder)?.is_empty() {
            // Version 1 of the store may have it under the folder's other spelling.
            self.store.save_output_index(&folder, &self.store.output_index(dest)?)?;
        }
        self.update(owner.step, files, &folder, replacing)
            .with_context(|| format!("cannot write to `{shown}`"))
    }

    fn update(&self, step: &str, files: &Tree, folder: &Path, replacing: Replacing) -> Result<()> {
        let (index, began) = (self.store.output_index(folder)?, SystemTime::now());
        let (mut entries, mut staging) = (Vec::new(), None);
        for (path, node) in files.iter() {
            let (place, known) = (folder.join(path), index.get(path));
            let found = match known {
                Some(known) if known.node != *node => None,
                known => find(node, &place, known.and_then(|known| known.stamp)),
            };
            let state = if let Some(stamp) = found {
                State::InPlace((*node != Node::Folder && stamp.is_settled(began)).then_some(stamp))
            } else {
                let staging = match &mut staging {
                    Some(staging) => staging,
                    unmade => {
                        fs_err::create_dir_all(folder)?;
                        unmade.insert(DraftFolder::within(folder)?)
                    }
                };
                let draft = staging.path().join(entries.len().to_string());
                self.stage(node, &draft)?;
                let is_edited = |known| replacing.among_sources && !is_intact(&place, known);
                State::Staged { draft, overwrites_edit: known.is_some_and(is_edited) }
            };
            let (content, executable) = Content::of(node);
            entries.push(Entry { path: Path::new(path), content, executable, state });
        }
        // While files were copied, a target may have exported into the folder.
        let index = staging.is_none().then_some(index);
        self.commit(step, folder, &entries, index, |index| {
            self.remove_stale(step, files, folder, replacing.stale_prefix, index)
        })
    }

    fn stage(&self, node: &Node, draft: &Path) -> Result<()> {
        match node {
            Node::Folder => Ok(()),
            Node::Link(target) => Ok(fs_err::os::unix::fs::symlink(target, draft)?),
            Node::File(file) => {
                let mode = if file.executable { 0o777 } else { 0o666 };
                let copy =
                    std::fs::File::options().write(true).create_new(true).mode(mode).open(draft)?;
                self.store.copy(file, &copy)
            }
        }
    }

    /// Removes what the step once wrote and no longer does, unless the user has since changed it.
    fn remove_stale(
        &self,
        step: &str,
        files: &Tree,
        folder: &Path,
        prefix: &str,
        index: &mut OutputIndex,
    ) -> Result<()> {
        let is_stale = |path: &String, known: &mut Published| {
            known.step == step && files.get(path).is_none() && path.starts_with(prefix)
        };
        let stale: Vec<_> = index.extract_if(.., is_stale).collect();
        for (path, known) in stale.iter().rev() {
            let place = folder.join(path);
            // Another step may have just written it, by way of a `dest` above or below this one.
            if known.node != Node::Folder && !self.is_claimed(&place) && is_intact(&place, known) {
                fs_err::remove_file(&place)?;
            }
            let above = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
            let is_unwanted = |path: &&str| files.get(path) != Some(&Node::Folder);
            for unwanted in [path.as_str()].into_iter().chain(above).take_while(is_unwanted) {
                // Only an empty folder can be removed.
                let _ = std::fs::remove_dir(folder.join(unwanted));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::Store;

    #[test]
    fn a_folder_of_the_result_outlives_its_last_file() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(&scratch.path().join("store")).unwrap());
        let dest = scratch.path().join("dest");
        let mut files = Tree::default();
        files.insert("kept".into(), Node::Folder).unwrap();
        let file = Node::File(store.put(&b"old"[..], false).unwrap());
        files.insert("kept/gone/file".into(), file).unwrap();
        let run = |files: &Tree| {
            let (publisher, owner) =
                (Publisher::new(store.clone(), scratch.path()), Owner { step: "j", place: None });
            publisher.write_result(&owner, files, &dest, Replacing::default()).unwrap();
        };
        run(&files);

        files.remove("kept/gone/file");
        run(&files);
        assert_eq!(dest.join("kept").read_dir().unwrap().count(), 0);
    }
}
