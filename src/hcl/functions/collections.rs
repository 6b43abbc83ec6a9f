//! Functions on lists and maps. A tuple stays a tuple, and a list a list.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::Parameter::{Any, List, Nullable, Num, Text, Texts};
use super::{Arguments, Evaluated, Function, element_type, function, refuse, texts};
use crate::hcl::{Entries, Number, Type, Value, convert, operators};

pub(super) const FUNCTIONS: &[Function] = &[
    function("length", &[Any], length).constant(),
    function("lookup", &[Any, Text, Any], lookup).constant(),
    function("element", &[Any, Num], element).constant(),
    function("hasindex", &[Any, Any], |a| Ok(index(a)?.is_some().into())).constant(),
    function("index", &[Any, Any], |a| {
        index(a)?.map_or_else(|| refuse("there is no such index"), Ok)
    })
    .constant(),
    function("contains", &[Any, Any], |a| {
        Ok(a.items(0)?.iter().any(|item| item.equals(&a[1])).into())
    }),
    function("indexof", &[Any, Any], indexof),
    function("concat", &[Any], concat).then(Any),
    function("merge", &[], merge).then(Nullable),
    function("coalesce", &[Nullable], coalesce).then(Nullable),
    function("coalescelist", &[Nullable], coalescelist).then(Nullable),
    function("compact", &[Texts], compact),
    function("distinct", &[List], distinct),
    function("chunklist", &[List, Num], chunklist),
    function("flatten", &[Any], |a| Ok(Value::tuple(flattened(a.items(0)?)))),
    function("reverselist", &[Any], |a| {
        Ok(like(&a[0], a.items(0)?.iter().rev().cloned().collect()))
    }),
    function("slice", &[Any, Num, Num], slice),
    function("keys", &[Any], keys),
    function("values", &[Any], |a| Ok(like(&a[0], entries(&a[0])?.values().cloned().collect()))),
    function("zipmap", &[Texts, Any], zipmap),
    function("range", &[Num], range).then(Num),
];

/// A list of `items` if all elements of `original` have one type, and else a tuple.
fn like(original: &Value, items: Vec<Value>) -> Value {
    match original {
        Value::Tuple(_) | Value::Object(_) => Value::tuple(items),
        _ => Value::list(element_type(original), items),
    }
}

fn entries(value: &Value) -> Evaluated<&Entries> {
    value.entries().ok_or_else(|| value.mismatch("a map"))
}

fn length(arguments: &Arguments) -> Evaluated {
    match &arguments[0] {
        map @ Value::Map(_) => Ok(entries(map)?.len().into()),
        object @ Value::Object(_) => {
            Err(object.mismatch("a list or a map").hint("use `length(keys(…))`"))
        }
        text @ Value::String(_) => Err(text.mismatch("a list or a map").hint("use `strlen`")),
        _ => Ok(arguments.items(0)?.len().into()),
    }
}

fn lookup(arguments: &Arguments) -> Evaluated {
    let found = entries(&arguments[0])?.get(arguments.text(1)).cloned();
    let default = match &arguments[0] {
        map @ Value::Map(_) => convert(&arguments[2], &element_type(map))?,
        _ => arguments[2].clone(),
    };
    Ok(found.unwrap_or(default))
}

fn element(arguments: &Arguments) -> Evaluated {
    let items = arguments.sequence(0)?;
    match arguments[1].to_integer()?.checked_rem_euclid(items.len() as i64) {
        Some(index) => Ok(items[index as usize].clone()),
        None => refuse("the list is empty"),
    }
}

/// Unlike `[…]`, this converts no key.
fn index(arguments: &Arguments) -> Evaluated<Option<Value>> {
    match (&arguments[0], &arguments[1]) {
        (Value::Map(_), Value::String(_))
        | (Value::List(_) | Value::Tuple(_), Value::Number(_)) => {
            Ok(operators::index(&arguments[0], &arguments[1]).ok())
        }
        (Value::Map(_) | Value::List(_) | Value::Tuple(_), _) => Ok(None),
        (other, _) => Err(other.mismatch("a list or a map")),
    }
}

fn indexof(arguments: &Arguments) -> Evaluated {
    let position = arguments.sequence(0)?.iter().position(|item| item.equals(&arguments[1]));
    position.map_or_else(|| refuse("the value is not in the list"), |position| Ok(position.into()))
}

fn concat(arguments: &Arguments) -> Evaluated {
    let all_lists = arguments.iter().all(|argument| matches!(argument, Value::List(_)));
    let types: Vec<Type> = arguments.iter().filter(|_| all_lists).map(Value::ty).collect();
    let shared = Type::unify(&types).filter(|_| all_lists);
    let mut items = Vec::new();
    for argument in arguments.iter() {
        let list = convert(argument, shared.as_ref().unwrap_or(&Type::Any))?;
        items.extend_from_slice(list.sequence().ok_or_else(|| list.mismatch("a list"))?);
    }
    Ok(match shared.as_ref().and_then(Type::element) {
        Some(element) => Value::list(element.clone(), items),
        None => Value::tuple(items),
    })
}

