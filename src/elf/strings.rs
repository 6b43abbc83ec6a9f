//! The dynamic string table: names that end in NUL, known by their offsets.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::CStr;

use anyhow::{Context, Result};

pub struct Strings {
    pub bytes: Vec<u8>,
    /// Names may share bytes, so a small table could stand for endless text. This bounds it.
    bytes_left: Cell<usize>,
}

impl Strings {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes_left: Cell::new(bytes.len().saturating_mul(16) + (1 << 20)), bytes }
    }

    pub fn get(&self, offset: u64) -> Result<Cow<'_, str>> {
        let tail = usize::try_from(offset).ok().and_then(|offset| self.bytes.get(offset..));
        let name = tail.and_then(|tail| CStr::from_bytes_until_nul(tail).ok());
        let name = name.context("a name lies outside the dynamic string table")?;
        let left = self.bytes_left.get().checked_sub(name.count_bytes());
        self.bytes_left.set(left.context("its names overlap far more than a linker's do")?);
        Ok(name.to_string_lossy())
    }

    /// The offset of `name`, which is appended if the table lacks it.
    pub fn intern(&mut self, name: &str) -> u64 {
        let terminated = [name.as_bytes(), b"\0"].concat();
        let found = self.bytes.windows(terminated.len()).position(|window| window == terminated);
        let offset = found.unwrap_or(self.bytes.len());
        if found.is_none() {
            self.bytes.extend(terminated);
        }
        offset as u64
    }
}
