//! Tells whether a folder's files have changed, for every kind of step, reading as few as it can.
//!
//! If the whole listing has the signature that it had last time, no file is read. Otherwise only
//! those are whose own stamp differs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::files::{Filter, KnownFiles, Listing, Tree, WalkListing};
use crate::store::Store;

const SIGNATURES: &str = "signatures";
const STAMPS: &str = "stamps";
const READ_FILES: &str = "read-files";

/// The digest of the listing named `id`: the last one if `signature` is as it was, or else the one
/// that `hash` gives.
pub fn digest_of_listing(
    store: &Store,
    id: Digest,
    signature: Option<Digest>,
    hash: impl FnOnce(&mut KnownFiles) -> Result<Digest>,
) -> Result<Digest> {
    let last: Option<(Digest, Digest)> = store.note(SIGNATURES, id)?;
    if let Some((_, digest)) = last.filter(|&(last, _)| Some(last) == signature) {
        return Ok(digest);
    }
    let digest = with_known_files(store, id, hash)?;
    if let Some(signature) = signature {
        store.save_note(SIGNATURES, id, &(signature, digest))?;
    }
    Ok(digest)
}

/// Reads only the files that have changed since the listing named `id` was last hashed.
pub fn hash_listing(store: &Store, id: Digest, listing: &Listing) -> Result<Tree> {
    with_known_files(store, id, |known| listing.hash(known))
}

/// Gives `read` the digests that it found the last time under `id`, and stores those it leaves.
pub fn with_known_files<T>(
    store: &Store,
    id: Digest,
    read: impl FnOnce(&mut KnownFiles) -> Result<T>,
) -> Result<T> {
    let mut known = store.note(STAMPS, id)?.unwrap_or_default();
    let result = read(&mut known)?;
    store.save_note(STAMPS, id, &known)?;
    Ok(result)
}

/// The files that BuildKit asked for in one request. Repeating it also finds new files that match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FolderRead {
    pub folder: PathBuf,
    pub filter: Filter,
    pub content: Digest,
}

type Digests = BTreeMap<String, Digest>;

impl FolderRead {
    /// The files as they are, unless they differ from the listing with the stamp `sent`.
    pub fn of(
        folder: PathBuf,
        filter: Filter,
        sent: Digest,
        store: &Store,
    ) -> Result<Option<Self>> {
        let mut read = Self { folder, filter, content: sent };
        let listing = read.list()?;
        read.content = read.digest(&listing, store)?;
        // Listing again shows that nothing changed while it was being read.
        Ok((listing.stamp == sent && read.list()?.stamp == sent).then_some(read))
    }

    /// Says what has changed since, if anything has.
    pub fn change(&self, store: &Store) -> Result<Option<String>> {
        let now = self.digest(&self.list()?, store)?;
        if now == self.content {
            return Ok(None);
        }
        let both = store.note(READ_FILES, self.content)?.zip(store.note(READ_FILES, now)?);
        let named = both.and_then(|(before, now)| first_difference(&before, &now));
        Ok(Some(named.unwrap_or("a file that it reads changed".into())))
    }

    fn list(&self) -> Result<WalkListing> {
        WalkListing::of(&self.folder, &self.filter)
    }

    /// Also stores each file's digest, so that a later change can be named.
    fn digest(&self, listing: &WalkListing, store: &Store) -> Result<Digest> {
        let id = Digest::of_json(&(self.folder.as_os_str().as_encoded_bytes(), &self.filter));
        digest_of_listing(store, id, listing.signature(), |known| {
            let files = listing.hash(known)?;
            let digest = Digest::of_json(&Vec::from_iter(&files));
            store.save_note(READ_FILES, digest, &files).map(|()| digest)
        })
    }
}

fn first_difference(before: &Digests, now: &Digests) -> Option<String> {
    let differs = |(path, new)| match before.get(path) {
        None => Some(format!("`{path}` is new")),
        Some(old) => (old != new).then(|| format!("`{path}` changed")),
    };
    let gone = || before.keys().find(|path| !now.contains_key(*path));
    now.iter().find_map(differs).or_else(|| Some(format!("`{}` is gone", gone()?)))
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_read_of_an_earlier_release_holds_until_a_file_changes() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::open(&scratch.path().join("store")).unwrap();
        let (folder, file) = (scratch.path().join("context"), scratch.path().join("context/a"));
        crate::atomic::write(&file, "one").unwrap();
        fs_err::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        let facts = serde_json::json!([0o100_644, Digest::of("one"), null, 0, {}]);
        let read: FolderRead = serde_json::from_value(serde_json::json!({
            "folder": folder,
            "filter": {"include": [], "exclude": [], "follow": []},
            "survey": Digest::of("any"),
            "content": Digest::of_json(&[("a", Digest::of_json(&facts))]),
        }))
        .unwrap();
        assert_eq!(read.change(&store).unwrap(), None);

        fs_err::write(&file, "two").unwrap();
        assert_eq!(read.change(&store).unwrap().unwrap(), "`a` changed");
    }
}
