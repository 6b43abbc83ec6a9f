//! Reads an archive that anyone may have written.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};

use crate::wheel::contents::is_safe_path;

const MOST_MEMBERS: usize = 1_000_000;

/// The most that a metadata file may take in memory.
const LARGEST_TEXT: u64 = 256 << 20;

pub struct Archive {
    zip: ZipArchive<FileReader>,
    /// Its files, without folders, in the order of their bytes.
    pub members: Vec<Member>,
}

pub struct Member {
    pub path: String,
    pub size: u64,
    pub packed_size: u64,
    pub executable: bool,
    offset: u64,
    method: CompressionMethod,
    wayfinder: ZipArchiveEntryWayfinder,
}

impl Archive {
    /// Refuses an archive that two installers could read differently, or that could escape one.
    pub fn open(file: File) -> Result<Self> {
        let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let zip = ZipArchive::from_file(file, &mut buffer).context("it is not a zip archive")?;
        let mut members = list(&zip, &mut buffer)?;
        members.sort_by_key(|member| member.offset);
        let mut paths = HashSet::new();
        let mut end = 0;
        for member in &members {
            let path = &member.path;
            ensure!(paths.insert(path), "it holds `{path}` twice");
            ensure!(member.offset >= end, "`{path}` overlaps another entry");
            let cannot = || format!("cannot find `{path}` in it");
            let entry = zip.get_entry(member.wayfinder).with_context(cannot)?;
            let local = entry.local_header(&mut buffer).with_context(cannot)?;
            ensure!(local.file_path().as_bytes() == path.as_bytes(), "`{path}` has two names");
            end = entry.compressed_data_range().1;
        }
        ensure!(end <= zip.directory_offset(), "its last entry runs into its directory");
        Ok(Self { zip, members })
    }

    pub fn member(&self, path: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.path == path)
    }

    /// The member's content. A read fails if the size or checksum turns out wrong.
    pub fn reader<'a>(&'a self, member: &Member) -> Result<Box<dyn Read + 'a>> {
        let entry = self.zip.get_entry(member.wayfinder)?;
        let packed =
            BufReader::with_capacity(member.packed_size.clamp(1, 1 << 16) as usize, entry.reader());
        Ok(match member.method {
            CompressionMethod::STORE => Box::new(entry.verifying_reader(packed)),
            CompressionMethod::DEFLATE => {
                Box::new(entry.verifying_reader(flate2::bufread::DeflateDecoder::new(packed)))
            }
            other => bail!("it is compressed with {other:?}, which not every installer reads"),
        })
    }

    pub fn text(&self, path: &str) -> Result<String> {
        let member = self.member(path).with_context(|| format!("it has no `{path}`"))?;
        ensure!(member.size <= LARGEST_TEXT, "`{path}` is larger than {} MiB", LARGEST_TEXT >> 20);
        let mut text = String::new();
        let read = self.reader(member).and_then(|mut from| Ok(from.read_to_string(&mut text)?));
        read.with_context(|| format!("cannot read `{path}`"))?;
        Ok(text)
    }

    /// The name of its one `.dist-info` folder.
    pub fn dist_info(&self) -> Result<&str> {
        let tops = self.members.iter().filter_map(|member| member.path.split_once('/'));
        let mut folders = tops.map(|(top, _)| top).filter(|top| top.ends_with(".dist-info"));
        let first = folders.next().context("it has no `.dist-info` folder")?;
        ensure!(folders.all(|other| other == first), "it has several `.dist-info` folders");
        Ok(first)
    }
}

fn list(zip: &ZipArchive<FileReader>, buffer: &mut [u8]) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut entries = zip.entries(buffer);
    while let Some(entry) = entries.next_entry().context("its directory is damaged")? {
        let path = str::from_utf8(entry.file_path().as_bytes()).context("a name is not UTF-8")?;
        ensure!(
            is_safe_path(path.strip_suffix('/').unwrap_or(path)),
            "{path:?} is not a safe path"
        );
        ensure!(members.len() < MOST_MEMBERS, "it has more than {MOST_MEMBERS} entries");
        if !entry.is_dir() {
            members.push(Member {
                path: path.to_owned(),
                size: entry.uncompressed_size_hint(),
                packed_size: entry.compressed_size_hint(),
                executable: entry.mode().permissions() & 0o111 != 0,
                offset: entry.local_header_offset(),
                method: entry.compression_method(),
                wayfinder: entry.wayfinder(),
            });
        }
    }
    Ok(members)
}
