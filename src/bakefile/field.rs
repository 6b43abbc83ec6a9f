//! How the value of an attribute becomes a Rust value.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::schema::{Form, Repeats};
use crate::digest::Digest;
use crate::error::Problem;
use crate::files::clean_path;
use crate::hcl::{Entries, Text, Type, Value};
use crate::units;

pub type Parsed<T = Value> = Result<T, Problem>;

/// Reading takes two steps. Every block is brought to its canonical form, in which it is merged
/// and printed. Only the selected steps are then read, which checks what their values mean.
pub trait Field: Sized {
    const FORM: Form = Form::Single;
    /// For a list of these.
    const REPEATS: Repeats = Repeats::Keep;

    fn read(value: &Value) -> Parsed<Self>;

    fn canonical(value: &Value) -> Parsed {
        value.to_text().map(Value::String)
    }

    /// What an attribute that is not set stands for, unless it is required.
    fn unset() -> Option<Self> {
        None
    }

    fn blank() -> Value {
        Value::Null(Type::String)
    }

    /// As [`Self::canonical`], for an entry of a list, which may stand for none or several.
    fn canonical_entries(value: &Value) -> Parsed<Vec<Value>> {
        Ok(vec![Self::canonical(value)?])
    }

    /// As [`Self::read`], for an entry of a list.
    fn read_entries(value: &Value) -> Parsed<Vec<Self>> {
        Ok(vec![Self::read(value)?])
    }
}

impl Field for String {
    fn read(value: &Value) -> Parsed<Self> {
        let text = value.to_text()?;
        if text.contains('\0') {
            return Err(Problem::invalid("the text holds a null character"));
        }
        Ok(text.to_string())
    }
}

impl Field for PathBuf {
    fn read(value: &Value) -> Parsed<Self> {
        let path = String::read(value)?;
        match path.strip_prefix("cwd://") {
            Some(local) => Ok(clean_path(local).into()),
            None if path.is_empty() => {
                Err(Problem::invalid("the path is empty")
                    .hint("write `.` for the working directory"))
            }
            None => Ok(path.into()),
        }
    }
}

impl Field for bool {
    fn read(value: &Value) -> Parsed<Self> {
        value.to_bool()
    }

    fn canonical(value: &Value) -> Parsed {
        value.to_bool().map(Value::Bool)
    }

    fn unset() -> Option<Self> {
        Some(false)
    }

    fn blank() -> Value {
        Value::Null(Type::Bool)
    }
}

/// A count.
impl Field for u32 {
    fn read(value: &Value) -> Parsed<Self> {
        let count = value.to_integer()?;
        count.try_into().map_err(|_| Problem::invalid(format!("{count} is negative or too large")))
    }

    fn canonical(value: &Value) -> Parsed {
        value.to_integer().map(Value::from)
    }

    fn unset() -> Option<Self> {
        Some(0)
    }
}

/// An amount above zero.
impl Field for f64 {
    fn read(value: &Value) -> Parsed<Self> {
        let amount = value.to_number()?.to_float();
        let usable = amount > 0.0 && amount.is_finite();
        usable.then_some(amount).ok_or_else(|| Problem::invalid("expected a number above zero"))
    }

    fn canonical(value: &Value) -> Parsed {
        value.to_number().map(Value::from)
    }
}

/// A size in bytes.
impl Field for u64 {
    fn read(value: &Value) -> Parsed<Self> {
        units::parse_size(&value.to_text()?)
    }
}

impl Field for Duration {
    fn read(value: &Value) -> Parsed<Self> {
        units::parse_duration(&value.to_text()?)
    }
}

impl Field for Digest {
    fn read(value: &Value) -> Parsed<Self> {
        value.to_text()?.parse().map_err(|error| Problem::invalid(format!("{error}")))
    }
}

impl<T: Field> Field for Option<T> {
    const FORM: Form = T::FORM;
    const REPEATS: Repeats = T::REPEATS;

    fn read(value: &Value) -> Parsed<Self> {
        if value.is_null() { Ok(None) } else { T::read(value).map(Some) }
    }

    fn canonical(value: &Value) -> Parsed {
        T::canonical(value)
    }

    fn unset() -> Option<Self> {
        Some(None)
    }

    fn blank() -> Value {
        T::blank()
    }
}

impl<T: Field> Field for Vec<T> {
    const FORM: Form = Form::List;
    const REPEATS: Repeats = T::REPEATS;

    fn read(value: &Value) -> Parsed<Self> {
        each_entry(value, T::read_entries)
    }

    fn canonical(value: &Value) -> Parsed {
        let entries = each_entry(value, T::canonical_entries)?;
        let all_text = entries.iter().all(|entry| entry.as_text().is_some());
        Ok(if all_text { Value::strings(entries) } else { Value::tuple(entries) })
    }

    fn unset() -> Option<Self> {
        Some(Self::new())
    }

    fn blank() -> Value {
        match T::REPEATS {
            Repeats::Keep => Value::Null(Type::List(Type::String.into())),
            _ => Value::tuple(Vec::new()),
        }
    }
}

fn each_entry<T>(list: &Value, each: fn(&Value) -> Parsed<Vec<T>>) -> Parsed<Vec<T>> {
    let entries = list.items().ok_or_else(|| {
        let problem = list.mismatch("a list");
        if list.as_text().is_some() { problem.hint("put it in brackets: `[…]`") } else { problem }
    })?;
    let mut all = Vec::with_capacity(entries.len());
    for entry in entries {
        all.extend(each(entry)?);
    }
    Ok(all)
}

