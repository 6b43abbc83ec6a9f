//! Path patterns with the rules of `.dockerignore`, down to their oddities.
//!
//! A pattern that matches a folder matches all below it, `!` makes an exception, and the last
//! pattern to match decides. Paths are relative, with `/` between their parts.

use regex::{RegexSet, RegexSetBuilder};

use crate::error::Problem;
use crate::paths::clean_path;

const MOST_PATTERNS: usize = 20_000;
const WILDCARDS: [char; 6] = ['*', '?', '[', ']', '^', '\\'];

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    patterns: Vec<Pattern>,
    /// None if there are no patterns.
    set: Option<RegexSet>,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The cleaned text, without the `!` of an exception.
    pub text: String,
    pub exception: bool,
    /// Its position in the list that it came from, which may have had blanks and comments.
    pub position: usize,
}

/// What the patterns say of one path. The default stands for the top folder.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// The patterns that match the path or a folder above it, in order.
    hits: Vec<usize>,
    /// Those of `hits` that Docker's walk has noticed.
    noticed: Vec<usize>,
    matched: bool,
    matched_in_walk: bool,
}

impl Verdict {
    /// Whether the last pattern to match the path, or a folder above it, is no exception.
    pub fn matched(&self) -> bool {
        self.matched
    }

    /// The same for Docker's walk, which forgets that a pattern matched a folder unless the
    /// pattern changed that folder's fate.
    pub fn matched_in_walk(&self) -> bool {
        self.matched_in_walk
    }

    /// Indices into [`Patterns::list`] of all that match the path or a folder above it.
    pub fn hits(&self) -> &[usize] {
        &self.hits
    }
}

impl Patterns {
    /// Reads the content of an ignore file. An error names the line.
    pub fn from_file(content: &[u8]) -> Result<Self, Problem> {
        let text = String::from_utf8_lossy(content);
        if text.contains('\0') {
            return Err(Problem::invalid("the patterns are not UTF-8 text").hint("save as UTF-8"));
        }
        let lines = text.strip_prefix('\u{feff}').unwrap_or(&text).lines();
        let lines =
            lines.map(|line| if line.starts_with('#') { String::new() } else { tidy(line) });
        Self::compile(lines).map_err(|(position, mut problem)| {
            problem.message = format!("line {}: {}", position + 1, problem.message);
            problem
        })
    }

