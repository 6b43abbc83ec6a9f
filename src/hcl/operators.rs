//! What operators, attributes and indexes do to values.

use hcl_edit::expr::BinaryOperator;

use super::{Type, Value};
use crate::error::Problem;

pub fn apply(operator: BinaryOperator, left: &Value, right: &Value) -> Result<Value, Problem> {
    use BinaryOperator::{
        And, Div, Eq, Greater, GreaterEq, Less, LessEq, Minus, Mod, Mul, NotEq, Or, Plus,
    };
    let numbers = || Ok::<_, Problem>((left.to_number()?, right.to_number()?));
    let arithmetic = |operation: fn(&_, &_) -> Result<_, Problem>| {
        numbers().and_then(|(left, right)| operation(&left, &right)).map(Value::Number)
    };
    let comparison = |side: std::cmp::Ordering, or_equal: bool| {
        let (left, right) = numbers()?;
        Ok(Value::Bool(left.compare(&right) == side || or_equal && left.equals(&right)))
    };
    match operator {
        Eq => Ok(left.equals(right).into()),
        NotEq => Ok((!left.equals(right)).into()),
        And => Ok((left.to_bool()? & right.to_bool()?).into()),
        Or => Ok((left.to_bool()? | right.to_bool()?).into()),
        Less | LessEq => comparison(std::cmp::Ordering::Less, operator == LessEq),
        Greater | GreaterEq => comparison(std::cmp::Ordering::Greater, operator == GreaterEq),
        Plus => arithmetic(super::Number::add),
        Minus => arithmetic(super::Number::subtract),
        Mul => arithmetic(super::Number::multiply),
        Div => arithmetic(super::Number::divide),
        Mod => arithmetic(super::Number::remainder),
    }
}

pub fn result_type(operator: BinaryOperator) -> Type {
    use BinaryOperator::{Div, Minus, Mod, Mul, Plus};
    if matches!(operator, Plus | Minus | Mul | Div | Mod) { Type::Number } else { Type::Bool }
}

/// `value.name`
pub fn attribute(value: &Value, name: &str) -> Result<Value, Problem> {
    let Some(entries) = value.entries() else {
        let problem = Problem::invalid(format!("{} has no attribute `{name}`", value.describe()));
        let hint = format!("for that of every element, write `[*].{name}`");
        return Err(if value.items().is_some() { problem.hint(hint) } else { problem });
    };
    entries.get(name).cloned().ok_or_else(|| {
        // `try` may ask for many keys that are absent, so the search for a near one is bounded.
        let known = entries.keys().take(64).map(|key| &**key);
        Problem::invalid(format!("there is no key `{name}`")).suggest(name, known)
    })
}

/// `value[key]`
pub fn index(value: &Value, key: &Value) -> Result<Value, Problem> {
    if value.entries().is_some() {
        return attribute(value, &key.to_text()?);
    }
    let items = value.sequence().ok_or_else(|| value.mismatch("a list or a map to index"))?;
    let position = key.to_integer()?;
    let item = usize::try_from(position).ok().and_then(|position| items.get(position));
    item.cloned().ok_or_else(|| {
        Problem::invalid(format!("there is no element {position} in a list of {}", items.len()))
    })
}
