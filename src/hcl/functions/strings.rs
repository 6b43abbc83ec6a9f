//! Functions on strings. Lengths and positions count what a reader sees as characters.

use unicode_segmentation::UnicodeSegmentation;

use super::Parameter::{Num, Text, Texts};
use super::{Arguments, Evaluated, Function, function, refuse, texts};
use crate::hcl::Value;
use crate::hcl::limits::UNIT;
use crate::paths::clean_path;

pub(super) const FUNCTIONS: &[Function] = &[
    function("replace", &[Text, Text, Text], |a| replace(a, a.text(0), a.text(1), a.text(2))),
    function("join", &[Text], join).then(Texts),
    function("split", &[Text, Text], split),
    function("sanitize", &[Text], |a| Ok(mapped(a.text(0), sanitize))),
    function("lower", &[Text], |a| Ok(mapped(a.text(0), |c| c.to_lowercase().next().unwrap_or(c)))),
    function("upper", &[Text], |a| Ok(mapped(a.text(0), upper))),
    function("title", &[Text], title),
    function("substr", &[Text, Num, Num], substr),
    function("strlen", &[Text], |a| Ok(a.text(0).graphemes(true).count().into())),
    function("reverse", &[Text], |a| {
        Ok(a.text(0).graphemes(true).rev().collect::<String>().into())
    }),
    function("indent", &[Num, Text], indent),
    function("chomp", &[Text], |a| Ok(a.text(0).trim_end_matches(['\r', '\n']).into())),
    function("trim", &[Text, Text], trim),
    function("trimspace", &[Text], |a| Ok(a.text(0).trim().into())),
    function("trimprefix", &[Text, Text], |a| {
        Ok(a.text(0).strip_prefix(a.text(1)).unwrap_or(a.text(0)).into())
    }),
    function("trimsuffix", &[Text, Text], |a| {
        Ok(a.text(0).strip_suffix(a.text(1)).unwrap_or(a.text(0)).into())
    }),
    function("basename", &[Text], |a| Ok(basename(a.text(0)).into())),
    function("dirname", &[Text], |a| Ok(dirname(a.text(0)).into())),
    function("sort", &[Texts], sort),
];

fn mapped(text: &str, each: impl FnMut(char) -> char) -> Value {
    text.chars().map(each).collect::<String>().into()
}

fn sanitize(c: char) -> char {
    if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }
}

/// A letter whose capital is several letters, such as `ß`, stays as it is.
fn upper(c: char) -> char {
    let mut capital = c.to_uppercase();
    if capital.len() == 1 { capital.next().unwrap_or(c) } else { c }
}

fn title(arguments: &Arguments) -> Evaluated {
    let separates = |c: char| {
        if c.is_ascii() { !c.is_ascii_alphanumeric() && c != '_' } else { c.is_whitespace() }
    };
    let mut previous = ' ';
    Ok(mapped(arguments.text(0), |c| {
        if separates(std::mem::replace(&mut previous, c)) { upper(c) } else { c }
    }))
}

fn replace(arguments: &Arguments, text: &str, from: &str, to: &str) -> Evaluated {
    arguments.budget.allow_string(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to).into())
}

fn indent(arguments: &Arguments) -> Evaluated {
    let width = arguments.count(0)?;
    arguments.budget.allow_string(width)?;
    arguments.budget.spend(width)?;
    replace(arguments, arguments.text(1), "\n", &format!("\n{}", " ".repeat(width)))
}

fn trim(arguments: &Arguments) -> Evaluated {
    let unwanted: std::collections::BTreeSet<char> = arguments.text(1).chars().collect();
    Ok(arguments.text(0).trim_matches(|c| unwanted.contains(&c)).into())
}

fn join(arguments: &Arguments) -> Evaluated {
    if arguments.len() < 2 {
        return refuse("there is no list to join");
    }
    let pieces = arguments[1..].iter().map(texts).collect::<Evaluated<Vec<_>>>()?.concat();
    arguments.budget.allow_string(pieces.len().saturating_mul(arguments.text(0).len()))?;
    Ok(pieces.join(arguments.text(0)).into())
}

fn split(arguments: &Arguments) -> Evaluated {
    let (separator, text) = (arguments.text(0), arguments.text(1));
    arguments.budget.allow_collection(text.matches(separator).count() * UNIT)?;
    Ok(Value::strings(
        text.split(separator).filter(|piece| !(separator.is_empty() && piece.is_empty())),
    ))
}

fn substr(arguments: &Arguments) -> Evaluated {
    let characters = arguments.text(0).graphemes(true);
    let (offset, length) = (arguments[1].to_integer()?, arguments[2].to_integer()?);
    let start =
        if offset < 0 { (characters.clone().count() as i64 + offset).max(0) } else { offset };
    // Counted from the end, a length of zero takes all that is left, as it does in buildx.
    let length = if length < 0 || length == 0 && offset < 0 { usize::MAX } else { length as usize };
    Ok(characters.skip(start as usize).take(length).collect::<String>().into())
}

fn basename(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit('/').next() {
        _ if path.is_empty() => ".",
        None | Some("") => "/",
        Some(name) => name,
    }
}

fn dirname(path: &str) -> String {
    clean_path(path.trim_end_matches(|c| c != '/'))
}

fn sort(arguments: &Arguments) -> Evaluated {
    let mut texts = texts(&arguments[0])?;
    texts.sort_unstable();
    Ok(Value::strings(texts))
}
