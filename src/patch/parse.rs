//! Reads unified diffs, plain or as git writes them, and passes over the prose around them.

use super::PatchError;
use super::hunks::{Change, Hunk};

/// How many blank lines of context an editor may have trimmed from the end of a patch.
const TRIMMED_LINES: usize = 3;

/// What a patch does to one file.
#[derive(Debug, Default)]
pub struct FileDiff {
    /// Where it begins in the patch, counted from 0.
    pub line: usize,
    /// The names without their first folder.
    pub old: Option<String>,
    pub new: Option<String>,
    pub action: Action,
    pub mode: Option<u32>,
    pub hunks: Vec<Hunk>,
    /// Whether it opens another commit of a series.
    pub opens_commit: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Edit,
    Create,
    Delete,
    Rename,
    Copy,
}

pub fn parse(patch: &[u8]) -> Result<Vec<FileDiff>, PatchError> {
    let patch = patch.strip_prefix("\u{feff}".as_bytes()).unwrap_or(patch);
    let mut parser =
        Parser { lines: patch.split_inclusive(|&byte| byte == b'\n').collect(), at: 0 };
    let mut diffs = Vec::new();
    let mut opens_commit = false;
    while let Some(line) = parser.peek() {
        if line.starts_with(b"diff --git ") || parser.is_at_names() {
            diffs.push(FileDiff { opens_commit, ..parser.file()? });
            opens_commit = false;
        } else if line.starts_with(b"@@ -") {
            return Err(parser.error("this hunk follows neither file names nor a whole hunk"));
        } else if is_binary_mark(line) {
            return Err(parser.error("a patch cannot change a binary file"));
        } else {
            opens_commit |= line.starts_with(b"From ");
            parser.at += 1;
        }
    }
    if diffs.is_empty() { Err(PatchError::new(0, "it holds no unified diff")) } else { Ok(diffs) }
}

/// Why a patch has failed, if that comes from how it was saved and not from what it says.
pub fn wrong_form(patch: &[u8]) -> Option<PatchError> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = patch {
        return Some(PatchError::new(0, "the text is UTF-16, and must be UTF-8"));
    }
    let text = patch.trim_ascii_end();
    if text.contains(&b'\r') && !text.contains(&b'\n') {
        return Some(PatchError::new(0, "the lines end in CR, and must end in LF or CRLF"));
    }
    let coloured = text.split(|&byte| byte == b'\n').position(|line| line.starts_with(b"\x1b["))?;
    Some(PatchError::new(coloured, "this line has a terminal's colour codes"))
}

fn is_binary_mark(line: &[u8]) -> bool {
    line == b"GIT binary patch" || line.starts_with(b"Binary files ") && line.ends_with(b" differ")
}

struct Parser<'a> {
    lines: Vec<&'a [u8]>,
    at: usize,
}

