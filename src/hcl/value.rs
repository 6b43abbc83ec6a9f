//! Values, which are immutable and cheap to clone.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::limits::UNIT;
use super::{Number, Type};
use crate::error::Problem;

pub type Text = Rc<str>;
pub type Entries = BTreeMap<Text, Value>;

#[derive(Clone, Debug)]
pub enum Value {
    Null(Type),
    Bool(bool),
    Number(Number),
    String(Text),
    Tuple(Rc<Collection<Vec<Value>>>),
    List(Rc<Collection<Vec<Value>>>),
    /// Sorted, and without repeats.
    Set(Rc<Collection<Vec<Value>>>),
    Object(Rc<Collection<Entries>>),
    Map(Rc<Collection<Entries>>),
}

#[derive(Debug)]
pub struct Collection<T> {
    content: T,
    /// Given for lists, sets and maps, and worked out when first needed for tuples and objects.
    ty: OnceCell<Type>,
    weight: usize,
    depth: usize,
}

impl<T> Collection<T> {
    fn new(content: T, ty: Option<Type>, (weight, depth): (usize, usize)) -> Rc<Self> {
        Rc::new(Self { content, ty: ty.map(OnceCell::from).unwrap_or_default(), weight, depth })
    }
}

impl Collection<Vec<Value>> {
    fn of_items(items: Vec<Value>, ty: Option<Type>) -> Rc<Self> {
        let extent = extent(items.iter().map(|item| ("", item)));
        Self::new(items, ty, extent)
    }
}

impl Collection<Entries> {
    fn of_entries(entries: Entries, ty: Option<Type>) -> Rc<Self> {
        let extent = extent(entries.iter().map(|(key, value)| (&**key, value)));
        Self::new(entries, ty, extent)
    }
}

/// The weight and depth of a collection that holds `members` under their keys.
fn extent<'a>(members: impl Iterator<Item = (&'a str, &'a Value)>) -> (usize, usize) {
    members.fold((UNIT, 1), |(weight, depth), (key, value)| {
        let weight = weight.saturating_add(value.weight()).saturating_add(key.len());
        (weight, depth.max(1 + value.depth()))
    })
}

/// Strings are kept in Unicode's composed form, so that those which look alike are equal.
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        let composed = text.is_ascii() || is_nfc(text);
        Self::String(if composed { text.into() } else { text.nfc().collect::<String>().into() })
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}

impl From<i64> for Value {
    fn from(count: i64) -> Self {
        Self::Number(count.into())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        (count as i64).into()
    }
}

impl Value {
    pub const NULL: Self = Self::Null(Type::Any);

    /// Text from outside the language, byte for byte.
    pub fn verbatim(text: &str) -> Self {
        Self::String(text.into())
    }

    pub fn tuple(items: Vec<Self>) -> Self {
        Self::Tuple(Collection::of_items(items, None))
    }

    pub fn list(element: Type, items: Vec<Self>) -> Self {
        Self::List(Collection::of_items(items, Some(Type::List(element.into()))))
    }

