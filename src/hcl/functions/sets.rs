//! Functions on sets.

use std::collections::HashSet;

use super::Parameter::{Any, Set};
use super::{Arguments, Evaluated, Function, element_type, function, refuse};
use crate::hcl::convert::unify_values;
use crate::hcl::{Type, Value, convert};

pub(super) const FUNCTIONS: &[Function] = &[
    function("sethaselement", &[Set, Any], |a| {
        Ok(a.items(0)?.iter().any(|item| item.equals(&a[1])).into())
    }),
    function("setunion", &[Set], |a| combine(a, |left, right| left || right)).then(Set),
    function("setintersection", &[Set], |a| combine(a, |left, right| left && right)).then(Set),
    function("setsubtract", &[Set, Set], |a| combine(a, |left, right| left && !right)),
    function("setsymmetricdifference", &[Set], |a| combine(a, |left, right| left != right))
        .then(Set),
    function("setproduct", &[Any, Any], product).then(Any),
];

/// Folds the sets. `keeps` decides on an element from whether each of two sets has it.
fn combine(arguments: &Arguments, keeps: fn(bool, bool) -> bool) -> Evaluated {
    let types: Vec<Type> = arguments.iter().map(element_type).collect();
    let typed: Vec<&Type> = types.iter().filter(|ty| **ty != Type::Any).collect();
    let shared = if typed.is_empty() { Some(Type::Any) } else { Type::unify(typed) };
    let Some(element) = shared else { return refuse("the sets must all hold one type") };
    let members = |set: &Value| {
        let set = convert(set, &Type::Set(element.clone().into()))?;
        Evaluated::Ok(set.items().unwrap_or_default().to_vec())
    };
    let mut result = members(&arguments[0])?;
    for set in &arguments[1..] {
        arguments.budget.spend(result.iter().map(Value::weight).sum())?;
        let other = members(set)?;
        let [left, right] =
            [&result, &other].map(|set| set.iter().map(Value::identity).collect::<HashSet<_>>());
        result.extend(other);
        result.retain(|item| {
            keeps(left.contains(&item.identity()), right.contains(&item.identity()))
        });
    }
    Ok(Value::set(element, result))
}

fn product(arguments: &Arguments) -> Evaluated {
    let mut types = Vec::new();
    let mut rows = vec![Vec::new()];
    for (index, argument) in arguments.iter().enumerate() {
        let (element, items) = match (argument, arguments.items(index)?) {
            (Value::Tuple(_), items @ [_, ..]) => unify_values(items)?,
            (_, items) => (element_type(argument), items.to_vec()),
        };
        let weight = rows.len().saturating_mul(argument.weight()).saturating_mul(index + 1);
        arguments.budget.allow_collection(weight / 2)?;
        arguments.budget.spend(weight)?;
        types.push(element);
        let extended = |row: &Vec<Value>, item: &Value| [row, std::slice::from_ref(item)].concat();
        rows =
            rows.iter().flat_map(|row| items.iter().map(move |item| extended(row, item))).collect();
    }
    let (element, rows) = (Type::Tuple(types.into()), rows.into_iter().map(Value::tuple).collect());
    let any_set = arguments.iter().any(|argument| matches!(argument, Value::Set(_)));
    Ok(if any_set { Value::set(element, rows) } else { Value::list(element, rows) })
}
