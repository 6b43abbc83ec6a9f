//! `format` and `formatlist`, with the verbs of Go's `printf`.

use unicode_segmentation::UnicodeSegmentation;

use super::Parameter::{Nullable, Text};
use super::{Arguments, Evaluated, Function, function, refuse};
use crate::hcl::{Budget, Number, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("format", &[Text], |a| format(a.text(0), &a[1..], a.budget)).then(Nullable),
    function("formatlist", &[Text], formatlist).then(Nullable),
];

fn formatlist(arguments: &Arguments) -> Evaluated {
    let values = &arguments[1..];
    let mut lengths = values.iter().filter_map(Value::items).map(<[Value]>::len);
    let length = lengths.next().unwrap_or(1);
    if lengths.any(|other| other != length) {
        return refuse("the lists have different lengths");
    }
    let line = |index: usize| {
        let row = values.iter().map(|value| value.items().map_or(value, |items| &items[index]));
        arguments.budget.spend_steps(values.len())?;
        format(arguments.text(0), &row.cloned().collect::<Vec<_>>(), arguments.budget)
    };
    (0..length).map(line).collect::<Evaluated<Vec<_>>>().map(Value::strings)
}

fn format(mut pattern: &str, values: &[Value], budget: &Budget) -> Evaluated {
    let mut text = String::new();
    let (mut next, mut used) = (1, 0);
    budget.spend(pattern.len())?;
    while let Some((before, after)) = pattern.split_once('%') {
        text.push_str(before);
        if let Some(after) = after.strip_prefix('%') {
            text.push('%');
            pattern = after;
            continue;
        }
        let Some((verb, after)) = Verb::parse(after) else {
            return refuse("a `%` starts no verb; write `%%` for the sign itself");
        };
        let position = verb.position.unwrap_or(next);
        let Some(value) = values.get(position - 1) else {
            return refuse(format!("the format needs {position} values, but has {}", values.len()));
        };
        let size = verb.width.saturating_add(verb.precision.unwrap_or(0));
        budget.allow_string(size.saturating_add(text.len()))?;
        budget.spend(size + value.weight())?;
        text.push_str(&verb.apply(value)?);
        (pattern, next, used) = (after, position + 1, used.max(position));
    }
    if used < values.len() {
        return refuse(format!("the format uses {used} of {} values", values.len()));
    }
    Ok((text + pattern).into())
}

struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    position: Option<usize>,
    letter: char,
}

