//! The standard functions: their table, and the checking of their arguments.

mod collections;
mod crypto;
mod encoding;
mod format;
mod network;
mod numbers;
mod patterns;
mod sets;
mod strings;
mod time;
mod versions;

use std::ops::Deref;

use super::{Budget, Number, Type, Value, convert};
use crate::error::{Place, Problem};

type Evaluated<T = Value> = Result<T, Problem>;

/// Those that the evaluator carries out itself, since they take expressions and not values.
const SPECIAL_FORMS: [&str; 3] = ["can", "convert", "try"];

const TABLES: [&[Function]; 11] = [
    strings::FUNCTIONS,
    collections::FUNCTIONS,
    format::FUNCTIONS,
    numbers::FUNCTIONS,
    patterns::FUNCTIONS,
    encoding::FUNCTIONS,
    sets::FUNCTIONS,
    time::FUNCTIONS,
    versions::FUNCTIONS,
    crypto::FUNCTIONS,
    network::FUNCTIONS,
];

pub fn function_names<'a>() -> impl Iterator<Item = &'a str> {
    TABLES.into_iter().flatten().map(|function| function.name).chain(SPECIAL_FORMS)
}

pub fn is_function(name: &str) -> bool {
    function_names().any(|known| known == name)
}

pub(super) fn find(name: &str) -> Option<&'static Function> {
    TABLES.into_iter().flatten().find(|function| function.name == name)
}

/// What an argument is converted to. Only `Nullable` takes null.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parameter {
    Any,
    Nullable,
    Bool,
    Num,
    Text,
    Texts,
    List,
    Set,
}

impl Parameter {
    fn accept(self, argument: &Value) -> Evaluated {
        let ty = match self {
            Self::Nullable => Type::Any,
            _ if argument.is_null() => return Err(argument.mismatch("a value")),
            Self::Any => Type::Any,
            Self::Bool => Type::Bool,
            Self::Num => Type::Number,
            Self::Text => Type::String,
            Self::Texts => Type::List(Type::String.into()),
            Self::List => Type::List(Type::Any.into()),
            Self::Set => Type::Set(Type::Any.into()),
        };
        convert(argument, &ty)
    }
}

pub(super) struct Function {
    name: &'static str,
    parameters: &'static [Parameter],
    rest: Option<Parameter>,
    body: fn(&Arguments) -> Evaluated,
    /// Whether its work does not grow with its arguments.
    constant: bool,
}

const fn function(
    name: &'static str,
    parameters: &'static [Parameter],
    body: fn(&Arguments) -> Evaluated,
) -> Function {
    Function { name, parameters, rest: None, body, constant: false }
}

impl Function {
    /// Takes any number of further arguments.
    const fn then(self, rest: Parameter) -> Self {
        Self { rest: Some(rest), ..self }
    }

    const fn constant(self) -> Self {
        Self { constant: true, ..self }
    }

    /// `place` finds an argument from its index.
    pub(super) fn call(
        &self,
        mut values: Vec<Value>,
        budget: &Budget,
        place: impl Fn(usize) -> Option<Place>,
    ) -> Evaluated {
        check_count(self.name, self.parameters.len(), self.rest.is_some(), values.len())?;
        let named = |problem: Problem| Problem {
            message: format!("{}(): {problem}", self.name),
            ..problem
        };
        let weight = values.iter().map(Value::weight).sum();
        if !self.constant {
            budget.spend(weight)?;
        }
        let parameters = self.parameters.iter().chain(self.rest.iter().cycle());
        for (index, (value, parameter)) in values.iter_mut().zip(parameters).enumerate() {
            *value = parameter.accept(value).map_err(|problem| named(problem).at(place(index)))?;
        }
        let result = (self.body)(&Arguments { values, budget }).map_err(named)?;
        if !self.constant {
            budget.spend(result.weight())?;
        }
        Ok(result)
    }
}

pub(super) fn check_count(name: &str, fixed: usize, variadic: bool, given: usize) -> Evaluated<()> {
    if given == fixed || variadic && given > fixed {
        return Ok(());
    }
    let (least, plural) =
        (if variadic { "at least " } else { "" }, if fixed == 1 { "" } else { "s" });
    refuse(format!("`{name}` takes {least}{fixed} argument{plural}, but is given {given}"))
}

/// The arguments of a call, each of the type of its parameter.
struct Arguments<'a> {
    values: Vec<Value>,
    budget: &'a Budget,
}

impl Deref for Arguments<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.values
    }
}

impl Arguments<'_> {
    fn text(&self, index: usize) -> &str {
        self[index].as_str().unwrap_or_default()
    }

    fn number(&self, index: usize) -> Evaluated<Number> {
        self[index].to_number()
    }

    /// A whole number that is not negative.
    fn count(&self, index: usize) -> Evaluated<usize> {
        let count = self[index].to_integer()?;
        usize::try_from(count).or_else(|_| refuse(format!("{count} is negative")))
    }

    fn items(&self, index: usize) -> Evaluated<&[Value]> {
        self[index].items().ok_or_else(|| self[index].mismatch("a list"))
    }

    fn sequence(&self, index: usize) -> Evaluated<&[Value]> {
        self[index].sequence().ok_or_else(|| self[index].mismatch("a list"))
    }
}

fn refuse<T>(message: impl Into<String>) -> Evaluated<T> {
    Err(Problem::invalid(message))
}

/// The type of the elements of a list, set or map.
fn element_type(collection: &Value) -> Type {
    collection.ty().element().cloned().unwrap_or(Type::Any)
}

/// Every element of a list of strings, none of which may be null.
fn texts(list: &Value) -> Evaluated<Vec<&str>> {
    let items = list.items().unwrap_or_default();
    items
        .iter()
        .map(|item| item.as_str().ok_or_else(|| item.mismatch("a string in the list")))
        .collect()
}
