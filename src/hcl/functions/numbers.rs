//! Functions on numbers and truth values, among them the operators by name.

use std::cmp::Ordering;

use hcl_edit::expr::BinaryOperator;
use num_bigint::BigInt;

use super::Parameter::{Any, Bool, Nullable, Num};
use super::{Arguments, Evaluated, Function, function, refuse};
use crate::hcl::{Number, Value, operators};

pub(super) const FUNCTIONS: &[Function] = &[
    function("equal", &[Nullable, Nullable], |a| operate(BinaryOperator::Eq, a)),
    function("notequal", &[Nullable, Nullable], |a| operate(BinaryOperator::NotEq, a)),
    function("and", &[Bool, Bool], |a| operate(BinaryOperator::And, a)),
    function("or", &[Bool, Bool], |a| operate(BinaryOperator::Or, a)),
    function("not", &[Bool], |a| Ok((!a[0].to_bool()?).into())),
    function("add", &[Num, Num], |a| operate(BinaryOperator::Plus, a)),
    function("subtract", &[Num, Num], |a| operate(BinaryOperator::Minus, a)),
    function("multiply", &[Num, Num], |a| operate(BinaryOperator::Mul, a)),
    function("divide", &[Num, Num], |a| operate(BinaryOperator::Div, a)),
    function("modulo", &[Num, Num], |a| operate(BinaryOperator::Mod, a)),
    function("lessthan", &[Num, Num], |a| operate(BinaryOperator::Less, a)),
    function("lessthanorequalto", &[Num, Num], |a| operate(BinaryOperator::LessEq, a)),
    function("greaterthan", &[Num, Num], |a| operate(BinaryOperator::Greater, a)),
    function("greaterthanorequalto", &[Num, Num], |a| operate(BinaryOperator::GreaterEq, a)),
    function("negate", &[Num], |a| Ok(a.number(0)?.negated().into())),
    function("absolute", &[Num], absolute),
    function("ceil", &[Num], |a| a.number(0)?.whole(Ordering::Greater).map(Value::from)),
    function("floor", &[Num], |a| a.number(0)?.whole(Ordering::Less).map(Value::from)),
    function("int", &[Num], int),
    function("signum", &[Num], |a| Ok(a[0].to_integer()?.signum().into())),
    function("max", &[Num], |a| extreme(a, Ordering::Greater)).then(Num),
    function("min", &[Num], |a| extreme(a, Ordering::Less)).then(Num),
    function("log", &[Num, Num], |a| with_floats(a, |number, base| number.ln() / base.ln())),
    function("pow", &[Num, Num], |a| with_floats(a, f64::powf)),
    function("parseint", &[Any, Num], parseint),
];

fn operate(operator: BinaryOperator, arguments: &Arguments) -> Evaluated {
    operators::apply(operator, &arguments[0], &arguments[1])
}

fn absolute(arguments: &Arguments) -> Evaluated {
    let number = arguments.number(0)?;
    Ok(if number.is_negative() { number.negated() } else { number }.into())
}

fn int(arguments: &Arguments) -> Evaluated {
    match arguments.number(0)? {
        number if number.is_infinite() => refuse("infinity has no whole part"),
        number if number.is_whole() => Ok(number.into()),
        number => Number::from_integer(number.truncated()).map(Value::from),
    }
}

fn extreme(arguments: &Arguments, side: Ordering) -> Evaluated {
    let mut best = arguments.number(0)?;
    for argument in arguments.iter() {
        let number = argument.to_number()?;
        if number.compare(&best) == side {
            best = number;
        }
    }
    Ok(best.into())
}

fn with_floats(arguments: &Arguments, operation: fn(f64, f64) -> f64) -> Evaluated {
    let result = operation(arguments.number(0)?.to_float(), arguments.number(1)?.to_float());
    Number::from_float(result).map(Value::from)
}

fn parseint(arguments: &Arguments) -> Evaluated {
    const LONGEST: usize = 4096;
    let text = arguments[0].as_str().ok_or_else(|| arguments[0].mismatch("a string"))?;
    let base @ 2..=62 = arguments.count(1)? as u64 else {
        return refuse("the base must be from 2 to 62");
    };
    // Above base 36, capitals come after the small letters.
    let digit = |c: char| {
        let value =
            u64::from(c.to_digit(36)?) + if base > 36 && c.is_ascii_uppercase() { 26 } else { 0 };
        (value < base).then_some(value)
    };
    let digits = Some(text.strip_prefix(['+', '-']).unwrap_or(text))
        .filter(|digits| (1..=LONGEST).contains(&digits.len()));
    let magnitude = digits.and_then(|digits| {
        digits.chars().try_fold(BigInt::default(), |sum, c| Some(sum * base + digit(c)?))
    });
    match magnitude {
        Some(magnitude) => {
            Number::from_integer(if text.starts_with('-') { -magnitude } else { magnitude })
                .map(Value::from)
        }
        None => refuse(format!("{text:?} is not a whole number in base {base}")),
    }
}
