//! One shared result: a tar, compressed with zstd, of its record and then its files.
//!
//! Every member is named by its digest and checked against it. No name ever becomes a path.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::digest::{Digest, Hashing};
use crate::files::FileNode;
use crate::store::{Store, Stored};

pub const FORMAT: u32 = 1;
/// Enough to list a million files.
const LARGEST_RECORD: u64 = 256 << 20;
const LEVEL: i32 = 3;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// Without it, an archive under the wrong name would pass for another step's result.
    key: Digest,
    result: Stored,
}

pub struct Packed {
    pub file: NamedTempFile,
    pub digest: Digest,
    pub size: u64,
    /// The digest of the tar within.
    pub plain_digest: Digest,
}

pub fn pack(store: &Store, key: Digest, result: Stored) -> Result<Packed> {
    let files = distinct_files(&result);
    let record = serde_json::to_vec(&Record { version: FORMAT, key, result })?;
    let compressed = zstd::Encoder::new(Hashing::new(store.draft()?), LEVEL)?;
    let mut tar = tar::Builder::new(Hashing::new(compressed));
    let mut append = |name: Digest, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(size);
        tar.append_data(&mut header, name.to_string(), content)
    };
    append(Digest::of(&record), record.len() as u64, &mut record.as_slice())?;
    for file in files.values() {
        let mut content = io::BufReader::with_capacity(1 << 18, store.read(file)?);
        append(file.sha256, file.size, &mut content)?;
    }
    let (compressed, plain_digest, _) = tar.into_inner()?.finish();
    let (file, digest, size) = compressed.finish()?.finish();
    Ok(Packed { file, digest, size, plain_digest })
}

/// Puts the files of `archive` in the store, and returns the result that they make up.
pub fn unpack(store: &Store, key: Digest, archive: impl Read) -> Result<Stored> {
    let mut tar = tar::Archive::new(zstd::Decoder::new(archive)?);
    // Raw, as a long-name member would otherwise be read into memory, whatever its size.
    let mut members = tar.entries()?.raw(true);
    let mut next = || members.next().context("it ends early")?.map_err(anyhow::Error::from);

    let mut first = next()?;
    ensure!(first.size() <= LARGEST_RECORD, "its record is too large");
    let mut bytes = Vec::new();
    first.read_to_end(&mut bytes)?;
    ensure!(
        first.path_bytes() == Digest::of(&bytes).to_string().as_bytes(),
        "its record has changed"
    );
    let record: Record = serde_json::from_slice(&bytes)?;
    ensure!((record.version, record.key) == (FORMAT, key), "it is the result of other work");

    let files = distinct_files(&record.result);
    for file in files.values() {
        let kept = store.put(next()?.take(file.size), file.executable)?;
        ensure!(kept == *file, "a file in it does not match its digest");
    }
    let sizes_agree =
        record.result.files.files().all(|(_, file)| files[&file.sha256].size == file.size);
    ensure!(sizes_agree, "it gives one file two sizes");
    Ok(record.result)
}

fn distinct_files(result: &Stored) -> BTreeMap<Digest, FileNode> {
    result.files.files().map(|(_, file)| (file.sha256, *file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Node;

    #[test]
    fn damage_anywhere_is_noticed_or_harmless() {
        let folder = tempfile::tempdir().unwrap();
        let (store, key) = (Store::open(folder.path()).unwrap(), Digest::of("key"));
        let mut result = Stored { step: "a".into(), ..Stored::default() };
        for (path, content, executable) in
            [("a", "one", false), ("b/c", "one", true), ("d", "", false)]
        {
            let file = store.put(content.as_bytes(), executable).unwrap();
            result.files.insert(path.into(), Node::File(file)).unwrap();
        }
        let whole = fs_err::read(pack(&store, key, result.clone()).unwrap().file.path()).unwrap();
        assert_eq!(unpack(&store, key, whole.as_slice()).unwrap(), result);
        assert!(unpack(&store, Digest::of("another"), whole.as_slice()).is_err());

        let plain = zstd::decode_all(whole.as_slice()).unwrap();
        let mut refusals = 0;
        for position in (0..plain.len()).step_by(8) {
            let mut flipped = plain.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped[..], &plain[..position]] {
                match unpack(&store, key, zstd::encode_all(damaged, 1).unwrap().as_slice()) {
                    Ok(found) => assert_eq!(found, result),
                    Err(_) => refusals += 1,
                }
            }
        }
        assert!(refusals > 400, "{refusals}");
    }
}