impl<'a> Verb<'a> {
    /// Reads what follows a `%`, and returns the rest too.
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let number = |text: &'a str| {
            let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &text[..text.len() - rest.len()];
            Some((if digits.is_empty() { 0 } else { digits.parse::<usize>().ok()? }, rest))
        };
        let rest = text.trim_start_matches(['0', '#', '-', '+', ' ']);
        let flags = &text[..text.len() - rest.len()];
        let (width, mut rest) = number(rest)?;
        let (mut precision, mut position) = (None, None);
        if let Some(after) = rest.strip_prefix('.') {
            (precision, rest) = number(after).map(|(number, rest)| (Some(number), rest))?;
        }
        if let Some(after) = rest.strip_prefix('[') {
            let (number, after) = number(after).filter(|(number, _)| *number > 0)?;
            (position, rest) = (Some(number), after.strip_prefix(']')?);
        }
        let letter = rest.chars().next().filter(char::is_ascii_alphabetic)?;
        Some((Self { flags, width, precision, position, letter }, &rest[1..]))
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn apply(&self, value: &Value) -> Evaluated<String> {
        Ok(match (self.letter, value) {
            ('v', Value::String(text)) if !self.has('#') => self.pad_text(text),
            ('v', Value::Number(number)) if !self.has('#') => {
                let plain =
                    Self { flags: "", width: 0, precision: None, position: None, letter: 'g' };
                self.pad_text(&plain.float(number))
            }
            ('v', _) => self.pad_text(&value.to_json()?),
            ('t', _) => value.to_bool()?.to_string(),
            ('s' | 'q', _) => {
                let kept = self.precision.filter(|kept| *kept > 0).unwrap_or(usize::MAX);
                let text: String = value.to_text()?.graphemes(true).take(kept).collect();
                self.pad_text(&if self.letter == 'q' { Value::from(text).to_json()? } else { text })
            }
            ('b' | 'd' | 'o' | 'x' | 'X', _) => self.integer(&value.to_number()?)?,
            ('e' | 'E' | 'f' | 'g' | 'G', _) => self.float(&value.to_number()?),
            (letter, _) => return refuse(format!("there is no verb `%{letter}`")),
        })
    }

    fn pad_text(&self, text: &str) -> String {
        let missing = if self.width == 0 {
            0
        } else {
            self.width.saturating_sub(text.graphemes(true).count())
        };
        let padding = if self.has('0') { "0" } else { " " }.repeat(missing);
        if self.has('-') { format!("{text}{padding}") } else { padding + text }
    }

    fn sign(&self, negative: bool) -> &'static str {
        let asked = ["+", " "].into_iter().find(|sign| self.flags.contains(sign));
        if negative { "-" } else { asked.unwrap_or_default() }
    }

    fn pad_number(&self, prefix: &str, digits: &str, with_zeros: bool) -> String {
        let missing = self.width.saturating_sub(prefix.len() + digits.len());
        match (with_zeros, self.has('-')) {
            (true, _) => format!("{prefix}{}{digits}", "0".repeat(missing)),
            (_, true) => format!("{prefix}{digits}{}", " ".repeat(missing)),
            _ => format!("{}{prefix}{digits}", " ".repeat(missing)),
        }
    }

    fn integer(&self, number: &Number) -> Evaluated<String> {
        if !number.is_whole() {
            return refuse(format!(
                "`%{}` needs a whole number, but is given {number}",
                self.letter
            ));
        }
        let (radix, marker) = match self.letter {
            'b' => (2, "0b"),
            'o' => (8, "0"),
            'd' => (10, ""),
            _ => (16, "0x"),
        };
        let digits = number.truncated().magnitude().to_str_radix(radix);
        if digits == "0" && self.precision == Some(0) {
            return Ok(String::new());
        }
        let prefix = [
            self.sign(number.is_negative() && digits != "0"),
            if self.has('#') { marker } else { "" },
        ];
        let digits = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
        let with_zeros = self.has('0') && !self.has('-') && self.precision.is_none();
        Ok(self.cased(self.pad_number(&prefix.concat(), &digits, with_zeros)))
    }

    fn float(&self, number: &Number) -> String {
        let sign = self.sign(number.is_negative());
        if number.is_infinite() {
            let sign = if sign.is_empty() { "+" } else { sign };
            return self.pad_number(sign, "Inf", false);
        }
        let places = self.precision.unwrap_or(6) as i64;
        let digits = match self.letter {
            'f' => {
                let exact = number.exact_digits();
                let kept = exact.point() + places;
                exact.rounded(kept).fixed(places)
            }
            'e' | 'E' => number.exact_digits().rounded(places + 1).scientific(places),
            _ => self.compact(number),
        };
        self.cased(self.pad_number(sign, &digits, self.has('0')))
    }

    /// `%g`: with an exponent only if the number is large or small.
    fn compact(&self, number: &Number) -> String {
        let (digits, widest) = match self.precision {
            None => (number.shortest_digits(), 6),
            Some(precision) => {
                let precision = precision.max(1) as i64;
                (number.exact_digits().rounded(precision), precision)
            }
        };
        let exponent = digits.point() - 1;
        if exponent < -4 || exponent >= widest { digits.scientific(0) } else { digits.fixed(0) }
    }

    fn cased(&self, text: String) -> String {
        if self.letter.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text }
    }
}
