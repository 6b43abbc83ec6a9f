//! The small syntaxes that buildx uses in flags and attributes.

use crate::environment::Environment;
use crate::error::Problem;

/// The fields of one CSV record, such as `type=local,"dest=a,b"`, as strictly as Go reads it.
pub fn csv_fields(record: &str) -> Result<Vec<String>, Problem> {
    csv_fields_by(record, ',')
}

pub fn csv_fields_by(record: &str, separator: char) -> Result<Vec<String>, Problem> {
    let invalid = |cause: &str| {
        Problem::invalid(format!("cannot read `{record}`: {cause}"))
            .hint("separate fields with commas, and put quotes around a whole field that has one")
    };
    let line = record.strip_suffix('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
    let mut rest = line.unwrap_or(record);
    if rest.is_empty() {
        return Err(invalid("it is empty"));
    }
    let mut fields = Vec::new();
    loop {
        let (field, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted_field(quoted).ok_or_else(|| invalid("a quote is not closed"))?,
            None => {
                let (field, after) = rest.split_at(rest.find(separator).unwrap_or(rest.len()));
                if field.contains('"') {
                    return Err(invalid("a quote is inside a field"));
                }
                (field.to_owned(), after)
            }
        };
        fields.push(field);
        if after.is_empty() {
            return Ok(fields);
        }
        rest =
            after.strip_prefix(separator).ok_or_else(|| invalid("text follows a closing quote"))?;
    }
}

fn quoted_field(mut rest: &str) -> Option<(String, &str)> {
    let mut field = String::new();
    loop {
        let (text, after) = rest.split_once('"')?;
        field.push_str(text);
        let Some(after) = after.strip_prefix('"') else { return Some((field, after)) };
        field.push('"');
        rest = after;
    }
}

/// The `key=value` fields of one CSV record, with the keys as written.
pub fn csv_pairs(record: &str) -> Result<Vec<(String, String)>, Problem> {
    let pair = |field: String| match field.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
        None => Err(Problem::invalid(format!("`{field}` in `{record}` is not `key=value`"))),
    };
    csv_fields(record)?.into_iter().map(pair).collect()
}

/// A truth value in any of the spellings that Go accepts.
pub fn parse_bool(text: &str) -> Result<bool, Problem> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(Problem::invalid(format!("`{text}` is neither `true` nor `false`"))),
    }
}

/// The truth value of the environment variable `name`, if it is set.
pub fn switch(environment: &Environment, name: &str) -> Result<Option<bool>, Problem> {
    let value = environment.non_empty(name).map(|value| parse_bool(value.trim()));
    value.transpose().map_err(|problem| Problem::invalid(format!("{name}: {problem}")))
}
