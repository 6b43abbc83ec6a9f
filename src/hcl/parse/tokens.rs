//! The tokens of the native syntax, as Go reads them.

use std::ops::Range;

use crate::error::{Place, Problem};
use crate::hcl::{MOST_NESTING, MOST_TOKENS};

const SYMBOLS: [&str; 30] = [
    "...", "==", "!=", ">=", "<=", "&&", "||", "::", "=>", "~}", "[", "]", "(", ")", "{", "}", ".",
    ",", "*", "/", "%", "+", "-", "=", "<", ">", "!", "?", ":", "\"",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Word,
    Number,
    Symbol,
    /// `<<EOT` with its line ending.
    Heredoc,
    Newline,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub class: Class,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// How a message names it.
    pub fn describe(&self) -> String {
        match self.class {
            Class::Newline => "the end of the line".into(),
            Class::End => "the end of the text".into(),
            _ => format!("`{}`", self.text.trim_end()),
        }
    }
}

/// Whether a line ending is a token, as in a body or an object, or space, as in brackets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lines {
    End,
    Continue,
}

pub struct Scanner<'a> {
    pub text: &'a str,
    pub at: usize,
    /// Where `text` is in its file. It is longer than `text` if escapes were decoded.
    origin: Place,
    depth: usize,
    /// How many tokens have been read, and where the last ended.
    counted: (usize, usize),
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, origin: Place) -> Self {
        Self { text, at: 0, origin, depth: 0, counted: (0, 0) }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn place(&self, range: Range<usize>) -> Place {
        let Place { file, range: whole } = &self.origin;
        let exact = whole.len() == self.text.len();
        let range =
            if exact { whole.start + range.start..whole.start + range.end } else { whole.clone() };
        Place { file: file.clone(), range }
    }

    pub fn problem(&self, range: Range<usize>, message: impl Into<String>) -> Problem {
        Problem::invalid(message).at(self.place(range))
    }

    pub fn expected(&self, wanted: &str, found: Token) -> Problem {
        self.problem(found.range(), format!("expected {wanted}, but found {}", found.describe()))
    }

    pub fn unclosed(&self, opener: Token) -> Problem {
        self.problem(opener.range(), format!("this {} is never closed", opener.describe()))
    }

    /// Runs `work` one level deeper.
    pub fn nested<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if self.depth == MOST_NESTING {
            let message = format!("this is nested more than {MOST_NESTING} deep");
            return Err(self.problem(self.at..self.at, message));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    pub fn next(&mut self, lines: Lines) -> Result<Token<'a>, Problem> {
        self.skip_space(lines)?;
        let rest = self.rest();
        let (class, length) = match rest.chars().next() {
            None => (Class::End, 0),
            Some('\n') => (Class::Newline, 1),
            Some('\r') if rest.starts_with("\r\n") => (Class::Newline, 2),
            Some('0'..='9') => (Class::Number, number_length(rest.as_bytes())),
            Some(first) if starts_word(first) => (Class::Word, word_length(rest)),
            Some(first) => match heredoc_length(rest) {
                Some(length) => (Class::Heredoc, length),
                None => (Class::Symbol, self.symbol_length(first)?),
            },
        };
        let token = Token { class, text: &rest[..length], start: self.at };
        self.at += length;
        self.count().map(|()| token)
    }

    /// Counts what has just been read, unless it was peeked at before.
    pub fn count(&mut self) -> Result<(), Problem> {
        if self.at > self.counted.1 {
            self.counted = (self.counted.0 + 1, self.at);
        }
        if self.counted.0 > MOST_TOKENS {
            let message = format!("the file has more than {MOST_TOKENS} tokens");
            return Err(self.problem(self.at..self.at, message));
        }
        Ok(())
    }

    pub fn peek(&mut self, lines: Lines) -> Result<Token<'a>, Problem> {
        let before = self.at;
        let token = self.next(lines);
        self.at = before;
        token
    }

    /// Takes the next token if it is `text`.
    pub fn take(&mut self, text: &str, lines: Lines) -> Result<Option<Token<'a>>, Problem> {
        let token = self.peek(lines)?;
        Ok((token.text == text).then(|| self.pass(token)))
    }

    /// Moves past a token that was peeked.
    pub fn pass(&mut self, token: Token<'a>) -> Token<'a> {
        self.at = token.range().end;
        token
    }

    fn skip_space(&mut self, lines: Lines) -> Result<(), Problem> {
        loop {
            let rest = self.rest();
            self.at += match rest.as_bytes() {
                [b' ' | b'\t', ..] => 1,
                [b'\n', ..] | [b'\r', b'\n', ..] if lines == Lines::Continue => 1,
                [b'#', ..] | [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => {
                        return Err(
                            self.problem(self.at..self.at + 2, "this comment is never closed")
                        );
                    }
                },
                _ => return Ok(()),
            };
        }
    }

    fn symbol_length(&self, first: char) -> Result<usize, Problem> {
        let rest = self.rest().as_bytes();
        let matches =
            |symbol: &&str| symbol.as_bytes()[0] == rest[0] && rest.starts_with(symbol.as_bytes());
        if let Some(symbol) = SYMBOLS.into_iter().find(matches) {
            return Ok(symbol.len());
        }
        let message = format!("the character `{}` has no meaning here", first.escape_debug());
        let problem = self.problem(self.at..self.at + first.len_utf8(), message);
        Err(match first {
            '\'' | '`' | '\u{2018}' | '\u{201c}' => {
                problem.hint("strings take plain double quotes")
            }
            ';' => problem.hint("put each attribute on a line of its own"),
            '\r' => problem.hint("save the file with LF or CRLF line endings"),
            '$' => problem.hint("outside a string, write a variable's name alone"),
            '\u{a0}' => problem.hint("it is a no-break space; write a plain one"),
            _ => problem,
        })
    }
}

fn starts_word(c: char) -> bool {
    c == '_' || c.is_alphabetic()
}

fn word_length(text: &str) -> usize {
    let continues = |c: char| {
        c.is_alphanumeric()
            || c == '_'
            || c == '-'
            || unicode_normalization::char::is_combining_mark(c)
    };
    text.find(|c| !continues(c)).unwrap_or(text.len())
}

/// Digits, points and exponents in any order, but not a final point.
fn number_length(text: &[u8]) -> usize {
    let (mut at, mut length) = (0, 0);
    loop {
        at += match &text[at..] {
            [b'0'..=b'9' | b'.', ..] => 1,
            [b'e' | b'E', b'0'..=b'9', ..] => 2,
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 3,
            _ => return length,
        };
        if text[at - 1] != b'.' {
            length = at;
        }
    }
}

fn heredoc_length(text: &str) -> Option<usize> {
    let marker = text.strip_prefix("<<")?;
    let marker = marker.strip_prefix('-').unwrap_or(marker);
    let after = marker.starts_with(starts_word).then(|| &marker[word_length(marker)..])?;
    let content = after.strip_prefix('\n').or_else(|| after.strip_prefix("\r\n"))?;
    Some(text.len() - content.len())
}