fn merge(arguments: &Arguments) -> Evaluated {
    let mut merged = Entries::new();
    for argument in arguments.iter() {
        if !matches!(argument, Value::Null(Type::Any | Type::Map(_) | Type::Object(_))) {
            merged.extend(entries(argument)?.clone());
        }
    }
    Ok(match arguments.first().map(Value::ty) {
        Some(Type::Map(element))
            if arguments.iter().all(|other| other.ty() == arguments[0].ty()) =>
        {
            Value::map((*element).clone(), merged)
        }
        _ => Value::object(merged),
    })
}

fn coalesce(arguments: &Arguments) -> Evaluated {
    let types: Vec<Type> = arguments.iter().map(Value::ty).collect();
    match (Type::unify(&types), arguments.iter().find(|argument| !argument.is_null())) {
        (Some(shared), Some(first)) => convert(first, &shared),
        (None, _) => refuse("the arguments must all have one type"),
        (_, None) => refuse("all arguments are null"),
    }
}

fn coalescelist(arguments: &Arguments) -> Evaluated {
    if let Some(other) =
        arguments.iter().find(|list| !matches!(list.ty(), Type::List(_) | Type::Tuple(_)))
    {
        return Err(other.mismatch("a list"));
    }
    let filled = arguments.iter().find(|list| list.items().is_some_and(|items| !items.is_empty()));
    filled.cloned().map_or_else(|| refuse("all the lists are empty"), Ok)
}

fn compact(arguments: &Arguments) -> Evaluated {
    let filled = |item: &&Value| item.as_str().is_some_and(|text| !text.is_empty());
    Ok(Value::strings(arguments.items(0)?.iter().filter(filled).cloned()))
}

fn distinct(arguments: &Arguments) -> Evaluated {
    let mut seen = HashSet::new();
    let items = arguments.items(0)?.iter().filter(|item| seen.insert(item.identity()));
    Ok(like(&arguments[0], items.cloned().collect()))
}

fn chunklist(arguments: &Arguments) -> Evaluated {
    let size = Some(arguments.count(1)?).filter(|size| *size > 0).unwrap_or(usize::MAX);
    let chunks = arguments.items(0)?.chunks(size).map(|chunk| like(&arguments[0], chunk.to_vec()));
    Ok(Value::list(arguments[0].ty(), chunks.collect()))
}

fn flattened(items: &[Value]) -> Vec<Value> {
    items
        .iter()
        .flat_map(|item| item.items().map_or_else(|| vec![item.clone()], flattened))
        .collect()
}

fn slice(arguments: &Arguments) -> Evaluated {
    let (items, start, end) = (arguments.sequence(0)?, arguments.count(1)?, arguments.count(2)?);
    match items.get(start..end) {
        Some(part) => Ok(like(&arguments[0], part.to_vec())),
        None => refuse(format!("a list of {} has no part from {start} to {end}", items.len())),
    }
}

fn keys(arguments: &Arguments) -> Evaluated {
    let keys = entries(&arguments[0])?.keys().cloned().map(Value::String);
    Ok(if let Value::Map(_) = arguments[0] {
        Value::strings(keys)
    } else {
        Value::tuple(keys.collect())
    })
}

fn zipmap(arguments: &Arguments) -> Evaluated {
    let (keys, values) = (texts(&arguments[0])?, arguments.sequence(1)?);
    if keys.len() != values.len() {
        return refuse(format!("there are {} keys and {} values", keys.len(), values.len()));
    }
    let entries = keys.into_iter().map(Into::into).zip(values.iter().cloned()).collect();
    Ok(match &arguments[1] {
        list @ Value::List(_) => Value::map(element_type(list), entries),
        _ => Value::object(entries),
    })
}

fn range(arguments: &Arguments) -> Evaluated {
    const LONGEST: usize = 1024;
    let numbers = arguments.iter().map(Value::to_number).collect::<Evaluated<Vec<_>>>()?;
    let zero = Number::from(0);
    let (mut next, end, step) = match &numbers[..] {
        [end] => (zero.clone(), end, None),
        [start, end] => (start.clone(), end, None),
        [start, end, step] => (start.clone(), end, Some(step.clone())),
        _ => return refuse("there are more than three arguments"),
    };
    let step =
        step.unwrap_or_else(|| Number::from(if end.compare(&next).is_lt() { -1 } else { 1 }));
    let direction = if step.compare(&zero).is_lt() { Ordering::Less } else { Ordering::Greater };
    if end.compare(&next) == direction.reverse() {
        return refuse("the step leads away from the end");
    }
    let mut items = Vec::new();
    while end.compare(&next) == direction && !end.equals(&next) {
        if items.len() == LONGEST {
            return refuse(format!("there would be more than {LONGEST} numbers"));
        }
        items.push(Value::Number(next.clone()));
        next = next.add(&step)?;
    }
    Ok(Value::list(Type::Number, items))
}
