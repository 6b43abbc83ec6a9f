//! Types: how they are written, which converts to which, and the one that several share.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::rc::Rc;

use super::parse::parse_expression;
use super::syntax::Node;
use super::{Expr, Text, Value};
use crate::error::Problem;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// In a constraint, whatever the value has. Of values, only a bare `null` has this type.
    Any,
    Bool,
    Number,
    String,
    List(Rc<Type>),
    Set(Rc<Type>),
    Map(Rc<Type>),
    Tuple(Rc<[Type]>),
    Object(Rc<BTreeMap<Text, Type>>),
    /// In a constraint, an attribute of an object that may be left out.
    Optional(Rc<Type>),
}

impl Type {
    /// Reads a constraint such as `list(string)`.
    pub fn parse(expr: &Expr) -> Result<Self, Problem> {
        let invalid = || {
            Problem::invalid("this is not a type").at(expr.place.clone()).hint(
                "write `string`, `number`, `bool` or `any`, or build on them with `list(…)`, \
                 `set(…)`, `map(…)`, `tuple([…])` or `object({…})`",
            )
        };
        let (constructor, argument) = match &expr.node {
            Node::Json(text, _) => return Self::parse(&parse_expression(text, &expr.place)?),
            Node::Variable(name) => (&**name, None),
            Node::Call(call) if call.arguments.len() == 1 => (&*call.name, call.arguments.first()),
            _ => return Err(invalid()),
        };
        Ok(match (constructor, argument) {
            ("any", None) => Self::Any,
            ("bool", None) => Self::Bool,
            ("number", None) => Self::Number,
            ("string", None) => Self::String,
            ("list", Some(element)) => Self::List(Self::parse(element)?.into()),
            ("set", Some(element)) => Self::Set(Self::parse(element)?.into()),
            ("map", Some(element)) => Self::Map(Self::parse(element)?.into()),
            ("tuple", Some(Expr { node: Node::Tuple(elements), .. })) => {
                Self::Tuple(elements.iter().map(Self::parse).collect::<Result<_, _>>()?)
            }
            ("object", Some(Expr { node: Node::Object(fields), .. })) => Self::Object(Rc::new(
                fields.iter().map(Self::parse_field).collect::<Result<_, _>>()?,
            )),
            _ => return Err(invalid()),
        })
    }

