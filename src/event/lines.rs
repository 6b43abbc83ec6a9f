//! Cuts a stream of output into lines, with secrets masked.

use regex::bytes::Regex;

/// A longer line is passed on in pieces.
const LONGEST_LINE: usize = 64 << 10;
/// A shorter line of a secret, such as a closing brace, gives nothing away.
const SHORTEST_FRAGMENT: usize = 4;

#[derive(Clone, Default)]
pub struct LineBuffer {
    pending: Vec<u8>,
    secrets: Option<Regex>,
    longest_secret: usize,
}

impl LineBuffer {
    pub fn masking<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> anyhow::Result<Self> {
        let mut fragments: Vec<&[u8]> = Vec::new();
        for secret in secrets.into_iter().map(<[u8]>::trim_ascii) {
            let lines = secret.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            let shortest = SHORTEST_FRAGMENT.min(secret.len()).max(1);
            fragments.extend(lines.filter(|line| line.len() >= shortest));
        }
        // Longest first, or a secret that starts with another would be half shown.
        fragments.sort_by_key(|fragment| std::cmp::Reverse(fragment.len()));
        let Some(longest) = fragments.first() else { return Ok(Self::default()) };
        let escaped = |bytes: &&[u8]| bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        let pattern = fragments.iter().map(escaped).collect::<Vec<String>>().join("|");
        let secrets = regex::bytes::RegexBuilder::new(&pattern)
            .unicode(false)
            .size_limit(1 << 28)
            .build()
            // The error would quote the pattern.
            .map_err(|_| anyhow::anyhow!("the secrets are too large to keep out of the log"))?;
        Ok(Self { pending: Vec::new(), secrets: Some(secrets), longest_secret: longest.len() })
    }

    /// Adds a chunk, and returns the lines that it completes.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.pending.extend_from_slice(chunk);
        if let Some(last) = chunk.iter().rposition(|&byte| byte == b'\n') {
            let rest = self.pending.split_off(self.pending.len() - chunk.len() + last + 1);
            let lines = std::mem::replace(&mut self.pending, rest);
            return self.mask(lines);
        }
        if self.pending.len() < LONGEST_LINE + self.longest_secret {
            return Vec::new();
        }
        // The end is kept back, without the newline that `finish` adds: a secret may begin there.
        let mut piece = self.finish();
        self.pending = piece.split_off(piece.len().saturating_sub(self.longest_secret + 1));
        self.pending.pop();
        piece.push(b'\n');
        piece
    }

    /// Returns the last line, which had no end.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut line = std::mem::take(&mut self.pending);
        if !line.is_empty() {
            line.push(b'\n');
        }
        self.mask(line)
    }

    fn mask(&self, bytes: Vec<u8>) -> Vec<u8> {
        match &self.secrets {
            Some(secrets) => secrets.replace_all(&bytes, &b"****"[..]).into_owned(),
            None => bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(secret: &str, text: &str, chunk: usize) -> String {
        let mut buffer = LineBuffer::masking([secret.as_bytes()]).unwrap();
        let mut out: Vec<u8> = text.as_bytes().chunks(chunk).flat_map(|c| buffer.push(c)).collect();
        out.extend(buffer.finish());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_secret_is_masked_wherever_the_chunks_fall() {
        for chunk in 1..20 {
            let shown = through("hunter2\nline.two\n", "a hunter2 b\nline.two\nline-two", chunk);
            assert_eq!(shown, "a **** b\n****\nline-two\n");
        }
    }

    #[test]
    fn a_secret_is_masked_where_a_long_line_is_cut() {
        for padding in LONGEST_LINE - 8..LONGEST_LINE + 16 {
            let text = format!("{}hunter2{}", "x".repeat(padding), "y".repeat(9000));
            let shown = through("hunter2", &text, 4099).replace('\n', "");
            assert_eq!(shown, text.replace("hunter2", "****"));
        }
    }
}
