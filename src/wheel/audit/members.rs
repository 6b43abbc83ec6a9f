//! Reads every file of a wheel once: to compare it with RECORD, and to inspect its native code.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufReader, Read, Write};

use anyhow::Result;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};
use sha2::{Sha384, Sha512};

use crate::digest::{Digest, Hashing};
use crate::elf::{Binary, has_library_name};
use crate::wheel::archive::{Archive, Member};
use crate::wheel::record::{Row, UNLISTED};

pub struct InspectedMember<'a> {
    pub member: &'a Member,
    /// Absent if it cannot be read.
    pub sha256: Option<Digest>,
    pub binary: Option<Binary>,
    pub fault: Option<String>,
    matches_record: bool,
}

pub fn inspect<'a>(
    archive: &'a Archive,
    rows: Option<&BTreeMap<String, Row>>,
) -> Vec<InspectedMember<'a>> {
    let one = |member: &'a Member| {
        let mut inspected = InspectedMember {
            member,
            sha256: None,
            binary: None,
            fault: None,
            matches_record: false,
        };
        if let Err(cause) = inspected.read(archive, rows.and_then(|rows| rows.get(&member.path))) {
            inspected.fault = Some(format!("cannot read `{}`: {cause:#}", member.path));
        }
        inspected
    };
    let mut inspected: Vec<_> = archive.members.par_iter().map(one).collect();
    inspected.sort_by_key(|inspected| &inspected.member.path);
    inspected
}

impl InspectedMember<'_> {
    fn read(&mut self, archive: &Archive, row: Option<&Row>) -> Result<()> {
        let (member, path) = (self.member, &self.member.path);
        let mut content = BufReader::with_capacity(1 << 16, Hashing::new(archive.reader(member)?));
        let mut head = Vec::new();
        content.by_ref().take(Binary::MAGIC_LEN as u64).read_to_end(&mut head)?;
        if Binary::begins(&head) || (head.is_empty() && has_library_name(path)) {
            let mut copy = tempfile::tempfile()?;
            copy.write_all(&head)?;
            io::copy(&mut content, &mut copy)?;
            match Binary::inspect_named(&copy, path) {
                Ok(binary) => self.binary = binary,
                Err(rule) => self.fault = Some(format!("`{path}` is malformed: {rule:#}")),
            }
        } else {
            io::copy(&mut content, &mut io::sink())?;
        }
        let (_, sha256, size) = content.into_inner().finish();
        self.sha256 = Some(sha256);
        let digest = match row.and_then(Row::algorithm) {
            Some("sha256") => sha256.0.to_vec(),
            Some("sha384") => digest::<Sha384>(archive.reader(member)?)?,
            Some("sha512") => digest::<Sha512>(archive.reader(member)?)?,
            _ => return Ok(()),
        };
        self.matches_record = row.is_some_and(|row| row.matches(&digest, size));
        Ok(())
    }
}

fn digest<D: sha2::Digest>(mut content: impl Read) -> io::Result<Vec<u8>> {
    let (mut hasher, mut buffer) = (D::new(), vec![0; 1 << 16]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().to_vec()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

pub fn record_faults(
    inspected: &[InspectedMember],
    rows: &BTreeMap<String, Row>,
    dist_info: &str,
) -> Vec<String> {
    let unlisted = UNLISTED.map(|name| format!("{dist_info}/{name}"));
    let untrue =
        inspected.iter().filter(|one| !one.matches_record && !unlisted.contains(&one.member.path));
    let untrue =
        untrue.map(|InspectedMember { member: Member { path, .. }, .. }| match rows.get(path) {
            Some(_) => format!("`{path}` does not match its digest and size in RECORD"),
            None => format!("`{path}` is not in RECORD"),
        });
    let held: HashSet<_> = inspected.iter().map(|one| &one.member.path).collect();
    let absent = rows.keys().filter(|path| !held.contains(path) && !path.ends_with('/'));
    untrue
        .chain(absent.map(|path| format!("RECORD lists `{path}`, which the wheel does not hold")))
        .collect()
}
