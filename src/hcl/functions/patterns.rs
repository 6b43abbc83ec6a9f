//! Regular expressions in Go's dialect.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Captures, Regex, RegexBuilder};

use super::Parameter::Text;
use super::{Arguments, Evaluated, Function, function, refuse};
use crate::hcl::{Type, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("regex", &[Text, Text], first_match),
    function("regexall", &[Text, Text], all_matches),
    function("regex_replace", &[Text, Text, Text], replace),
];

const LARGEST_PROGRAM: usize = 1 << 20;
const MOST_KEPT: usize = 64;

thread_local! {
    /// A matrix uses the same few patterns for each of its variants.
    static COMPILED: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

fn compile(arguments: &Arguments, pattern: &str) -> Evaluated<Rc<Regex>> {
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(regex) = compiled.get(pattern) {
            return Ok(regex.clone());
        }
        arguments.budget.spend_steps(2000 + 16 * pattern.len())?;
        let regex = match RegexBuilder::new(&translate(pattern)).size_limit(LARGEST_PROGRAM).build()
        {
            Ok(regex) => Rc::new(regex),
            Err(error) => {
                let error = error.to_string();
                let cause = error.rsplit("error: ").next().unwrap_or_default();
                return refuse(format!("{pattern:?} is not a regular expression: {cause}"));
            }
        };
        if compiled.len() == MOST_KEPT {
            compiled.clear();
        }
        compiled.insert(pattern.to_owned(), regex.clone());
        Ok(regex)
    })
}

/// Rewrites what the two dialects read differently: in Go, `\w` and its like are ASCII, and more
/// punctuation stands for itself.
fn translate(pattern: &str) -> String {
    let mut translated = String::new();
    let mut rest = pattern;
    // How many characters of a class have been read, inside one.
    let mut class: Option<usize> = None;
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        let through = |end: &str| rest.find(end).map(|at| at + end.len());
        let piece = match (c, class) {
            ('\\', _) => {
                let (piece, taken) = translate_escape(&rest[1..]);
                length += taken;
                piece
            }
            ('[', None) => {
                length += usize::from(rest.starts_with("[^"));
                translated.push_str(&rest[..length]);
                (rest, class) = (&rest[length..], Some(0));
                continue;
            }
            ('[', Some(_)) if rest.starts_with("[:") && through(":]").is_some() => {
                length = through(":]").unwrap_or(length);
                rest[..length].to_owned()
            }
            (']', Some(1..)) => {
                class = None;
                c.into()
            }
            ('[' | ']' | '&' | '~', Some(_)) => format!("\\{c}"),
            ('-', Some(_)) if ends_class_escape(&pattern[..pattern.len() - rest.len()]) => {
                "\\-".into()
            }
            ('{', None) if !is_repetition(rest) => "\\{".into(),
            _ => c.into(),
        };
        translated.push_str(&piece);
        (rest, class) = (&rest[length..], class.map(|read| read + 1));
    }
    translated
}

fn ends_class_escape(before: &str) -> bool {
    ["\\d", "\\w", "\\s", "\\D", "\\W", "\\S"].iter().any(|escape| before.ends_with(escape))
}

/// Translates what follows a backslash, and says how many bytes that was.
fn translate_escape(rest: &str) -> (String, usize) {
    let Some(c) = rest.chars().next() else { return ("\\".into(), 0) };
    let fixed = match c {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => "[\\t\\n\\f\\r ]",
        'S' => "[^\\t\\n\\f\\r ]",
        'b' => "(?-u:\\b)",
        'B' => "(?-u:\\B)",
        '<' => "<",
        '>' => ">",
        'Q' => {
            let (quoted, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
            return (regex::escape(quoted), rest.len() - after.len());
        }
        'p' | 'P' | 'x' if rest[1..].starts_with('{') => {
            let length = rest.find('}').map_or(rest.len(), |end| end + 1);
            return (format!("\\{}", &rest[..length]), length);
        }
        _ => return (format!("\\{c}"), c.len_utf8()),
    };
    (fixed.into(), 1)
}

fn is_repetition(text: &str) -> bool {
    let counts = text[1..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    text[1..].starts_with(|c: char| c.is_ascii_digit()) && counts.starts_with('}')
}

/// The match itself, or its groups: a tuple if they are unnamed, and an object if named.
fn shaped(regex: &Regex, group: impl Fn(usize) -> Value) -> Evaluated {
    let names: Vec<Option<&str>> = regex.capture_names().skip(1).collect();
    let values = (1..=names.len()).map(&group);
    match names.iter().flatten().count() {
        0 if names.is_empty() => Ok(group(0)),
        0 => Ok(Value::tuple(values.collect())),
        named if named < names.len() => refuse("some groups have names and others do not"),
        _ => Ok(Value::object(
            names.iter().flatten().map(|name| (*name).into()).zip(values).collect(),
        )),
    }
}

fn match_value(regex: &Regex, captures: &Captures) -> Evaluated {
    shaped(regex, |index| {
        captures.get(index).map_or(Value::Null(Type::String), |group| group.as_str().into())
    })
}

fn first_match(arguments: &Arguments) -> Evaluated {
    let regex = compile(arguments, arguments.text(0))?;
    match regex.captures(arguments.text(1)) {
        Some(captures) => match_value(&regex, &captures),
        None => refuse(format!("{:?} does not match", arguments.text(0))),
    }
}

fn all_matches(arguments: &Arguments) -> Evaluated {
    let regex = compile(arguments, arguments.text(0))?;
    let element = shaped(&regex, |_| Value::Null(Type::String))?.ty();
    let (mut matches, mut weight) = (Vec::new(), 0);
    for captures in regex.captures_iter(arguments.text(1)) {
        let found = match_value(&regex, &captures)?;
        weight += found.weight();
        arguments.budget.allow_collection(weight)?;
        matches.push(found);
    }
    Ok(Value::list(element, matches))
}

fn replace(arguments: &Arguments) -> Evaluated {
    let (text, replacement) = (arguments.text(0), arguments.text(2));
    let references = replacement.matches('$').count();
    let (mut replaced, mut copied) = (String::new(), 0);
    for captures in compile(arguments, arguments.text(1))?.captures_iter(text) {
        let whole = captures.get_match();
        arguments.budget.allow_string(replaced.len() + references * whole.len())?;
        arguments.budget.spend(64 + replacement.len())?;
        replaced.push_str(&text[copied..whole.start()]);
        captures.expand(replacement, &mut replaced);
        copied = whole.end();
    }
    Ok((replaced + &text[copied..]).into())
}