    pub fn strings<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::list(Type::String, items.into_iter().map(Into::into).collect())
    }

    pub fn set(element: Type, mut items: Vec<Self>) -> Self {
        match element {
            Type::Number => items.sort_by(|left, right| match (left, right) {
                (Self::Number(left), Self::Number(right)) => left.compare(right),
                _ => left.is_null().cmp(&right.is_null()),
            }),
            Type::String => items.sort_by_key(|item| (item.is_null(), item.as_text().cloned())),
            _ => items.sort_by_cached_key(|item| (item.is_null(), item.identity())),
        }
        items.dedup_by(|later, earlier| later.equals(earlier));
        Self::Set(Collection::of_items(items, Some(Type::Set(element.into()))))
    }

    pub fn object(entries: Entries) -> Self {
        Self::Object(Collection::of_entries(entries, None))
    }

    pub fn map(element: Type, entries: Entries) -> Self {
        Self::Map(Collection::of_entries(entries, Some(Type::Map(element.into()))))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null(_))
    }

    pub fn as_text(&self) -> Option<&Text> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        self.as_text().map(|text| &**text)
    }

    /// The elements of a tuple, list or set.
    pub fn items(&self) -> Option<&[Self]> {
        match self {
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => Some(&items.content),
            _ => None,
        }
    }

    /// The elements of a tuple or list, which have positions.
    pub fn sequence(&self) -> Option<&[Self]> {
        self.items().filter(|_| !matches!(self, Self::Set(_)))
    }

    /// The content of an object or map.
    pub fn entries(&self) -> Option<&Entries> {
        match self {
            Self::Object(entries) | Self::Map(entries) => Some(&entries.content),
            _ => None,
        }
    }

    /// The elements of any collection, with the keys that `for` gives them.
    pub fn pairs(&self) -> Option<Vec<(Self, &Self)>> {
        let key = |index: usize, item: &Self| {
            if let Self::Set(_) = self { item.clone() } else { index.into() }
        };
        match self.items() {
            Some(items) => {
                Some(items.iter().enumerate().map(|(at, item)| (key(at, item), item)).collect())
            }
            None => Some(
                self.entries()?
                    .iter()
                    .map(|(key, item)| (Self::String(key.clone()), item))
                    .collect(),
            ),
        }
    }

    pub fn ty(&self) -> Type {
        match self {
            Self::Null(ty) => ty.clone(),
            Self::Bool(_) => Type::Bool,
            Self::Number(_) => Type::Number,
            Self::String(_) => Type::String,
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => items
                .ty
                .get_or_init(|| Type::Tuple(items.content.iter().map(Self::ty).collect()))
                .clone(),
            Self::Object(entries) | Self::Map(entries) => {
                let fields = entries.content.iter().map(|(key, value)| (key.clone(), value.ty()));
                entries.ty.get_or_init(|| Type::Object(Rc::new(fields.collect()))).clone()
            }
        }
    }

    /// What kind of value it is, for a message.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Null(_) => "null",
            Self::Bool(_) => "a bool",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Tuple(_) | Self::List(_) => "a list",
            Self::Set(_) => "a set",
            Self::Object(_) => "an object",
            Self::Map(_) => "a map",
        }
    }

    pub fn mismatch(&self, wanted: &str) -> Problem {
        Problem::invalid(format!("expected {wanted}, but found {}", self.describe()))
    }

    /// About the bytes that it would take if nothing in it were shared.
    pub fn weight(&self) -> usize {
        match self {
            Self::String(text) => UNIT + text.len(),
            Self::Number(number) if !number.is_small() => 256 * UNIT,
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => items.weight,
            Self::Object(entries) | Self::Map(entries) => entries.weight,
            _ => UNIT,
        }
    }

    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => items.depth,
            Self::Object(entries) | Self::Map(entries) => entries.depth,
            _ => 0,
        }
    }

    /// `==`: nulls are all equal, and other values only if their types are.
    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null(_), Self::Null(_)) => true,
            (Self::Bool(left), Self::Bool(right)) => left == right,
            (Self::Number(left), Self::Number(right)) => left.equals(right),
            (Self::String(left), Self::String(right)) => left == right,
            _ if self.depth() == 0 || self.depth() != other.depth() => false,
            _ => self.ty() == other.ty() && self.has_content_of(other),
        }
    }

    fn has_content_of(&self, other: &Self) -> bool {
        let same = |(left, right): (&Self, &Self)| left.has_content_of(right);
        if let (Some(left), Some(right)) = (self.items(), other.items()) {
            left.len() == right.len() && left.iter().zip(right).all(same)
        } else if let (Some(left), Some(right)) = (self.entries(), other.entries()) {
            left.keys().eq(right.keys()) && left.values().zip(right.values()).all(same)
        } else {
            self.equals(other)
        }
    }

    /// Text that equal values of one type share, and that orders the elements of a set.
    pub fn identity(&self) -> String {
        let mut text = String::new();
        self.write_identity(&mut text);
        text
    }

    fn write_identity(&self, text: &mut String) {
        let _ = match self {
            Self::Null(_) => write!(text, "~"),
            Self::Bool(truth) => write!(text, "{}", if *truth { 'T' } else { 'F' }),
            Self::Number(number) => write!(text, "{number}"),
            Self::String(string) => write!(text, "{string:?}"),
            _ => {
                for (key, item) in self.pairs().unwrap_or_default() {
                    if let Self::Map(_) = self {
                        key.write_identity(text);
                        text.push(':');
                    }
                    text.push('[');
                    item.write_identity(text);
                    text.push(';');
                }
                write!(text, "]")
            }
        };
    }

    /// Compact JSON, escaped as Go escapes it.
    pub fn to_json(&self) -> Result<String, Problem> {
        let mut json = String::new();
        self.write_json(&mut json).map(|()| json)
    }

    fn write_json(&self, json: &mut String) -> Result<(), Problem> {
        match self {
            Self::Null(_) => json.push_str("null"),
            Self::Bool(truth) => json.push_str(if *truth { "true" } else { "false" }),
            Self::Number(number) if number.is_infinite() => {
                return Err(Problem::invalid("JSON has no infinity"));
            }
            Self::Number(number) => json.push_str(&number.to_string()),
            Self::String(text) => {
                for c in serde_json::Value::from(&**text).to_string().chars() {
                    match c {
                        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                            json.push_str(&format!("\\u{:04x}", c as u32))
                        }
                        _ => json.push(c),
                    }
                }
            }
            _ => {
                let keyed = self.entries().is_some();
                json.push(if keyed { '{' } else { '[' });
                for (index, (key, item)) in self.pairs().unwrap_or_default().into_iter().enumerate()
                {
                    json.push_str(if index > 0 { "," } else { "" });
                    if keyed {
                        key.write_json(json)?;
                        json.push(':');
                    }
                    item.write_json(json)?;
                }
                json.push(if keyed { '}' } else { ']' });
            }
        }
        Ok(())
    }
}

impl serde::Serialize for Value {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null(_) => serializer.serialize_none(),
            Self::Bool(truth) => serializer.serialize_bool(*truth),
            Self::Number(number) => match number.to_i64() {
                Some(whole) => serializer.serialize_i64(whole),
                None => serializer.serialize_f64(number.to_float()),
            },
            Self::String(text) => serializer.serialize_str(text),
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => {
                items.content.serialize(serializer)
            }
            Self::Object(entries) | Self::Map(entries) => entries.content.serialize(serializer),
        }
    }
}
