//! Reads and writes the fields of a record, in either word size and byte order.

/// A file's word size and byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub is_64_bit: bool,
    pub is_big_endian: bool,
}

impl Format {
    pub fn word_size(self) -> u64 {
        self.pick(4, 8)
    }

    pub fn header_size(self) -> u64 {
        self.pick(52, 64)
    }

    pub fn segment_size(self) -> u64 {
        self.pick(32, 56)
    }

    pub fn section_size(self) -> u64 {
        self.pick(40, 64)
    }

    pub fn symbol_size(self) -> u64 {
        self.pick(16, 24)
    }

    pub fn pick(self, narrow: u64, wide: u64) -> u64 {
        if self.is_64_bit { wide } else { narrow }
    }

    pub fn decoder(self, bytes: &[u8]) -> Decoder<'_> {
        Decoder { format: self, bytes }
    }

    pub fn encoder(self) -> Encoder {
        Encoder { format: self, bytes: Vec::new() }
    }
}

/// Reads a record's fields in turn. Callers check the record's length: past it, all is zero.
pub struct Decoder<'a> {
    format: Format,
    bytes: &'a [u8],
}

impl Decoder<'_> {
    pub fn number(&mut self, size: u64) -> u64 {
        let (field, rest) = self.bytes.split_at_checked(size as usize).unwrap_or_default();
        self.bytes = rest;
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.format.is_big_endian {
            field.iter().fold(0, push)
        } else {
            field.iter().rfold(0, push)
        }
    }

    pub fn u16(&mut self) -> u16 {
        self.number(2) as u16
    }

    pub fn u32(&mut self) -> u32 {
        self.number(4) as u32
    }

    pub fn word(&mut self) -> u64 {
        self.number(self.format.word_size())
    }
}

pub struct Encoder {
    pub format: Format,
    pub bytes: Vec<u8>,
}

impl Encoder {
    fn number(&mut self, value: u64, size: usize) -> &mut Self {
        if self.format.is_big_endian {
            self.bytes.extend(&value.to_be_bytes()[8 - size..]);
        } else {
            self.bytes.extend(&value.to_le_bytes()[..size]);
        }
        self
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.number(value.into(), 2)
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.number(value.into(), 4)
    }

    pub fn word(&mut self, value: u64) -> &mut Self {
        self.number(value, self.format.word_size() as usize)
    }
}
