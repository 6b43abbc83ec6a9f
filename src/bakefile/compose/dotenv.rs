//! Files of variables, such as `.env`.

use std::sync::Arc;

use super::Variables;
use super::interpolation::interpolate;
use crate::bakefile::field::Parsed;
use crate::bakefile::load::Context;
use crate::error::{Place, Problem, SourceFile};

/// Adds the variables of `file` to `found`. Its values see each of `outer` first, and then `found`.
pub fn read(
    file: &Arc<SourceFile>,
    outer: &[&Variables],
    found: &mut Variables,
    context: &Context,
) -> Parsed<()> {
    let mut rest = file.text.trim_start();
    while !rest.is_empty() {
        let start = file.text.len() - rest.len();
        let here =
            |problem: Problem| problem.at(Place { file: file.clone(), range: start..start + 1 });
        rest = statement(rest, outer, found, context).map_err(here)?.trim_start();
    }
    Ok(())
}

/// Reads one assignment or comment, and returns what follows it.
fn statement<'a>(
    text: &'a str,
    outer: &[&Variables],
    found: &mut Variables,
    context: &Context,
) -> Parsed<&'a str> {
    let line = |text: &'a str| text.split_once('\n').unwrap_or((text, ""));
    if text.starts_with('#') {
        return Ok(line(text).1);
    }
    let text =
        text.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).unwrap_or(text);
    let (name, rest) = text.split_at(text.find(['=', ':', '\n']).unwrap_or(text.len()));
    let name = name.trim();
    if !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
        return Err(Problem::invalid("expected `NAME=VALUE`"));
    }
    let outside = |name: &str| outer.iter().find_map(|variables| variables.get(name));
    let Some(rest) = rest.strip_prefix(['=', ':']).map(|rest| rest.trim_start_matches([' ', '\t']))
    else {
        found.extend(outside(name).map(|value| (name.to_owned(), value.clone())));
        return Ok(rest);
    };
    let lookup = |name: &str| outside(name).or(found.get(name)).map(String::as_str);
    let expand = |text: &str| interpolate(text, &lookup, &context.budget);
    let (value, rest) = match rest.chars().next() {
        Some('\'') => quoted(&rest[1..], '\'')?,
        Some('"') => {
            quoted(&rest[1..], '"').and_then(|(value, rest)| Ok((expand(&value)?, rest)))?
        }
        _ => {
            (expand(line(rest).0.split(" #").next().unwrap_or_default().trim_end())?, line(rest).1)
        }
    };
    found.insert(name.to_owned(), value);
    Ok(rest)
}

/// The text up to the closing `quote`, and what follows it. Only double quotes have escapes.
fn quoted(text: &str, quote: char) -> Parsed<(String, &str)> {
    const ESCAPES: [(char, &str); 9] = [
        ('a', "\x07"),
        ('b', "\x08"),
        ('f', "\x0c"),
        ('n', "\n"),
        ('r', "\r"),
        ('t', "\t"),
        ('v', "\x0b"),
        ('\\', "\\"),
        ('$', "$$"),
    ];
    let mut value = String::new();
    let mut rest = text.chars();
    while let Some(c) = rest.next() {
        if c == quote {
            return Ok((value, rest.as_str()));
        }
        match (c == '\\').then(|| rest.next()).flatten() {
            None => value.push(c),
            Some(escaped) if escaped == quote => value.push(quote),
            Some(escaped) => {
                match ESCAPES.iter().find(|(letter, _)| *letter == escaped && quote == '"') {
                    Some((_, meant)) => value.push_str(meant),
                    None => value.extend([c, escaped]),
                }
            }
        }
    }
    Err(Problem::invalid("a quote is never closed"))
}
