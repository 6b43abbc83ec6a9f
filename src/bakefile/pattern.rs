//! Patterns of step names: `*`, `?`, `[a-z]` and `[^a-z]`.

use std::ops::RangeInclusive;
use std::str::Chars;

use crate::error::Problem;

pub struct Pattern<'a> {
    text: &'a str,
    parts: Vec<Token>,
}

enum Token {
    Star,
    /// One character that is in one of the ranges, or with `false` in none.
    One(bool, Vec<RangeInclusive<char>>),
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str) -> Result<Self, Problem> {
        let mut rest = text.chars();
        let mut parts = Vec::new();
        while let Some(c) = rest.next() {
            let part = match c {
                '*' => Some(Token::Star),
                '?' => Some(Token::One(false, Vec::new())),
                '[' => class(&mut rest),
                '\\' => rest.next().map(|c| Token::One(true, vec![c..=c])),
                _ => Some(Token::One(true, vec![c..=c])),
            };
            parts.push(
                part.ok_or_else(|| Problem::invalid(format!("`{text}` is not a valid pattern")))?,
            );
        }
        Ok(Self { text, parts })
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    /// `name` is ASCII, as all names are.
    pub fn matches(&self, name: &str) -> bool {
        let (mut part, mut at) = (0, 0);
        // Where to try again, with one more character given to the last star.
        let mut retry = None;
        loop {
            match (self.parts.get(part), name.as_bytes().get(at).copied().map(char::from)) {
                (None, None) => return true,
                (Some(Token::Star), _) => (retry, part) = (Some((part, at + 1)), part + 1),
                (Some(Token::One(inside, ranges)), Some(c))
                    if ranges.iter().any(|range| range.contains(&c)) == *inside =>
                {
                    (part, at) = (part + 1, at + 1);
                }
                _ => match retry.filter(|&(_, next)| next <= name.len()) {
                    Some(again) => (part, at) = again,
                    None => return false,
                },
            }
        }
    }
}

/// What follows a `[`, through its `]`.
fn class(rest: &mut Chars) -> Option<Token> {
    let take = |rest: &mut Chars, c: char| rest.as_str().starts_with(c) && rest.next().is_some();
    let member = |rest: &mut Chars| match rest.next()? {
        '-' | ']' => None,
        '\\' => rest.next(),
        c => Some(c),
    };
    let inside = !take(rest, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !take(rest, ']') {
        let low = member(rest)?;
        ranges.push(low..=if take(rest, '-') { member(rest)? } else { low });
    }
    Some(Token::One(inside, ranges))
}
