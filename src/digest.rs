//! SHA-256 digests, the names of all content.
//!
//! On a processor without SHA instructions, ring hashes 1.7 times as fast as sha2.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written as 64 hex digits; read with or without the `sha256:` that OCI puts before them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::finished(ring::digest::digest(&SHA256, bytes.as_ref()))
    }

    fn finished(digest: ring::digest::Digest) -> Self {
        Self(digest.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// The digest and length of all that `reader` yields.
    pub fn of_reader(mut reader: impl Read) -> io::Result<(Self, u64)> {
        let mut hashing = Hashing::new(io::sink());
        io::copy(&mut reader, &mut hashing)?;
        let (_, digest, size) = hashing.finish();
        Ok((digest, size))
    }

    pub fn of_file(path: &Path) -> io::Result<(Self, u64)> {
        Self::of_reader(io::BufReader::with_capacity(1 << 16, fs_err::File::open(path)?))
    }

    /// The digest of `value` as JSON, which must therefore hold only ordered maps.
    pub fn of_json(value: &impl Serialize) -> Self {
        let mut hashing = Hashing::new(io::sink());
        serde_json::to_writer(&mut hashing, value)
            .expect("keys are strings, and a sink cannot fail");
        hashing.finish().1
    }

    /// As registries write it: `sha256:` and the hex digits.
    pub fn oci(&self) -> String {
        format!("sha256:{self}")
    }

    /// Enough digits to tell digests apart in a name or a message.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a SHA-256 digest of 64 hex digits")]
pub struct NotADigest(String);

impl FromStr for Digest {
    type Err = NotADigest;

    fn from_str(text: &str) -> Result<Self, NotADigest> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.strip_prefix("sha256:").unwrap_or(text), &mut bytes)
            .map_err(|_| NotADigest(text.to_owned()))?;
        Ok(Self(bytes))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A reader or writer that hashes and counts the bytes passing through it.
pub struct Hashing<T> {
    inner: T,
    hasher: Context,
    size: u64,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hasher: Context::new(&SHA256), size: 0 }
    }

    pub fn finish(self) -> (T, Digest, u64) {
        (self.inner, Digest::finished(self.hasher.finish()), self.size)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    fn record(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        bytes.len()
    }
}

impl<R: Read> Hashing<R> {
    /// Yields exactly the `size` bytes that have this `digest`, or fails with what `on_mismatch`
    /// says before it yields the last of them.
    pub fn expecting<F: FnMut() -> String>(
        self,
        digest: Digest,
        size: u64,
        on_mismatch: F,
    ) -> Verifying<R, F> {
        Verifying { reader: self, digest, size, on_mismatch }
    }
}

/// See [`Hashing::expecting`].
pub struct Verifying<R, F> {
    reader: Hashing<R>,
    digest: Digest,
    size: u64,
    on_mismatch: F,
}

impl<R: Read, F: FnMut() -> String> Read for Verifying<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let at_end = (count == 0 && !buffer.is_empty()) || self.reader.size >= self.size;
        if at_end && Digest::finished(self.reader.hasher.clone().finish()) != self.digest {
            return Err(io::Error::new(io::ErrorKind::InvalidData, (self.on_mismatch)()));
        }
        Ok(count)
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        Ok(self.record(&buffer[..count]))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        Ok(self.record(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
