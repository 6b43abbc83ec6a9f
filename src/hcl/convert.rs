//! The automatic conversions between types.

use super::{Entries, Number, Text, Type, Value};
use crate::error::Problem;

pub fn convert(value: &Value, wanted: &Type) -> Result<Value, Problem> {
    let mismatch = || value.mismatch(&with_article(wanted));
    match (value, wanted) {
        (_, Type::Optional(inner)) => convert(value, inner),
        (_, Type::Any) => Ok(value.clone()),
        (Value::Null(ty), _) if ty.converts_to(wanted) => Ok(Value::Null(wanted.concrete())),
        (Value::Null(_), _) => Err(mismatch()),
        (_, Type::Bool) => value.to_bool().map(Value::Bool),
        (_, Type::Number) => value.to_number().map(Value::Number),
        (_, Type::String) => value.to_text().map(Value::String),
        _ if value.ty() == *wanted => Ok(value.clone()),
        // An empty list has no element to show that its type does not fit.
        (Value::List(_) | Value::Set(_) | Value::Map(_), _) if !value.ty().converts_to(wanted) => {
            Err(mismatch())
        }
        (_, Type::List(element) | Type::Set(element)) => {
            let items = value.items().ok_or_else(mismatch)?;
            let (element, items) = convert_all(value, items.iter(), element)?;
            Ok(if let Type::Set(_) = wanted {
                Value::set(element, items)
            } else {
                Value::list(element, items)
            })
        }
        (_, Type::Map(element)) => {
            let entries = value.entries().ok_or_else(mismatch)?;
            let (element, items) = convert_all(value, entries.values(), element)?;
            Ok(Value::map(element, entries.keys().cloned().zip(items).collect()))
        }
        (Value::Tuple(_), Type::Tuple(elements)) => {
            let items = value.items().filter(|items| items.len() == elements.len());
            let items = items
                .ok_or_else(|| Problem::invalid(format!("expected {} elements", elements.len())))?;
            let converted = items.iter().zip(elements.iter()).map(|(item, ty)| convert(item, ty));
            converted.collect::<Result<_, _>>().map(Value::tuple)
        }
        (_, Type::Object(fields)) => {
            let entries = value.entries().ok_or_else(mismatch)?;
            let converted =
                fields.iter().map(|(name, ty)| Ok((name.clone(), field(entries, name, ty)?)));
            converted.collect::<Result<_, _>>().map(Value::object)
        }
        _ => Err(mismatch()),
    }
}

fn field(entries: &Entries, name: &str, ty: &Type) -> Result<Value, Problem> {
    match (entries.get(name), ty) {
        (Some(value), _) => convert(value, ty)
            .map_err(|problem| Problem::invalid(format!("in `{name}`: {problem}"))),
        (None, Type::Optional(_)) => Ok(Value::Null(ty.concrete())),
        (None, _) => Err(Problem::invalid(format!("the attribute `{name}` is missing"))),
    }
}

/// Converts the elements of `collection` to one type that fits `element`.
fn convert_all<'a>(
    collection: &Value,
    items: impl Iterator<Item = &'a Value>,
    element: &Type,
) -> Result<(Type, Vec<Value>), Problem> {
    let items: Vec<Value> = items.map(|item| convert(item, element)).collect::<Result<_, _>>()?;
    if element.is_primitive() {
        return Ok((element.clone(), items));
    } else if items.is_empty() {
        return match collection.ty().element() {
            Some(had) if *element == Type::Any => Ok((had.clone(), items)),
            _ => Ok((element.concrete(), items)),
        };
    }
    unify_values(&items)
}

/// Converts `values` to the type that they share.
pub(super) fn unify_values(values: &[Value]) -> Result<(Type, Vec<Value>), Problem> {
    let mixed = || Problem::invalid("the elements must all have one type");
    let types: Vec<Type> = values.iter().map(Value::ty).collect();
    let shared = Type::unify(&types).ok_or_else(mixed)?;
    let values: Vec<Value> =
        values.iter().map(|value| convert(value, &shared)).collect::<Result<_, _>>()?;
    // Where the shared type has `any` in it, the values may still differ.
    let mut known = values.iter().map(Value::ty).filter(|ty| *ty != Type::Any);
    let actual = known.next().unwrap_or(shared);
    if known.all(|ty| ty == actual) { Ok((actual, values)) } else { Err(mixed()) }
}

fn with_article(ty: &Type) -> String {
    if let Type::Object(_) = ty { "an object".into() } else { format!("a {ty}") }
}

impl Value {
    pub fn to_text(&self) -> Result<Text, Problem> {
        match self {
            Self::String(text) => Ok(text.clone()),
            Self::Number(number) => Ok(number.to_string().into()),
            Self::Bool(truth) => Ok(truth.to_string().into()),
            _ => Err(self.mismatch("a string")),
        }
    }

    pub fn to_number(&self) -> Result<Number, Problem> {
        match self {
            Self::Number(number) => Ok(number.clone()),
            Self::String(text) => Number::parse(text),
            _ => Err(self.mismatch("a number")),
        }
    }

    pub fn to_integer(&self) -> Result<i64, Problem> {
        let number = self.to_number()?;
        number
            .to_i64()
            .ok_or_else(|| Problem::invalid(format!("expected a whole number, but found {number}")))
    }

    pub fn to_bool(&self) -> Result<bool, Problem> {
        match (self, self.as_str()) {
            (Self::Bool(truth), _) => Ok(*truth),
            (_, Some("true" | "1")) => Ok(true),
            (_, Some("false" | "0")) => Ok(false),
            (_, Some(text)) => {
                Err(Problem::invalid(format!("expected `true` or `false`, but found {text:?}")))
            }
            _ => Err(self.mismatch("`true` or `false`")),
        }
    }
}
