//! `$NAME`, `${NAME}` and their forms with a default, a replacement or an error.

use crate::bakefile::field::Parsed;
use crate::error::Problem;
use crate::hcl::Budget;

type Lookup<'a, 'value> = &'a dyn Fn(&str) -> Option<&'value str>;

pub fn interpolate(mut text: &str, lookup: Lookup, budget: &Budget) -> Parsed<String> {
    let mut result = String::new();
    budget.spend(text.len())?;
    while let Some((before, after)) = text.split_once('$') {
        result.push_str(before);
        let (value, rest) = match (after.strip_prefix('{'), split_name(after)) {
            (Some(braced), _) => budget.descend(|| substitute(braced, lookup, budget))?,
            (None, ("", rest)) => ("$".to_owned(), rest.strip_prefix('$').unwrap_or(rest)),
            (None, (name, rest)) => (lookup(name).unwrap_or_default().to_owned(), rest),
        };
        budget.spend(value.len())?;
        budget.allow_string(result.len() + value.len())?;
        result.push_str(&value);
        text = rest;
    }
    Ok(result + text)
}

fn split_name(text: &str) -> (&str, &str) {
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.split_at(if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { length })
}

/// The value of what follows `${`, and the text after its `}`.
fn substitute<'t>(text: &'t str, lookup: Lookup, budget: &Budget) -> Parsed<(String, &'t str)> {
    let malformed = || {
        Problem::invalid("a `${` starts no valid interpolation")
            .hint("write `$$` for a dollar sign")
    };
    let mut open = 1;
    let closes = |c: char| {
        open += i32::from(c == '{') - i32::from(c == '}');
        open == 0
    };
    let end = text.find(closes).or_else(|| text.rfind('}')).ok_or_else(malformed)?;
    let (name, form) = Some(split_name(&text[..end]))
        .filter(|(name, _)| !name.is_empty())
        .ok_or_else(malformed)?;
    // With a colon, an empty value counts as none.
    let value = lookup(name).filter(|value| !(form.starts_with(':') && value.is_empty()));
    let operand = |operand| interpolate(operand, lookup, budget);
    let result = match (form.strip_prefix(':').unwrap_or(form).split_at_checked(1), value) {
        (None, value) if form.is_empty() => value.unwrap_or_default().to_owned(),
        (Some(("-" | "?", _)), Some(value)) => value.to_owned(),
        (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => operand(other)?,
        (Some(("+", _)), None) => String::new(),
        (Some(("?", reason)), None) => {
            let message = format!("the variable `{name}` is required: {}", operand(reason)?);
            return Err(Problem::invalid(message.trim_end_matches([':', ' ']))
                .hint("set it in the environment, or in `.env`"));
        }
        _ => return Err(malformed()),
    };
    Ok((result, &text[end + 1..]))
}