impl<'a> Parser<'a> {
    /// The current line, without its ending.
    fn peek(&self) -> Option<&'a [u8]> {
        let line = self.lines.get(self.at)?;
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }

    fn after(&self, prefix: &str) -> Option<&'a [u8]> {
        self.peek()?.strip_prefix(prefix.as_bytes())
    }

    fn error(&self, message: &str) -> PatchError {
        PatchError::new(self.at.min(self.lines.len().saturating_sub(1)), message)
    }

    fn is_at_names(&self) -> bool {
        let next = self.lines.get(self.at + 1);
        self.after("--- ").is_some() && next.is_some_and(|line| line.starts_with(b"+++ "))
    }

    fn file(&mut self) -> Result<FileDiff, PatchError> {
        let mut diff = FileDiff { line: self.at, ..FileDiff::default() };
        if let Some(names) = self.after("diff --git ") {
            self.git_header(names, &mut diff)?;
        }
        if self.is_at_names() {
            // A header with CRLF shows that the whole patch was converted on its way here.
            let was_converted = self.lines[self.at + 1].ends_with(b"\r\n");
            let (old, was_absent) = self.name()?;
            let (new, is_absent) = self.name()?;
            (diff.old, diff.new) = (old, new);
            while let Some(ranges) = self.after("@@ -") {
                diff.hunks.push(self.hunk(ranges, was_converted)?);
            }
            match diff.hunks.as_slice() {
                [] => return Err(self.error("a hunk must follow the file names")),
                [all] if was_absent && all.adds_only() => diff.action = Action::Create,
                [all] if is_absent && all.removes_only() => diff.action = Action::Delete,
                _ => {}
            }
        }
        Ok(diff)
    }

    fn git_header(&mut self, names: &[u8], diff: &mut FileDiff) -> Result<(), PatchError> {
        // With spaces in them the names are ambiguous, unless they are the same.
        let second = &names[names.len().div_ceil(2).min(names.len())..];
        diff.new = self.stripped(second).ok();
        self.at += 1;
        while let Some(line) = self.peek() {
            let value = |key: &str| line.strip_prefix(key.as_bytes());

            if let Some(digits) = value("new mode ") {
                diff.mode = Some(self.mode(digits)?);
            } else if let Some(digits) = value("new file mode ") {
                (diff.action, diff.mode) = (Action::Create, Some(self.mode(digits)?));
            } else if value("deleted file mode ").is_some() {
                diff.action = Action::Delete;
            } else if let Some(name) = value("rename from ") {
                (diff.action, diff.old) = (Action::Rename, Some(self.path(name)?));
            } else if let Some(name) = value("copy from ") {
                (diff.action, diff.old) = (Action::Copy, Some(self.path(name)?));
            } else if let Some(name) = value("rename to ").or(value("copy to ")) {
                diff.new = Some(self.path(name)?);
            } else {
                let idle = ["index ", "old mode ", "similarity index ", "dissimilarity index "];
                if !idle.into_iter().any(|key| value(key).is_some()) {
                    break;
                }
            }
            self.at += 1;
        }
        Ok(())
    }

    fn mode(&self, digits: &[u8]) -> Result<u32, PatchError> {
        u32::from_str_radix(String::from_utf8_lossy(digits).trim(), 8)
            .map_err(|_| self.error("a mode must be a number such as 100755"))
    }

    /// The name on a `---` or `+++` line, and whether the line says that there is no such file.
    fn name(&mut self) -> Result<(Option<String>, bool), PatchError> {
        let line = self.peek().unwrap_or_default().get(4..).unwrap_or_default();
        let has_tab = line.contains(&b'\t') || line.starts_with(b"\"");
        let end = line.iter().position(|&byte| byte == if has_tab { b'\t' } else { b' ' });
        let (name, time) = line.split_at(end.unwrap_or(line.len()));
        // `diff -N` dates a missing file to the epoch, in local time.
        let is_epoch = [b"1970-01-01", b"1969-12-31"].map(|day| time.trim_ascii().starts_with(day));
        let name = if name == b"/dev/null" { None } else { Some(self.stripped(name)?) };
        self.at += 1;
        let is_absent = name.is_none() || is_epoch.contains(&true);
        Ok((name, is_absent))
    }

    fn stripped(&self, written: &[u8]) -> Result<String, PatchError> {
        let name = self.unquoted(written)?;
        let (_, rest) = name.split_once('/').ok_or_else(|| {
            self.error(&format!("`{name}` has no first folder, such as `a/`, for -p1 to drop"))
        })?;
        self.confined(rest)
    }

    fn path(&self, written: &[u8]) -> Result<String, PatchError> {
        self.confined(&self.unquoted(written)?)
    }

    fn confined(&self, path: &str) -> Result<String, PatchError> {
        let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(self.error(&format!("`{path}` leads out of the source")));
        }
        Ok(parts.join("/"))
    }

    fn unquoted(&self, written: &[u8]) -> Result<String, PatchError> {
        let quoted = written.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        let name = quoted.map_or_else(|| written.to_vec(), unescape);
        String::from_utf8(name).map_err(|_| self.error("this file name is not UTF-8"))
    }

    fn hunk(&mut self, ranges: &[u8], was_converted: bool) -> Result<Hunk, PatchError> {
        let (start, mut old_left, mut new_left) = parse_ranges(ranges)
            .ok_or_else(|| self.error("a hunk must begin like `@@ -1,2 +1,3 @@`"))?;
        let mut hunk = Hunk { line: self.at, start, lines: Vec::new(), uncounted: None };
        self.at += 1;
        while old_left > 0 || new_left > 0 {
            let (change, text) = match self.lines.get(self.at) {
                Some(line) => self.hunk_line(line, was_converted)?,
                None if old_left == new_left && old_left <= TRIMMED_LINES => {
                    (Change::Keep, b"\n".to_vec())
                }
                None => return Err(self.error("the patch ends in the middle of a hunk")),
            };
            let left = old_left
                .checked_sub(usize::from(change != Change::Add))
                .zip(new_left.checked_sub(usize::from(change != Change::Remove)));
            (old_left, new_left) =
                left.ok_or_else(|| self.error("the hunk has more lines than its `@@` line says"))?;
            hunk.lines.push((change, text));
            self.at += 1;
            if let (Some(_), Some((_, text))) = (self.after("\\"), hunk.lines.last_mut()) {
                text.pop();
                self.at += 1;
            }
        }
        hunk.uncounted = self.uncounted_change();
        Ok(hunk)
    }

    /// After a hunk that was edited by hand, the first change that its `@@` line leaves out.
    fn uncounted_change(&self) -> Option<usize> {
        let mut rest = self.lines.iter().enumerate().skip(self.at);
        let (at, line) = rest.find(|(_, line)| !line.starts_with(b" "))?;
        // Two dashes begin the next file's name, or a mail's signature.
        (matches!(line, [b'+' | b'-', ..]) && !line.starts_with(b"--")).then_some(at)
    }

    fn hunk_line(&self, line: &[u8], was_converted: bool) -> Result<(Change, Vec<u8>), PatchError> {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").filter(|_| was_converted).unwrap_or(line);
        let (change, text) = match line {
            [b' ', text @ ..] => (Change::Keep, text),
            [b'-', text @ ..] => (Change::Remove, text),
            [b'+', text @ ..] => (Change::Add, text),
            // An editor has eaten the space.
            [] | [b'\t', ..] => (Change::Keep, line),
            _ => return Err(self.error("the hunk has fewer lines than its `@@` line says")),
        };
        Ok((change, [text, b"\n"].concat()))
    }
}

/// From `12,3 +12,4 @@`: the first old line, and the numbers of old and new lines.
fn parse_ranges(ranges: &[u8]) -> Option<(usize, usize, usize)> {
    let range = |text: &str| {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse::<u32>().ok()? as usize, count.parse().ok()?))
    };
    let ranges = String::from_utf8_lossy(ranges);
    let (old, new) = ranges.split_once(" @@")?.0.split_once(" +")?;
    let ((start, old_count), (_, new_count)) = (range(old)?, range(new)?);
    Some((start, old_count, new_count))
}

/// Undoes the C escapes that git and diff put in unusual names.
fn unescape(mut quoted: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        let (byte, rest) = match quoted {
            [] => return name,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
        };
        name.push(byte);
        quoted = rest;
    }
}