    fn parse_field((key, ty): &(Expr, Expr)) -> Result<(Text, Self), Problem> {
        let Node::Literal(Value::String(name)) = &key.node else {
            return Err(Problem::invalid("expected the name of an attribute").at(key.place.clone()));
        };
        let ty = match &ty.node {
            Node::Call(call) if &*call.name == "optional" => match &call.arguments[..] {
                [inner] => Self::Optional(Self::parse(inner)?.into()),
                _ => {
                    return Err(Problem::invalid("`optional` takes a type and no default")
                        .at(ty.place.clone()));
                }
            },
            _ => Self::parse(ty)?,
        };
        Ok((name.clone(), ty))
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Self::Bool | Self::Number | Self::String)
    }

    /// The type of every element of a list, set or map.
    pub fn element(&self) -> Option<&Self> {
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => Some(element),
            _ => None,
        }
    }

    /// The types of the elements of any collection.
    fn members(&self) -> Vec<&Self> {
        match self {
            Self::Tuple(elements) => elements.iter().collect(),
            Self::Object(fields) => fields.values().collect(),
            _ => self.element().into_iter().collect(),
        }
    }

    /// The type of the values that fit this constraint.
    pub fn concrete(&self) -> Self {
        match self {
            Self::Optional(inner) => inner.concrete(),
            Self::List(element) => Self::List(element.concrete().into()),
            Self::Set(element) => Self::Set(element.concrete().into()),
            Self::Map(element) => Self::Map(element.concrete().into()),
            Self::Tuple(elements) => Self::Tuple(elements.iter().map(Self::concrete).collect()),
            Self::Object(fields) => Self::Object(Rc::new(
                fields.iter().map(|(name, ty)| (name.clone(), ty.concrete())).collect(),
            )),
            _ => self.clone(),
        }
    }

    /// Whether some values of this type convert to `wanted`.
    pub(super) fn converts_to(&self, wanted: &Self) -> bool {
        use Type::{Any, Bool, List, Map, Number, Object, Optional, Set, String, Tuple};
        match (self, wanted) {
            (_, Optional(inner)) => self.converts_to(inner),
            (Any, _) | (_, Any) | (Bool | Number, String) | (String, Bool | Number) => true,
            (Tuple(_), List(element) | Set(element)) | (Object(_), Map(element))
                if **element == Any =>
            {
                self.members().is_empty() || Self::unify(self.members()).is_some()
            }
            (List(_) | Set(_) | Tuple(_), List(element) | Set(element))
            | (Map(_) | Object(_), Map(element)) => {
                self.members().iter().all(|member| member.converts_to(element))
            }
            (Tuple(from), Tuple(to)) => {
                from.len() == to.len()
                    && from.iter().zip(to.iter()).all(|(from, to)| from.converts_to(to))
            }
            (Object(from), Object(to)) => to.iter().all(|(name, to)| {
                from.get(name).map_or(matches!(to, Optional(_)), |from| from.converts_to(to))
            }),
            (Map(from), Object(to)) => {
                to.values().all(|to| matches!(to, Optional(_)) || from.converts_to(to))
            }
            _ => self == wanted,
        }
    }

    /// The most general type to which all of `types` convert.
    pub(super) fn unify<'a>(types: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut types: Vec<&Self> = types.into_iter().collect();
        types.dedup();
        if types.len() > 2 {
            let mut seen = HashSet::new();
            types.retain(|ty| seen.insert(*ty));
        }
        if types.len() < 2 {
            return types.pop().cloned();
        }
        let known: Vec<&Self> = types.iter().copied().filter(|ty| **ty != Self::Any).collect();
        let all = |test: fn(&Self) -> bool| known.iter().all(|ty| test(ty));
        let any = |test: fn(&Self) -> bool| known.iter().any(|ty| test(ty));
        let one_kind =
            known.iter().all(|ty| std::mem::discriminant(*ty) == std::mem::discriminant(known[0]));
        if one_kind && known.len() < types.len() && !any(Self::is_primitive) {
            return Some(Self::Any);
        } else if any(|ty| matches!(ty, Self::Tuple(_))) && any(|ty| matches!(ty, Self::Object(_)))
        {
            return None;
        }
        let shared = if known.len() < types.len() {
            None
        } else if all(|ty| matches!(ty, Self::Tuple(_) | Self::List(_))) {
            Self::unify_in_step(&known).or_else(|| Self::unify_members(&known, Self::List))
        } else if all(|ty| matches!(ty, Self::Object(_) | Self::Map(_))) {
            Self::unify_in_step(&known).or_else(|| Self::unify_members(&known, Self::Map))
        } else if all(|ty| matches!(ty, Self::Set(_))) {
            Self::unify_members(&known, Self::Set)
        } else {
            None
        };
        if shared.is_some() || one_kind && !any(Self::is_primitive) {
            return shared;
        }
        types.sort_by_key(|ty| ty.preference());
        let fits = |wanted: &&&Self| types.iter().all(|ty| ty.converts_to(wanted));
        // A handful of candidates keeps this linear; `any` is always among them.
        types.iter().take(8).chain(types.last()).find(fits).map(|ty| (*ty).clone())
    }

    /// Unifies tuples of one length, or objects with the same attributes, position by position.
    fn unify_in_step(types: &[&Self]) -> Option<Self> {
        let alike = |other: &&Self| match (types[0], other) {
            (Self::Tuple(first), Self::Tuple(other)) => first.len() == other.len(),
            (Self::Object(first), Self::Object(other)) => first.keys().eq(other.keys()),
            _ => false,
        };
        if !types.iter().all(alike) {
            return None;
        }
        let rows: Vec<Vec<&Self>> = types.iter().map(|ty| ty.members()).collect();
        let columns =
            (0..rows.first()?.len()).map(|column| Self::unify(rows.iter().map(|row| row[column])));
        let columns: Vec<Self> = columns.collect::<Option<_>>()?;
        Some(match types[0] {
            Self::Object(fields) => {
                Self::Object(Rc::new(fields.keys().cloned().zip(columns).collect()))
            }
            _ => Self::Tuple(columns.into()),
        })
    }

    /// Tuples and objects become one `collection` before they meet the lists and maps.
    fn unify_members(types: &[&Self], collection: fn(Rc<Self>) -> Self) -> Option<Self> {
        let (uniform, mixed): (Vec<&Self>, Vec<&Self>) =
            types.iter().partition(|ty| ty.element().is_some());
        if !uniform.is_empty() && !mixed.is_empty() {
            let joined = Self::unify_members(&mixed, collection)?;
            return Self::unify(uniform.into_iter().chain([&joined]));
        }
        let shared = collection(Self::unify(types.iter().flat_map(|ty| ty.members()))?.into());
        types.iter().all(|ty| ty.converts_to(&shared)).then_some(shared)
    }

    /// Orders the candidates for a shared type, the most general first.
    fn preference(&self) -> (u8, u8) {
        let rank = |ty: &Self| match ty {
            Self::String | Self::List(_) | Self::Map(_) => 0,
            Self::Set(_) => 2,
            Self::Any => 3,
            _ => 1,
        };
        (rank(self), self.element().map_or(0, rank))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, element) = match self {
            Self::Any => ("any type", None),
            Self::Bool => ("bool", None),
            Self::Number => ("number", None),
            Self::String => ("string", None),
            Self::List(element) => ("list", Some(element)),
            Self::Set(element) => ("set", Some(element)),
            Self::Map(element) => ("map", Some(element)),
            Self::Tuple(_) => ("tuple", None),
            Self::Object(_) => ("object", None),
            Self::Optional(inner) => return inner.fmt(f),
        };
        match element.map(|element| &**element) {
            Some(Self::Any) => write!(f, "{name} of any single type"),
            Some(element) => write!(f, "{name} of {element}"),
            None => f.write_str(name),
        }
    }
}
