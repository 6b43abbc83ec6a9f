//! Finds each hunk's place in a file, by the rules of GNU patch, and makes its changes.

use super::PatchError;

/// How many lines of context may go unmatched at each end of a hunk.
const MAX_FUZZ: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Keep,
    Remove,
    Add,
}

#[derive(Debug)]
pub struct Hunk {
    /// Where it begins in the patch, counted from 0.
    pub line: usize,
    /// Its first old line, counted from 1; or, if it has none, the line that it follows.
    pub start: usize,
    pub lines: Vec<(Change, Vec<u8>)>,
    /// The line of a change that follows the counted ones. GNU patch takes it for prose too.
    pub uncounted: Option<usize>,
}

impl Hunk {
    pub fn adds_only(&self) -> bool {
        self.lines.iter().all(|(change, _)| *change == Change::Add)
    }

    pub fn removes_only(&self) -> bool {
        self.lines.iter().all(|(change, _)| *change == Change::Remove)
    }
}

/// The patched content. Each hunk that may not have done what was meant is added to `doubts`.
pub fn apply(
    path: &str,
    content: &[u8],
    hunks: &[Hunk],
    doubts: &mut Vec<PatchError>,
) -> Result<Vec<u8>, PatchError> {
    let lines = content.split_inclusive(|&byte| byte == b'\n').collect();
    let mut file = File { lines, done: 0, offset: 0, patched: Vec::with_capacity(content.len()) };
    for (index, hunk) in hunks.iter().enumerate() {
        let error = |message: String| PatchError::new(hunk.line, message);
        let (old, new) = (Side::of(hunk, Change::Add), Side::of(hunk, Change::Remove));
        let mut place = None;
        for fuzz in 0..=MAX_FUZZ.min(old.context()) {
            place = file.find(&old, fuzz).map(|at| (at, fuzz));
            if place.is_some() {
                break;
            }
            if index == 0 && !new.lines.is_empty() && file.find(&new, fuzz).is_some() {
                return Err(error(format!("`{path}` already has this change")));
            }
        }
        let (at, fuzz) = place.ok_or_else(|| error(file.explain_mismatch(path, &old)))?;
        if fuzz > 0 {
            doubts.push(error(format!(
                "this hunk fits `{path}` only with fuzz {fuzz}, at line {}",
                at + 1
            )));
        }
        if let Some(line) = hunk.uncounted {
            doubts.push(PatchError::new(
                line,
                "this change is ignored, as its `@@` line does not count it",
            ));
        }
        file.offset = at as isize - old.start as isize;
        file.change(hunk, at).ok_or_else(|| error("this hunk overlaps the one before".into()))?;
    }
    file.copy_until(file.lines.len());
    Ok(file.patched)
}

/// The lines that a hunk expects to find, or those that it leaves.
struct Side<'a> {
    lines: Vec<&'a [u8]>,
    /// Where the hunk says that they are, counted from 0.
    start: usize,
    leading: usize,
    trailing: usize,
}

impl<'a> Side<'a> {
    fn of(hunk: &'a Hunk, without: Change) -> Self {
        let is_context = |line: &&(Change, Vec<u8>)| line.0 == Change::Keep;
        let lines = hunk.lines.iter().filter(|(change, _)| *change != without);
        let lines: Vec<&[u8]> = lines.map(|(_, text)| text.as_slice()).collect();
        let leading = hunk.lines.iter().take_while(is_context).count();
        Self {
            start: hunk.start.saturating_sub(usize::from(!lines.is_empty())),
            trailing: hunk.lines[leading..].iter().rev().take_while(is_context).count(),
            leading,
            lines,
        }
    }

    fn context(&self) -> usize {
        self.leading.max(self.trailing)
    }
}

struct File<'a> {
    lines: Vec<&'a [u8]>,
    /// How many lines have been copied or removed.
    done: usize,
    /// How far from its stated place the last hunk was.
    offset: isize,
    patched: Vec<u8>,
}

impl File<'_> {
    /// The matching place that is nearest to the expected one, and at equal distance the later.
    fn find(&self, side: &Side<'_>, fuzz: usize) -> Option<usize> {
        let expected = side.start.saturating_add_signed(self.offset);
        if side.lines.is_empty() {
            return Some(expected.min(self.lines.len()));
        }
        // Less context at one end means that the hunk touches that end of the file.
        let skip_first = (side.leading + fuzz).checked_sub(side.context());
        let skip_last = (side.trailing + fuzz).checked_sub(side.context());
        let compared = skip_first.unwrap_or(0)..side.lines.len() - skip_last.unwrap_or(0);
        let fits = |&at: &usize| {
            let found = self.lines.get(at + compared.start..at + compared.end);
            found == Some(&side.lines[compared.clone()])
        };
        if skip_first.is_none() && side.start == 0 {
            return Some(0).filter(fits);
        }
        if skip_last.is_none() {
            let at = self.lines.len().checked_sub(side.lines.len());
            return at.filter(|&at| at >= self.done).filter(fits);
        }
        let earliest = self.done.min(expected);
        let later = (expected..=self.lines.len()).map(Some).chain(std::iter::repeat(None));
        let earlier = (earliest..expected.min(self.lines.len() + 1)).rev();
        let earlier = [None].into_iter().chain(earlier.map(Some)).chain(std::iter::repeat(None));
        let outwards = later.zip(earlier).take(self.lines.len() + 2);
        outwards.flat_map(|(later, earlier)| [later, earlier]).flatten().find(fits)
    }

    fn explain_mismatch(&self, path: &str, old: &Side<'_>) -> String {
        let has_crlf = |line: Option<&&[u8]>| line.is_some_and(|line| line.ends_with(b"\r\n"));
        let cause = match (has_crlf(self.lines.first()), has_crlf(old.lines.first())) {
            (true, false) => ", whose lines end in CRLF",
            (false, true) => ", whose lines do not end in CRLF",
            _ if self.differs_in_spacing(old) => ", as its spaces or tabs differ",
            _ => "",
        };
        format!("this hunk fits nowhere in `{path}`{cause}")
    }

    fn differs_in_spacing(&self, old: &Side<'_>) -> bool {
        fn visible(line: &[u8]) -> impl Iterator<Item = &u8> {
            line.iter().filter(|byte| !matches!(byte, b' ' | b'\t'))
        }
        self.lines.windows(old.lines.len().max(1)).any(|found| {
            let mut pairs = found.iter().zip(&old.lines);
            found != old.lines && pairs.all(|(ours, theirs)| visible(ours).eq(visible(theirs)))
        })
    }

    /// Context comes from the file, where fuzz may have let it differ.
    fn change(&mut self, hunk: &Hunk, mut at: usize) -> Option<()> {
        for (change, text) in &hunk.lines {
            if *change != Change::Keep {
                (self.done..=self.lines.len()).contains(&at).then(|| self.copy_until(at))?;
            }
            match change {
                Change::Keep => at += 1,
                Change::Remove => (at, self.done) = (at + 1, at + 1),
                Change::Add => self.write(text),
            }
        }
        Some(())
    }

    fn copy_until(&mut self, end: usize) {
        for index in self.done..end {
            self.write(self.lines[index]);
        }
        self.done = end;
    }

    fn write(&mut self, line: &[u8]) {
        if self.patched.last().is_some_and(|&byte| byte != b'\n') {
            self.patched.push(b'\n');
        }
        self.patched.extend_from_slice(line);
    }
}
