//! JSON seen through a [`GoType`], so that it is indexed and printed as Go's own value would be.

use std::borrow::Cow;
use std::fmt;

use serde::ser::{Serialize, Serializer};
use serde_json::Value as Json;

use super::go_type::{Field, GoType, Written};
use crate::error::Problem;

/// A part of the data, or a plain value that the template made. `null` is its type's zero value.
#[derive(Clone)]
pub struct Value<'a> {
    pub json: Cow<'a, Json>,
    go_type: &'static GoType,
}

impl<'a> Value<'a> {
    pub fn new(json: &'a Json, go_type: &'static GoType) -> Self {
        Self { json: Cow::Borrowed(json), go_type }
    }

    pub fn plain(json: impl Into<Json>) -> Self {
        Self { json: Cow::Owned(json.into()), go_type: &GoType::Any }
    }

    /// What its parts can be borrowed from. A value that the template made has no parts.
    fn data(&self) -> &'a Json {
        match self.json {
            Cow::Borrowed(json) => json,
            Cow::Owned(_) => &Json::Null,
        }
    }

    fn member(&self, field: &Field) -> Self {
        Self::new(&self.data()[field.key], field.go_type)
    }

    fn element_type(&self) -> &'static GoType {
        match self.go_type {
            GoType::List(element) | GoType::Map(element) => element,
            _ => &GoType::Any,
        }
    }

    /// What `.name` gives.
    pub fn field(&self, name: &str) -> Result<Self, Problem> {
        let unknown = || Problem::invalid(format!("there is no field `{name}`"));
        match self.go_type {
            GoType::Struct(fields) => match fields.iter().find(|field| field.name == name) {
                Some(field) => Ok(self.member(field)),
                None => Err(unknown().suggest(name, fields.iter().map(|field| field.name))),
            },
            GoType::Map(_) | GoType::Any if self.json.is_object() || self.json.is_null() => {
                let found = self.data().get(name).map(|json| Self::new(json, self.element_type()));
                Ok(found.unwrap_or(Self::plain(Json::Null)))
            }
            _ => Err(unknown()),
        }
    }

    /// What `index` gives.
    pub fn index(&self, key: &Self) -> Result<Self, Problem> {
        let is_map = matches!(self.go_type, GoType::Map(_)) || self.json.is_object();
        let found = match &*key.json {
            Json::String(key) if is_map => Some(&self.data()[key]),
            key => key.as_u64().and_then(|position| self.data().get(position as usize)),
        };
        let found = found.map(|json| Self::new(json, self.element_type()));
        found.ok_or_else(|| Problem::invalid(format!("there is nothing at the index `{key}`")))
    }

    /// The keys and values of a map, or the positions and items of a list.
    pub fn entries(&self) -> Vec<(Self, Self)> {
        let entry = |key: Json, json| (Self::plain(key), Self::new(json, self.element_type()));
        let listed = self.data().as_array().into_iter().flatten().enumerate();
        let keyed = self.data().as_object().into_iter().flatten();
        let listed = listed.map(|(position, json)| entry(position.into(), json));
        listed.chain(keyed.map(|(key, json)| entry(key.as_str().into(), json))).collect()
    }

    pub fn is_set(&self) -> bool {
        match &*self.json {
            Json::Null => false,
            Json::Bool(flag) => *flag,
            Json::Number(number) => number.as_f64() != Some(0.0),
            Json::String(text) => !text.is_empty(),
            Json::Array(items) => !items.is_empty(),
            Json::Object(map) => !map.is_empty() || matches!(self.go_type, GoType::Struct(_)),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spaced = |show: fn(&Self, &Self) -> String| {
            self.entries().iter().map(|(key, value)| show(key, value)).collect::<Vec<_>>().join(" ")
        };
        match (self.go_type, &*self.json) {
            (GoType::Struct(fields), _) => {
                let fields = fields.iter().map(|field| self.member(field).to_string());
                write!(f, "{{{}}}", fields.collect::<Vec<_>>().join(" "))
            }
            (GoType::List(_), _) | (_, Json::Array(_)) => {
                write!(f, "[{}]", spaced(|_, item| item.to_string()))
            }
            (GoType::Map(_), _) | (_, Json::Object(_)) => {
                write!(f, "map[{}]", spaced(|key, value| format!("{key}:{value}")))
            }
            (GoType::Time, Json::String(time)) => {
                f.write_str(&time.replace('T', " ").replace('Z', " +0000 UTC"))
            }
            (_, Json::String(text)) => f.write_str(text),
            (GoType::Text, Json::Null) => Ok(()),
            (GoType::Flag, Json::Null) => f.write_str("false"),
            (GoType::Time, Json::Null) => f.write_str("<nil>"),
            (_, Json::Null) => f.write_str("<no value>"),
            (_, scalar) => write!(f, "{scalar}"),
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.go_type, &*self.json) {
            (GoType::Struct(fields), Json::Object(_)) => {
                let is_written = |field: &&Field| match field.written {
                    Written::Always => true,
                    Written::IfSet => self.member(field).is_set(),
                    Written::Never => false,
                };
                let written = fields.iter().filter(is_written);
                serializer.collect_map(written.map(|field| (field.key, self.member(field))))
            }
            (GoType::List(_), Json::Array(_)) => {
                serializer.collect_seq(self.entries().into_iter().map(|(_, item)| item))
            }
            (GoType::Map(_), Json::Object(_)) => serializer.collect_map(self.entries()),
            (GoType::Text, Json::Null) => serializer.serialize_str(""),
            (_, json) => json.serialize(serializer),
        }
    }
}
