//! Variables, and the attributes, indexes and splats that lead into a value.

use super::{Error, Evaluated, Evaluator};
use crate::hcl::limits::UNIT;
use crate::hcl::syntax::{Accessor, Node};
use crate::hcl::{Expr, Type, Value, operators};

impl Evaluator<'_> {
    /// The value of `name` after some of `accessors`, and how many of them that was.
    pub(super) fn variable(&self, name: &str, accessors: &[Accessor]) -> Evaluated<(Value, usize)> {
        self.budget.spend(self.locals.len())?;
        if let Some((_, value)) = self.locals.iter().rev().find(|(local, _)| &**local == name) {
            return Ok((value.clone(), 0));
        }
        let attributes = accessors.iter().map_while(|accessor| match accessor {
            Accessor::Attribute(name) => Some(&**name),
            _ => None,
        });
        self.scope.variable(name, &attributes.collect::<Vec<_>>())
    }

    pub(super) fn traversal(&mut self, root: &Expr, accessors: &[Accessor]) -> Evaluated {
        let (value, taken) = match &root.node {
            Node::Variable(name) => self.variable(name, accessors)?,
            _ => {
                let followed =
                    |error: Error| Error { ty: type_after(&error.ty, accessors), ..error };
                (self.value(root).map_err(followed)?, 0)
            }
        };
        self.follow(value, &accessors[taken..])
    }

    fn follow(&mut self, mut value: Value, mut accessors: &[Accessor]) -> Evaluated {
        while let Some((accessor, rest)) = accessors.split_first() {
            self.budget.spend(UNIT)?;
            accessors = rest;
            value = match accessor {
                Accessor::Attribute(name) => operators::attribute(&value, name)?,
                Accessor::Index(key) | Accessor::LegacyIndex(key) => {
                    let key = self.value(key).map_err(|error| Error { ty: Type::Any, ..error })?;
                    operators::index(&value, &key)?
                }
                Accessor::Splat => return self.splat(&value, rest),
                Accessor::AttributeSplat => {
                    let inside = |accessor: &&Accessor| {
                        matches!(accessor, Accessor::Attribute(_) | Accessor::LegacyIndex(_))
                    };
                    let (each, after) = rest.split_at(rest.iter().take_while(inside).count());
                    accessors = after;
                    let followed =
                        |error: Error| Error { ty: type_after(&error.ty, after), ..error };
                    self.splat(&value, each).map_err(followed)?
                }
            };
        }
        Ok(value)
    }

    fn splat(&mut self, value: &Value, accessors: &[Accessor]) -> Evaluated {
        let items = match value {
            Value::Null(Type::List(_) | Type::Set(_) | Type::Tuple(_)) => {
                return Err(value.mismatch("a list").into());
            }
            Value::Null(_) => &[],
            _ => value.items().unwrap_or(std::slice::from_ref(value)),
        };
        let element = value.ty().element().filter(|_| value.items().is_some()).cloned();
        let budget = self.budget;
        budget.spend_steps(items.len())?;
        let each = items.iter().map(|item| budget.descend(|| self.follow(item.clone(), accessors)));
        let after = |ty: &Type| type_after(ty, accessors);
        match (each.collect::<Evaluated<Vec<Value>>>(), element) {
            (Ok(results), None) => Ok(Value::tuple(results)),
            (Ok(results), Some(element)) => {
                Ok(Value::list(results.first().map_or_else(|| after(&element), Value::ty), results))
            }
            (Err(error), None) => {
                let ty = Type::Tuple(items.iter().map(|item| after(&item.ty())).collect());
                Err(Error { ty, ..error })
            }
            (Err(error), Some(element)) => {
                Err(Error { ty: Type::List(after(&element).into()), ..error })
            }
        }
    }
}

/// The type that `accessors` lead to within a value of type `ty`, as far as the type alone tells.
fn type_after(ty: &Type, accessors: &[Accessor]) -> Type {
    let inner = accessors.iter().try_fold(ty, |ty, accessor| match (ty, accessor) {
        (Type::Object(fields), Accessor::Attribute(name)) => fields.get(name),
        (Type::Map(element), Accessor::Attribute(_)) => Some(&**element),
        (_, Accessor::Index(key) | Accessor::LegacyIndex(key)) => match (ty, &key.node) {
            (Type::List(element) | Type::Map(element), _) => Some(&**element),
            (Type::Object(fields), Node::Literal(key)) => fields.get(&key.to_text().ok()?),
            (Type::Tuple(elements), Node::Literal(key)) => {
                elements.get(usize::try_from(key.to_integer().ok()?).ok()?)
            }
            _ => None,
        },
        _ => None,
    });
    inner.cloned().unwrap_or(Type::Any)
}