    /// Patterns as a user lists them: each is read like a line of the file, but none is a comment.
    pub fn from_list(list: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Problem> {
        Self::verbatim(list.into_iter().map(|pattern| tidy(pattern.as_ref())))
    }

    /// Patterns as BuildKit sends them, in which a leading `/` matches nothing.
    pub fn verbatim(list: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Problem> {
        Self::compile(list).map_err(|(_, problem)| problem)
    }

    fn compile(list: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, (usize, Problem)> {
        let mut patterns = Vec::new();
        for (position, text) in list.into_iter().enumerate() {
            let text = text.as_ref().trim();
            if text.is_empty() {
                continue;
            }
            if patterns.len() == MOST_PATTERNS {
                let message = format!("there are more than {MOST_PATTERNS} patterns");
                return Err((position, Problem::invalid(message)));
            }
            let cleaned = clean_path(text);
            let rest = cleaned.strip_prefix('!');
            let text = rest.unwrap_or(&cleaned).to_owned();
            let pattern = Pattern { text, exception: rest.is_some(), position };
            if pattern.text.is_empty() || pattern.ends_in_lone_backslash() {
                return Err(pattern.refusal());
            }
            patterns.push(pattern);
        }
        if patterns.is_empty() {
            return Ok(Self::default());
        }
        let set = RegexSetBuilder::new(patterns.iter().map(Pattern::regex))
            .size_limit(256 << 20)
            .dfa_size_limit(16 << 20)
            .build()
            .map_err(|error| {
                let is_bad = |pattern: &&Pattern| regex::Regex::new(&pattern.regex()).is_err();
                let too_large = || (0, Problem::invalid(format!("too many patterns: {error}")));
                patterns.iter().find(is_bad).map_or_else(too_large, Pattern::refusal)
            })?;
        Ok(Self { patterns, set: Some(set) })
    }

    pub fn list(&self) -> &[Pattern] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Judges `path` on its own. A walk should use [`Self::judge`], which is faster.
    pub fn matches(&self, path: &str) -> bool {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        ends.fold(Verdict::default(), |folder, end| self.judge(&folder, &path[..end])).matched
    }

    /// Judges the whole relative `path`, given the verdict on the folder that holds it.
    pub fn judge(&self, folder: &Verdict, path: &str) -> Verdict {
        let Some(set) = self.set.as_ref().filter(|set| set.is_match(path)) else {
            return folder.clone();
        };
        let own = set.matches(path);
        let mut hits: Vec<usize> = folder.hits.iter().copied().chain(own.iter()).collect();
        hits.sort_unstable();
        hits.dedup();
        let mut verdict = Verdict::default();
        for &index in &hits {
            let exception = self.patterns[index].exception;
            let decides = own.matched(index) && exception == verdict.matched_in_walk;
            if decides || folder.noticed.binary_search(&index).is_ok() {
                verdict.noticed.push(index);
                verdict.matched_in_walk = !exception;
            }
            verdict.matched = !exception;
        }
        Verdict { hits, ..verdict }
    }

    /// Whether all below `folder` is sure to share its `verdict`, so that a walk can skip an
    /// ignored or unwanted folder.
    pub fn settles(&self, verdict: &Verdict, folder: &str) -> bool {
        let later = verdict.hits.last().map_or(0, |last| last + 1);
        let folder = format!("{folder}/");
        !self.patterns[later..]
            .iter()
            .any(|pattern| pattern.exception == verdict.matched && pattern.reaches_below(&folder))
    }

    /// Whether Docker's walk would look below `folder` for matches of the exceptions, or of the
    /// other patterns, and could find any.
    pub(super) fn walk_enters(&self, folder: &str, exceptions: bool) -> bool {
        let folder = format!("{folder}/");
        let patterns = || self.patterns.iter().filter(|pattern| pattern.exception == exceptions);
        let leads_inside = |prefix: &str| format!("{prefix}/").starts_with(&folder);
        patterns().any(|pattern| pattern.reaches_below(&folder))
            && patterns().any(|pattern| pattern.plain_prefix().is_none_or(leads_inside))
    }
}

impl Pattern {
    /// The text without a last `/*` or `/**`, if no other wildcard is in it.
    fn plain_prefix(&self) -> Option<&str> {
        let text = self.text.strip_suffix("/**").unwrap_or(&self.text);
        Some(text.strip_suffix("/*").unwrap_or(text)).filter(|text| !text.contains(WILDCARDS))
    }

    /// Whether this could match a path below `folder`, which ends in `/`.
    fn reaches_below(&self, folder: &str) -> bool {
        let Some(wildcard) = self.text.find(WILDCARDS) else {
            return self.text.starts_with(folder);
        };
        let literal = &self.text[..wildcard];
        let crosses_folders = self.text.contains("**") || self.text.contains(['[', '\\']);
        let deep_enough = self.text.matches('/').count() >= folder.matches('/').count();
        (literal.starts_with(folder) || folder.starts_with(literal))
            && (crosses_folders || deep_enough)
    }

    fn ends_in_lone_backslash(&self) -> bool {
        self.text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
    }

    fn refusal(&self) -> (usize, Problem) {
        let mark = if self.exception { "!" } else { "" };
        let problem = Problem::invalid(format!("`{mark}{}` is not a valid pattern", self.text))
            .hint("close each `[`, and put something after `!` and `\\`");
        (self.position, problem)
    }

    /// Docker compares plain text where it can, and there `**` also matches part of a name.
    fn regex(&self) -> String {
        let is_plain = |text: &str| !text.contains(['*', '?', '[', ']', '\\']);
        let text = self.text.as_str();
        if is_plain(text) {
            format!("^{}$", regex::escape(text))
        } else if let Some(suffix) = text.strip_prefix("**").filter(|suffix| is_plain(suffix)) {
            match suffix.strip_prefix('/') {
                Some(name) => format!("^(?s:.*/)?{}$", regex::escape(name)),
                None => format!("^(?s:.*){}$", regex::escape(suffix)),
            }
        } else if let Some(prefix) = text.strip_suffix("**").filter(|prefix| is_plain(prefix)) {
            format!("^{}", regex::escape(prefix))
        } else {
            format!("^{}$", wildcard_regex(text))
        }
    }
}

fn wildcard_regex(text: &str) -> String {
    let mut regex = String::new();
    let mut in_class = false;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '*' if !in_class && chars.next_if_eq(&'*').is_some() => {
                chars.next_if_eq(&'/');
                regex.push_str(if chars.peek().is_some() { "(?:.*/)?" } else { ".*" });
            }
            '*' if !in_class => regex.push_str("[^/]*"),
            '?' if !in_class => regex.push_str("[^/]"),
            '\\' => match chars.next() {
                // Docker hands the pair to its regex engine, so `\d` is a digit.
                Some(letter) if letter.is_ascii_alphanumeric() => regex.extend(['\\', letter]),
                other => regex.push_str(&regex::escape(&String::from_iter(other))),
            },
            '[' if !in_class => {
                in_class = true;
                regex.push(c);
            }
            ']' => {
                in_class = false;
                regex.push(c);
            }
            '^' | '-' => regex.push(c),
            _ => regex.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
        }
    }
    regex
}

/// Trims a line and makes it relative, on either side of a `!`.
fn tidy(line: &str) -> String {
    let line = line.trim();
    let (mark, pattern) = line.strip_prefix('!').map_or(("", line), |rest| ("!", rest.trim()));
    if pattern.is_empty() {
        return mark.to_owned();
    }
    let cleaned = clean_path(pattern);
    let relative = cleaned.strip_prefix('/').filter(|rest| !rest.is_empty());
    format!("{mark}{}", relative.unwrap_or(&cleaned))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(lines: &str) -> Patterns {
        Patterns::from_file(lines.as_bytes()).unwrap()
    }

    #[test]
    fn follows_dockers_rules() {
        for (lines, path, expected) in [
            ("*.o", "a.o", true),
            ("*.o", "src/a.o", false),
            ("**/*.o", "src/deep/a.o", true),
            ("**/cache", "cache/x", true),
            ("**/cache", "mycache", false),
            ("**cache", "src/mycache", true),
            ("/build/", "build/x/y", true),
            ("./a/../b", "b", true),
            ("a/**", "a", false),
            ("a/**/z", "a/z", true),
            ("a?[b-d]", "axc", true),
            ("[^a]", "b", true),
            ("[!a]", "b", false),
            ("a+(b)\\*", "a+(b)*", true),
            ("*\n!src", "src/main.c", false),
            ("!src\n*", "src/main.c", true),
            ("docs\n! docs/keep", "docs/keep", false),
            ("#a", "#a", false),
            (" #a", "#a", true),
            ("\u{feff}café\r\n\tb ", "café", true),
            (".", "a", false),
        ] {
            assert_eq!(patterns(lines).matches(path), expected, "{lines:?} on {path}");
        }
    }

    #[test]
    fn a_bad_pattern_is_named_with_its_line() {
        for bad in ["!", "a[", "a\\"] {
            let problem = Patterns::from_file(format!("ok\n\n{bad}").as_bytes()).unwrap_err();
            assert_eq!(problem.message, format!("line 3: `{bad}` is not a valid pattern"));
        }
    }

    #[test]
    fn dockers_walk_forgets_a_pattern_that_changed_nothing() {
        let patterns = patterns("*\n!**/*.py\nvenv");
        let folder = patterns.judge(&Verdict::default(), "venv");
        let file = patterns.judge(&folder, "venv/a.py");
        assert_eq!((file.matched(), file.matched_in_walk()), (true, false));
        assert_eq!(file.hits(), [0, 1, 2]);
    }

    #[test]
    fn nothing_below_a_settled_folder_differs_from_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut path = |parts: &[&str]| {
            let chosen = (0..random.usize(1..4)).map(|_| parts[random.usize(..parts.len())]);
            chosen.collect::<Vec<_>>().join("/")
        };
        let mut settled = 0;
        for _ in 0..300 {
            let parts = ["a", "b", "ab", "*", "**", "a*", "?"];
            let list = [path(&parts), format!("!{}", path(&parts)), path(&parts)];
            let patterns = Patterns::from_list(&list).unwrap();
            for folder in ["a", "b", "ab"] {
                let verdict = patterns.judge(&Verdict::default(), folder);
                if patterns.settles(&verdict, folder) {
                    settled += 1;
                    let below = format!("{folder}/{}", path(&parts[..3]));
                    assert_eq!(patterns.matches(&below), verdict.matched(), "{list:?} on {below}");
                }
            }
        }
        assert!(settled > 100);
    }
}
