//! The records of a zip file, with their zip64 forms.
//!
//! uv insists that a zip64 field is present exactly where a 32-bit field is all ones.

/// Values from here up need 64 bits.
pub const ZIP64_FROM: u64 = u32::MAX as u64;

const DEFLATE: u16 = 8;
const UTF8_NAME: u16 = 1 << 11;
const MADE_ON_UNIX: u16 = 3 << 8;
const REGULAR_FILE: u32 = 0o100_000;
/// The earliest date that the format can hold: 1 January 1980.
const DATE: u16 = 1 << 5 | 1;

pub struct Header<'a> {
    pub path: &'a str,
    pub mode: u32,
    pub offset: u64,
    pub crc: u32,
    pub size: u64,
    pub packed_size: u64,
    /// Settled before compressing, so that the header's length is known.
    pub has_wide_sizes: bool,
    pub has_wide_offset: bool,
}

impl Header<'_> {
    pub fn local(&self) -> Vec<u8> {
        let extra = self.zip64_field(false);
        let mut out = Record::new(b"PK\x03\x04");
        self.shared_fields(&mut out, &extra);
        out.bytes(self.path.as_bytes()).bytes(&extra);
        out.0
    }

    pub fn central(&self) -> Vec<u8> {
        let extra = self.zip64_field(self.has_wide_offset);
        let mut out = Record::new(b"PK\x01\x02");
        out.u16(MADE_ON_UNIX | self.version());
        self.shared_fields(&mut out, &extra);
        let (comment_len, disk, internal_attributes) = (0, 0, 0);
        out.u16(comment_len).u16(disk).u16(internal_attributes);
        out.u32((REGULAR_FILE | self.mode) << 16).u32(narrow(self.offset, self.has_wide_offset));
        out.bytes(self.path.as_bytes()).bytes(&extra);
        out.0
    }

    fn version(&self) -> u16 {
        if self.has_wide_sizes || self.has_wide_offset { 45 } else { 20 }
    }

    fn shared_fields(&self, out: &mut Record, extra: &[u8]) {
        let flags = if self.path.is_ascii() { 0 } else { UTF8_NAME };
        let midnight = 0;
        out.u16(self.version()).u16(flags).u16(DEFLATE).u16(midnight).u16(DATE).u32(self.crc);
        out.u32(narrow(self.packed_size, self.has_wide_sizes));
        out.u32(narrow(self.size, self.has_wide_sizes));
        out.u16(self.path.len() as u16).u16(extra.len() as u16);
    }

    fn zip64_field(&self, with_offset: bool) -> Vec<u8> {
        let mut values = Record::new(b"");
        if self.has_wide_sizes {
            values.u64(self.size).u64(self.packed_size);
        }
        if with_offset {
            values.u64(self.offset);
        }
        let mut field = Record::new(b"");
        if !values.0.is_empty() {
            field.u16(1).u16(values.0.len() as u16).bytes(&values.0);
        }
        field.0
    }
}

/// What follows a central directory of `count` headers in `size` bytes at `offset`.
pub fn ending(count: u64, offset: u64, size: u64, zip64_from: u64) -> Vec<u8> {
    let is_wide = count >= u16::MAX.into() || offset >= zip64_from || size >= zip64_from;
    let mut out = Record::new(b"");
    if is_wide {
        out.bytes(b"PK\x06\x06").u64(44).u16(MADE_ON_UNIX | 45).u16(45).u32(0).u32(0);
        out.u64(count).u64(count).u64(size).u64(offset);
        out.bytes(b"PK\x06\x07").u32(0).u64(offset + size).u32(1);
    }
    let count = u16::try_from(count).unwrap_or(u16::MAX);
    out.bytes(b"PK\x05\x06").u16(0).u16(0).u16(count).u16(count);
    out.u32(narrow(size, size >= zip64_from)).u32(narrow(offset, offset >= zip64_from)).u16(0);
    out.0
}

fn narrow(value: u64, is_wide: bool) -> u32 {
    if is_wide { u32::MAX } else { value as u32 }
}

struct Record(Vec<u8>);

impl Record {
    fn new(signature: &[u8]) -> Self {
        Self(signature.to_vec())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }

    fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_le_bytes())
    }
}
