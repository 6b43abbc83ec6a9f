//! `variable` blocks: their types, their defaults, and their values from outside.

use std::collections::BTreeMap;

use super::field::{Parsed, within};
use super::text::{csv_fields, csv_fields_by, parse_bool, switch};
use crate::environment::Environment;
use crate::error::Problem;
use crate::hcl::{Block, Entries, Number, Type, Value, convert, json_value};

/// The values that `--var` and the environment give.
pub struct Inputs<'a> {
    pub flags: BTreeMap<&'a str, &'a str>,
    /// Absent if `BUILDX_BAKE_DISABLE_VARS_ENV_LOOKUP` shuts it out.
    pub environment: Option<&'a Environment>,
}

impl<'a> Inputs<'a> {
    pub fn new(flags: &'a [String], environment: &'a Environment) -> Parsed<Self> {
        let assignment = |flag: &'a String| {
            let pair = flag.split_once('=').filter(|(name, _)| !name.is_empty());
            pair.ok_or_else(|| Problem::invalid(format!("`--var {flag}` is not `NAME=VALUE`")))
        };
        let shut_out =
            matches!(switch(environment, "BUILDX_BAKE_DISABLE_VARS_ENV_LOOKUP"), Ok(Some(true)));
        Ok(Self {
            flags: flags
                .iter()
                .filter(|flag| !flag.is_empty())
                .map(assignment)
                .collect::<Parsed<_>>()?,
            environment: (!shut_out).then_some(environment),
        })
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.flags.get(name).copied().or_else(|| self.environment?.get(name))
    }
}

/// The type that a variable declares, if it does.
pub fn declared_type(variable: &Block) -> Parsed<Option<Type>> {
    let written = variable.body.attribute("type").filter(|ty| !ty.expr.is_null());
    written.map(|ty| Type::parse(&ty.expr)).transpose()
}

/// The value of the variable `name`, given its `plain` value and that of `NAME_JSON`, if any.
pub fn overridden(
    name: &str,
    ty: Option<&Type>,
    default: Option<Value>,
    plain: Option<&str>,
    json: Option<&str>,
) -> Parsed {
    let value = match (ty, json, plain.or(json)) {
        (Some(ty), Some(json), _) => {
            return json_value(json)
                .and_then(|value| from_json(&value, ty))
                .map_err(within(&format!("{name}_JSON")));
        }
        (Some(ty), _, Some(text)) => {
            from_text(text, ty).map_err(|problem| problem.hint(format!("or set `{name}_JSON`")))
        }
        (Some(ty), _, None) => Ok(default.unwrap_or_else(|| Value::Null(ty.concrete()))),
        (None, _, None) => Ok(default.unwrap_or_else(|| "".into())),
        (None, _, Some(text)) => match default.map_or(Type::Any, |default| default.ty()) {
            Type::Any => Ok(text.into()),
            ty => primitive(text, &ty).map_err(|problem| match ty.is_primitive() {
                true => problem,
                false => problem.hint("give the variable a `type`, such as `list(string)`"),
            }),
        },
    };
    value.map_err(|problem| Problem {
        message: format!("cannot set `{name}` from outside: {problem}"),
        ..problem
    })
}

fn primitive(text: &str, ty: &Type) -> Parsed {
    match ty {
        Type::String => Ok(text.into()),
        Type::Bool => parse_bool(text).map(Value::Bool),
        Type::Number => match text.parse::<f64>() {
            Ok(float) if float.is_finite() => Number::from_float(float).map(Value::Number),
            _ => Err(Problem::invalid(format!("`{text}` is not a number"))),
        },
        _ => Err(Problem::invalid(format!("plain text cannot give a value of the type `{ty}`"))),
    }
}

/// A primitive, or a collection of them as CSV, in which a map's entries are `key:value`.
fn from_text(text: &str, ty: &Type) -> Parsed {
    match ty {
        Type::List(element) | Type::Set(element) => {
            let items = csv_fields(text)?
                .iter()
                .map(|field| primitive(field, element))
                .collect::<Parsed<_>>()?;
            convert(&Value::tuple(items), ty)
        }
        Type::Tuple(elements) => {
            let fields = csv_fields(text)?;
            if fields.len() != elements.len() {
                return Err(Problem::invalid(format!(
                    "expected {} fields, but found {}",
                    elements.len(),
                    fields.len()
                )));
            }
            let items = fields.iter().zip(elements.iter()).map(|(field, ty)| primitive(field, ty));
            items.collect::<Parsed<_>>().map(Value::tuple)
        }
        Type::Map(element) => {
            let entry = |field: &String| match &csv_fields_by(field, ':')?[..] {
                [key, value] => Ok((key.as_str().into(), primitive(value, element)?)),
                _ => Err(Problem::invalid(format!("`{field}` is not `key:value`"))),
            };
            let entries = csv_fields(text)?.iter().map(entry).collect::<Parsed<_>>()?;
            Ok(Value::map((**element).clone(), entries))
        }
        _ => primitive(text, ty),
    }
}

/// Unlike a conversion, this refuses unknown attributes and fills in missing ones.
fn from_json(value: &Value, ty: &Type) -> Parsed {
    let shaped = match (ty, value.items(), value.entries()) {
        _ if value.is_null() => value.clone(),
        (Type::Optional(inner), ..) => return from_json(value, inner),
        (Type::Any, _, entries) => {
            let wrapped = entries
                .filter(|entries| entries.contains_key("type"))
                .and_then(|entries| entries.get("value"));
            let problem = || Problem::invalid("the type `any` needs `{\"type\": …, \"value\": …}`");
            return wrapped.cloned().ok_or_else(problem);
        }
        (Type::List(element) | Type::Set(element), Some(items), _) => {
            Value::tuple(items.iter().map(|item| from_json(item, element)).collect::<Parsed<_>>()?)
        }
        (Type::Object(fields), _, Some(entries)) => {
            if let Some(unknown) = entries.keys().find(|key| !fields.contains_key(*key)) {
                let known = fields.keys().map(|name| &**name);
                return Err(Problem::invalid(format!("the type has no attribute `{unknown}`"))
                    .suggest(unknown, known));
            }
            let field = |name| entries.get(name).unwrap_or(&Value::NULL).clone();
            let fields =
                fields.iter().map(|(name, ty)| Ok((name.clone(), from_json(&field(name), ty)?)));
            Value::object(fields.collect::<Parsed<Entries>>()?)
        }
        _ => value.clone(),
    };
    convert(&shaped, ty)
}
