//! The ELF header of a GPU's code object, which is always little-endian and 64 bits wide.

use bytes::Buf;

pub const EM_CUDA: u16 = 190;
pub const EM_AMDGPU: u16 = 224;

pub struct ObjectHeader {
    pub abi_version: u8,
    pub machine: u16,
    pub flags: u32,
    pub sections_offset: u64,
    pub section_size: u16,
    pub section_count: u16,
}

impl ObjectHeader {
    pub const LEN: u64 = 64;

    /// Nothing, if `bytes` begin with anything else.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes =
            bytes.get(..Self::LEN as usize).filter(|it| it.starts_with(b"\x7fELF\x02\x01"))?;
        let at = |offset: usize| &bytes[offset..];
        Some(Self {
            abi_version: bytes[8],
            machine: at(18).get_u16_le(),
            sections_offset: at(40).get_u64_le(),
            flags: at(48).get_u32_le(),
            section_size: at(58).get_u16_le(),
            section_count: at(60).get_u16_le(),
        })
    }

    pub fn sections_end(&self) -> u64 {
        let len = u64::from(self.section_count) * u64::from(self.section_size);
        self.sections_offset.saturating_add(len)
    }
}