/// A null value stands for no entry.
impl<T: Field> Field for BTreeMap<String, T> {
    const FORM: Form = Form::Map;

    fn read(value: &Value) -> Parsed<Self> {
        let present = entries(value)?.iter().filter(|(_, value)| !value.is_null());
        present
            .map(|(key, value)| Ok((key.to_string(), T::read(value).map_err(within(key))?)))
            .collect()
    }

    fn canonical(value: &Value) -> Parsed {
        let entries = map_entries(value, |key, value| {
            Ok((key.into(), if value.is_null() { T::blank() } else { T::canonical(value)? }))
        })?;
        Ok(if T::FORM == Form::Single {
            Value::map(Type::String, entries)
        } else {
            Value::object(entries)
        })
    }

    fn unset() -> Option<Self> {
        Some(Self::new())
    }

    fn blank() -> Value {
        Value::Null(Type::Map(Type::String.into()))
    }
}

pub fn entries(value: &Value) -> Parsed<&Entries> {
    value.entries().ok_or_else(|| value.mismatch("a map such as `{ key = \"value\" }`"))
}

pub fn map_entries(
    map: &Value,
    each: impl Fn(&str, &Value) -> Parsed<(Text, Value)>,
) -> Parsed<Entries> {
    entries(map)?.iter().map(|(key, value)| each(key, value).map_err(within(key))).collect()
}

/// Says in which attribute or key a problem is.
pub fn within(name: &str) -> impl Fn(Problem) -> Problem {
    move |problem| Problem { message: format!("in `{name}`: {problem}"), ..problem }
}

/// An object whose keys are known, read one by one.
pub struct Record<'a> {
    entries: &'a Entries,
    known: Vec<&'static str>,
}

impl<'a> Record<'a> {
    /// Runs `read`, and refuses any key that it did not ask for.
    pub fn read<T>(value: &'a Value, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let entries = value.entries().ok_or_else(|| value.mismatch("an object"))?;
        let mut record = Self { entries, known: Vec::new() };
        let result = read(&mut record)?;
        match entries.keys().find(|key| !record.known.contains(&&***key)) {
            Some(key) => Err(Problem::invalid(format!("there is no key `{key}`"))
                .hint(format!("the keys are `{}`", record.known.join("`, `")))
                .suggest(key, record.known)),
            None => Ok(result),
        }
    }

    pub fn get<T: Field>(&mut self, key: &'static str) -> Parsed<T> {
        self.get_with(key, |value| Ok(value.clone()))
    }

    /// Reads a key after `canonical` has checked it.
    pub fn get_with<T: Field>(
        &mut self,
        key: &'static str,
        canonical: fn(&Value) -> Parsed,
    ) -> Parsed<T> {
        self.known.push(key);
        match self.entries.get(key).filter(|value| !value.is_null()) {
            Some(value) => canonical(value).and_then(|value| T::read(&value)).map_err(within(key)),
            None => {
                T::unset().ok_or_else(|| Problem::invalid(format!("the key `{key}` is missing")))
            }
        }
    }
}

/// The canonical form of a `T` that is printed the way it was written.
pub fn as_written<T: Field>(value: &Value) -> Parsed {
    T::read(value).map(|_| value.clone())
}

/// Picks the choice that `value` names.
pub fn choice<T: Copy>(value: &Value, choices: &[(&str, T)]) -> Parsed<T> {
    let text = value.to_text()?;
    let chosen = choices.iter().find(|(name, _)| **name == *text);
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        Problem::invalid(format!("`{text}` is not one of `{}`", names.join("`, `")))
    })
}

/// A list of strings, for which one string may stand.
pub fn one_or_many(value: &Value) -> Parsed {
    match value.items() {
        Some(_) => Vec::<String>::canonical(value),
        None => Ok(Value::strings([String::canonical(value)?])),
    }
}

/// A clean path that stays inside the folder in which it is placed.
pub fn inner_path(value: &Value) -> Parsed {
    let written = String::read(value)?;
    let path = clean_path(&written);
    if path.starts_with('/') || path == ".." || path.starts_with("../") {
        return Err(Problem::invalid(format!("`{written}` leads outside its folder"))
            .hint("write a relative path without `..`"));
    }
    Ok(Value::verbatim(&path))
}

/// A map from inner folders to what `placed` accepts.
pub fn folders(value: &Value, placed: fn(&Value) -> Parsed) -> Parsed {
    let folders = map_entries(value, |folder, names| {
        let names = if names.is_null() { Value::NULL } else { placed(names)? };
        Ok((inner_path(&Value::verbatim(folder))?.to_text()?, names))
    })?;
    if folders.len() < entries(value)?.len() {
        return Err(Problem::invalid("two keys name the same folder"));
    }
    Ok(Value::object(folders))
}

/// Escapes what would be an interpolation if the printed definition were read again.
pub fn escaped(value: &Value) -> Value {
    if !has_brace(value) {
        value.clone()
    } else if let Some(entries) = value.entries() {
        Value::object(entries.iter().map(|(key, value)| (key.clone(), escaped(value))).collect())
    } else if let Some(items) = value.items() {
        Value::tuple(items.iter().map(escaped).collect())
    } else {
        let text = value.as_str().unwrap_or_default();
        Value::verbatim(&text.replace("${", "$${").replace("%{", "%%{"))
    }
}

fn has_brace(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains('{'))
        || value.entries().is_some_and(|entries| entries.values().any(has_brace))
        || value.items().is_some_and(|items| items.iter().any(has_brace))
}
