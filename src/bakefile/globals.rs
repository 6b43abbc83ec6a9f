//! The names that expressions see: variables, global attributes, functions and other blocks.
//!
//! Each is evaluated when it is first needed, once, so the order of a file does not matter.

use std::cell::{OnceCell, RefCell};

use indexmap::IndexMap;

use super::blocks::{Blocks, Keyword};
use super::field::Parsed;
use super::functions;
use super::load::Context;
use super::variables::{declared_type, overridden};
use crate::error::{Place, Problem};
use crate::hcl::{
    self, Attribute, Block, Body, Budget, Error, Evaluator, Expr, Locals, Scope, Type,
    UserFunction, Value,
};

/// A value that is worked out on first use, and knows when it is asked for by its own working.
#[derive(Default)]
pub struct Lazy(RefCell<Option<Option<Value>>>);

impl Lazy {
    pub fn get(&self, name: impl FnOnce() -> String, work: impl FnOnce() -> Parsed) -> Parsed {
        match self.0.replace(Some(None)) {
            Some(Some(value)) => Ok(value),
            Some(None) => Err(Problem::invalid(format!("`{}` depends on itself", name()))),
            None => work(),
        }
        .inspect(|value| drop(self.0.replace(Some(Some(value.clone())))))
    }
}

#[derive(Default)]
struct Global<'a> {
    variable: Option<&'a Block>,
    /// An attribute outside any block, which also replaces the default of a variable of its name.
    attribute: Option<&'a Attribute>,
    value: Lazy,
}

/// A variable, as `--list` shows it.
pub struct Variable {
    pub name: String,
    pub description: String,
    pub ty: Option<Type>,
    pub value: Value,
}

pub struct Globals<'a> {
    context: &'a Context<'a>,
    globals: IndexMap<&'a str, Global<'a>>,
    functions: IndexMap<&'a str, UserFunction<'a>>,
    /// Set once every block has its name.
    pub blocks: OnceCell<Blocks<'a>>,
}

impl<'a> Globals<'a> {
    pub fn new(bodies: &'a [Body], context: &'a Context<'a>) -> Parsed<Self> {
        let mut globals = IndexMap::<&str, Global>::new();
        let mut functions = IndexMap::new();
        for block in bodies.iter().flat_map(|body| &body.blocks) {
            match &*block.keyword {
                "variable" => globals.entry(label(block)?).or_default().variable = Some(block),
                "function" => drop(functions.insert(label(block)?, block)),
                _ => {}
            }
        }
        for attribute in bodies.iter().flat_map(|body| &body.attributes) {
            globals.entry(&attribute.name).or_default().attribute = Some(attribute);
        }
        globals.retain(|name, _| {
            !matches!(*name, "target" | "group") && context.built_in(name).is_none()
        });
        let functions = functions::declare(functions, context)?;
        let this = Self { context, globals, functions, blocks: OnceCell::new() };
        functions::check(&this.functions, |name| this.defines(name), context)?;
        Ok(this)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.globals.contains_key(name) || self.context.built_in(name).is_some()
    }

    pub fn evaluate(&self, expr: &Expr, locals: &Locals) -> Parsed {
        Ok(Evaluator::new(self, locals.clone()).value(expr)?)
    }

    /// Evaluates and validates every variable.
    pub fn variables(&self) -> Parsed<Vec<Variable>> {
        let mut variables = Vec::new();
        for (name, global) in &self.globals {
            let Some(block) = global.variable else { continue };
            let value = self.value(name, global)?;
            self.check_variable(name, block)?;
            let description =
                match block.body.attribute("description").map(|description| &description.expr) {
                    Some(expr) => expr
                        .json_text()
                        .cloned()
                        .map_or_else(|| self.cast(expr, Value::to_text), Ok)?,
                    None => "".into(),
                };
            let ty = declared_type(block)?.filter(|_| global.attribute.is_none());
            variables.push(Variable {
                name: name.to_string(),
                description: description.to_string(),
                ty,
                value,
            });
        }
        Ok(variables)
    }

    /// Evaluates the global attributes that nothing has needed, since they may hold errors too.
    pub fn finish(&self) -> Parsed<()> {
        self.globals.iter().try_for_each(|(name, global)| self.value(name, global).map(drop))
    }

    fn cast<T>(&self, expr: &Expr, cast: fn(&Value) -> Parsed<T>) -> Parsed<T> {
        cast(&self.evaluate(expr, &Locals::new())?)
            .map_err(|problem| problem.at(expr.place.clone()))
    }

    fn check_variable(&self, name: &str, block: &Block) -> Parsed<()> {
        for problem in unknown_in(block, &["default", "type", "description"], &["validation"]) {
            self.context.warn(problem);
        }
        for rule in block.body.blocks.iter().filter(|rule| &*rule.keyword == "validation") {
            if let Some(problem) = unknown_in(rule, &["condition", "error_message"], &[]).next() {
                return Err(problem);
            }
            let condition = &required(rule, "condition")?.expr;
            if !self.cast(condition, Value::to_bool)? {
                let message = self.cast(&required(rule, "error_message")?.expr, Value::to_text)?;
                let problem =
                    Problem::invalid(format!("`{name}` is not valid: {}", message.trim_end()));
                return Err(problem.at(condition.place.clone()));
            }
        }
        Ok(())
    }

