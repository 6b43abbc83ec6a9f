//! A range of a file, read by offset with every bound checked.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

/// The most that one table may take in memory. The largest real ones are tens of megabytes.
const LARGEST_TABLE: u64 = 512 << 20;

#[derive(Clone, Copy)]
pub struct Region<'a> {
    file: &'a File,
    start: u64,
    len: u64,
}

impl<'a> Region<'a> {
    pub fn whole(file: &'a File) -> io::Result<Self> {
        Ok(Self { file, start: 0, len: file.metadata()?.len() })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The `len` bytes at `offset`, which a message calls `what`.
    pub fn part(&self, offset: u64, len: u64, what: &str) -> Result<Self> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len);
        ensure!(fits, "{what} runs past the end of the file");
        Ok(Self { file: self.file, start: self.start + offset, len })
    }

    /// All that follows `offset`, which may be nothing.
    pub fn after(&self, offset: u64) -> Self {
        let offset = offset.min(self.len);
        Self { file: self.file, start: self.start + offset, len: self.len - offset }
    }

    pub fn table(&self, offset: u64, len: u64, what: &str) -> Result<Vec<u8>> {
        let part = self.part(offset, len, what)?;
        ensure!(len <= LARGEST_TABLE, "{what} is larger than {} MiB", LARGEST_TABLE >> 20);
        Ok(part.head(len)?)
    }

    /// The first `len` bytes, or all if there are fewer.
    pub fn head(&self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len) as usize];
        self.file.read_exact_at(&mut bytes, self.start)?;
        Ok(bytes)
    }
}

/// Reading shrinks the region from its front.
impl Read for Region<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.len.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.start)?;
        *self = self.after(count as u64);
        Ok(count)
    }
}