    fn value(&self, name: &str, global: &Global) -> Parsed {
        global.value.get(
            || name.to_owned(),
            || {
                let (default, ty) = match (global.attribute, global.variable) {
                    (None, Some(variable)) => {
                        (variable.body.attribute("default"), declared_type(variable)?)
                    }
                    (attribute, _) => (attribute, None),
                };
                let default = default.map(|default| {
                    let value = self.evaluate(&default.expr, &Locals::new())?;
                    let typed = hcl::convert(&value, ty.as_ref().unwrap_or(&Type::Any));
                    typed.map_err(|problem| problem.at(default.expr.place.clone()))
                });
                let default = default.transpose()?;
                let Some(variable) = global.variable else {
                    return Ok(default.unwrap_or(Value::NULL));
                };
                let json_name = format!("{name}_JSON");
                let is_variable =
                    self.globals.get(&*json_name).is_some_and(|other| other.variable.is_some());
                let json = self.context.inputs.get(&json_name).filter(|_| !is_variable);
                overridden(name, ty.as_ref(), default, self.context.inputs.get(name), json)
                    .map_err(|problem| problem.at(variable.place.clone()))
            },
        )
    }

    fn undefined(&self, name: &str) -> Problem {
        let problem = Problem::invalid(format!("there is no variable `{name}`"));
        let problem = match self.context.inputs.get(name) {
            Some(_) => problem.hint(format!(
                "to take it from the environment, declare `variable \"{name}\" {{}}`"
            )),
            None => problem,
        };
        // `try` may hide any number of these, so the search is bounded and paid for.
        let known = self.globals.keys().take(500).copied();
        self.budget()
            .spend_steps(known.len())
            .map_or_else(|limit| limit, |()| problem.suggest(name, known))
    }
}

impl Scope for Globals<'_> {
    fn variable(&self, name: &str, attributes: &[&str]) -> Result<(Value, usize), Error> {
        if let Some(global) = self.globals.get(name) {
            return Ok((self.value(name, global).map_err(Error::fatal)?, 0));
        }
        match (self.context.built_in(name), Keyword::named(name), self.blocks.get()) {
            (Some(value), ..) => Ok((value.into(), 0)),
            (_, Some(keyword), Some(blocks)) => blocks.reference(keyword, attributes, self),
            (_, Some(_), None) => {
                let message = format!("a variable, a matrix or a name cannot refer to a {name}");
                Err(Problem::invalid(message).hint("keep what they share in a variable").into())
            }
            _ => Err(self.undefined(name).into()),
        }
    }

    fn function(&self, name: &str) -> Option<&UserFunction<'_>> {
        self.functions.get(name)
    }

    fn call(&self, name: &str, arguments: &[Value]) -> Parsed {
        functions::call(name, arguments, self.context)
            .unwrap_or_else(|| Err(functions::undefined(name, &self.functions)))
    }

    fn budget(&self) -> &Budget {
        &self.context.budget
    }
}

/// The one label of a block.
pub fn label(block: &Block) -> Parsed<&str> {
    match &block.labels[..] {
        [label] => Ok(label),
        _ => Err(Problem::invalid(format!("a `{}` block takes one name", block.keyword))
            .at(block.place.clone())
            .hint(format!("write `{} \"NAME\" {{`", block.keyword))),
    }
}

pub fn required<'a>(block: &'a Block, name: &str) -> Parsed<&'a Attribute> {
    let missing = || {
        Problem::invalid(format!("a `{}` block needs `{name}`", block.keyword))
            .at(block.place.clone())
    };
    block.body.attribute(name).ok_or_else(missing)
}

/// A problem for each attribute and block inside `block` that is not among those known.
pub fn unknown_in<'a>(
    block: &'a Block,
    attributes: &'a [&str],
    blocks: &'a [&str],
) -> impl Iterator<Item = Problem> + 'a {
    let unknown = move |what: &str, name: &str, place: &Place| {
        let problem = Problem::invalid(format!("a {} has no {what} `{name}`", block.keyword))
            .at(place.clone());
        match attributes.contains(&name) {
            true => problem.hint(format!("it is an attribute: write `{name} = {{ … }}`")),
            false => problem.suggest(name, attributes.iter().chain(blocks).copied()),
        }
    };
    let strays =
        block.body.attributes.iter().filter(|attribute| !attributes.contains(&&*attribute.name));
    let inner = block.body.blocks.iter().filter(|inner| !blocks.contains(&&*inner.keyword));
    strays
        .map(move |attribute| unknown("attribute", &attribute.name, &attribute.name_place))
        .chain(inner.map(move |inner| unknown("block", &inner.keyword, &inner.place)))
}
