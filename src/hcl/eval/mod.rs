//! Evaluates expressions against the names that a [`Scope`] supplies.

mod traversal;

use std::collections::BTreeMap;

use hcl_edit::expr::{BinaryOperator, UnaryOperator};

use super::limits::UNIT;
use super::syntax::{Call, For, Node};
use super::{Budget, Expr, Mention, Text, Type, Value, convert, functions, operators};
use crate::error::{Place, Problem};

/// What an expression can refer to beyond the standard functions.
pub trait Scope {
    /// The value of `name`, or of as many of the attributes after it as the scope takes itself,
    /// with their count.
    fn variable(&self, name: &str, attributes: &[&str]) -> Result<(Value, usize), Error>;

    fn function(&self, name: &str) -> Option<&UserFunction<'_>>;

    /// Calls a function that is neither standard nor the user's, such as one that reads a file.
    fn call(&self, name: &str, arguments: &[Value]) -> Result<Value, Problem>;

    fn budget(&self) -> &Budget;
}

pub struct UserFunction<'a> {
    pub parameters: Vec<Text>,
    pub variadic: Option<Text>,
    pub result: &'a Expr,
}

/// Names bound by a matrix, a call or a `for`; the last of a name wins.
pub type Locals = Vec<(Text, Value)>;

#[derive(Debug)]
pub struct Error {
    problem: Box<Problem>,
    /// Whether it lies outside the expression, so that `try` and an untaken branch do not hide it.
    fatal: bool,
    /// The type of the expression, which still counts if it is the untaken branch of a conditional.
    ty: Type,
}

impl Error {
    pub fn fatal(problem: Problem) -> Self {
        Self { problem: Box::new(problem), fatal: true, ty: Type::Any }
    }

    fn at(mut self, place: &Place) -> Self {
        self.problem.place.get_or_insert_with(|| place.clone());
        self
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { problem: Box::new(problem), fatal: false, ty: Type::Any }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        *error.problem
    }
}

type Evaluated<T = Value> = Result<T, Error>;

pub struct Evaluator<'a> {
    scope: &'a dyn Scope,
    budget: &'a Budget,
    locals: Locals,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: &'a dyn Scope, locals: Locals) -> Self {
        Self { scope, budget: scope.budget(), locals }
    }

    pub fn value(&mut self, expr: &Expr) -> Evaluated {
        let budget = self.budget;
        let checked = budget.descend(|| {
            budget.spend(UNIT)?;
            let value = self.node(&expr.node)?;
            match &value {
                Value::String(text) => budget.allow_string(text.len())?,
                _ => budget.allow_collection(value.weight())?,
            }
            budget.allow_nesting(value.depth())?;
            Ok(value)
        });
        checked.map_err(|error: Error| {
            Error { ty: type_despite_failure(&expr.node, error.ty), ..error }.at(&expr.place)
        })
    }

    /// The value of `expr` as `cast` converts it.
    fn cast<T>(&mut self, expr: &Expr, cast: fn(&Value) -> Result<T, Problem>) -> Evaluated<T> {
        let value = self.value(expr)?;
        self.budget.spend(value.weight())?;
        cast(&value).map_err(|problem| Error::from(problem).at(&expr.place))
    }

    /// Separates the errors that may go unreported from those that end the evaluation.
    fn attempt(&mut self, expr: &Expr) -> Evaluated<Evaluated> {
        match self.value(expr) {
            Err(error) if error.fatal || self.budget.exceeded() => Err(error),
            Err(error) => Ok(self.budget.spend_steps(16).map(|()| Err(error))?),
            value => Ok(value),
        }
    }

    fn node(&mut self, node: &Node) -> Evaluated {
        match node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Json(_, template) => self.value((**template).as_ref().map_err(Problem::clone)?),
            Node::Variable(name) => Ok(self.variable(name, &[])?.0),
            Node::Wrapped(inner) => self.value(inner),
            Node::Template(parts) => self.template(parts),
            Node::Joined(each) => {
                let pieces = self.value(each)?;
                self.budget.spend(pieces.weight())?;
                let pieces = pieces.items().into_iter().flatten().filter_map(Value::as_str);
                Ok(pieces.collect::<String>().into())
            }
            Node::Tuple(items) => {
                self.budget.spend_steps(4)?;
                self.collection(|this, failure| {
                    let items = items.iter().map(|item| this.element(item, failure));
                    items.collect::<Evaluated<_>>().map(Value::tuple)
                })
            }
            Node::Object(items) => self.collection(|this, failure| this.object(items, failure)),
            Node::For(each) => self.collection(|this, failure| this.for_each(each, failure)),
            Node::Call(call) => self.call(call),
            Node::Traversal(root, steps) => self.traversal(root, steps),
            Node::Unary(UnaryOperator::Neg, operand) => {
                Ok(self.cast(operand, Value::to_number)?.negated().into())
            }
            Node::Unary(UnaryOperator::Not, operand) => {
                Ok((!self.cast(operand, Value::to_bool)?).into())
            }
            Node::Binary(operator, operands) => self.binary(*operator, operands),
            Node::Conditional(parts) => self.conditional(parts),
        }
    }

    fn values(&mut self, exprs: &[Expr]) -> Evaluated<Vec<Value>> {
        exprs.iter().map(|expr| self.value(expr)).collect()
    }

    /// Builds a collection past its elements' failures, as the first of them must bear its type.
    fn collection(
        &mut self,
        build: impl FnOnce(&mut Self, &mut Option<Error>) -> Evaluated,
    ) -> Evaluated {
        let mut failure = None;
        match (build(self, &mut failure), failure) {
            (Ok(value), None) => Ok(value),
            (Ok(value), Some(first)) => Err(Error { ty: value.ty(), ..first }),
            (Err(error), Some(first)) if !error.fatal && !self.budget.exceeded() => {
                Err(Error { ty: Type::Any, ..first })
            }
            (Err(error), _) => Err(Error { ty: Type::Any, ..error }),
        }
    }

    /// An element of a [`Self::collection`]. A null of its type stands in for one that fails.
    fn element(&mut self, expr: &Expr, failure: &mut Option<Error>) -> Evaluated {
        Ok(self.attempt(expr)?.unwrap_or_else(|error| {
            let stand_in = Value::Null(error.ty.clone());
            failure.get_or_insert(error);
            stand_in
        }))
    }

    fn template(&mut self, parts: &[Expr]) -> Evaluated {
        let mut text = String::new();
        for part in parts {
            text.push_str(&self.cast(part, Value::to_text)?);
            self.budget.allow_string(text.len())?;
        }
        Ok(text.into())
    }

    fn object(&mut self, items: &[(Expr, Expr)], failure: &mut Option<Error>) -> Evaluated {
        self.budget.spend_steps(24)?;
        let mut entries = BTreeMap::new();
        for (key, value) in items {
            let name = self.cast(key, Value::to_text)?;
            if entries.insert(name.clone(), self.element(value, failure)?).is_some()
                && key.json_text().is_some()
            {
                return Err(Problem::invalid(format!("`{name}` is set twice"))
                    .at(key.place.clone())
                    .into());
            }
        }
        Ok(Value::object(entries))
    }

    fn for_each(&mut self, each: &For, failure: &mut Option<Error>) -> Evaluated {
        let collection = self.value(&each.collection)?;
        let pairs = collection.pairs().ok_or_else(|| {
            collection.mismatch("a collection to go through").at(each.collection.place.clone())
        })?;
        self.budget.spend_steps(pairs.len() + if each.key.is_some() { 24 } else { 4 })?;
        if let Some(condition) = each.condition.as_ref().filter(|_| pairs.is_empty()) {
            self.check_filter(each, condition)?;
        }
        let (mut items, mut groups) = (Vec::new(), BTreeMap::<Text, Vec<Value>>::new());
        let (outer, mut weight) = (self.locals.len(), 0);
        for (key, value) in pairs {
            self.locals.extend(each.key_name.iter().map(|name| (name.clone(), key.clone())));
            self.locals.push((each.value_name.clone(), value.clone()));
            let produced = self.iteration(each, failure);
            self.locals.truncate(outer);
            let Some((key, value)) = produced? else { continue };
            weight += value.weight();
            self.budget.allow_collection(weight)?;
            match key {
                None => items.push(value),
                Some(key) if !each.grouping && groups.contains_key(&key) => {
                    let problem = Problem::invalid(format!("two elements have the key `{key}`"));
                    return Err(problem
                        .hint("to collect them in a list, write `...` after the value")
                        .into());
                }
                Some(key) => groups.entry(key).or_default().push(value),
            }
        }
        let entry = |(key, mut group): (Text, Vec<Value>)| {
            (key, if each.grouping { Value::tuple(group) } else { group.swap_remove(0) })
        };
        Ok(if each.key.is_some() {
            Value::object(groups.into_iter().map(entry).collect())
        } else {
            Value::tuple(items)
        })
    }

    /// A filter that does not depend on the element must be valid even if there is none.
    fn check_filter(&mut self, each: &For, condition: &Expr) -> Evaluated<()> {
        let is_bound =
            |name: &str| *each.value_name == *name || each.key_name.as_deref() == Some(name);
        let mentions = condition.mentions();
        self.budget.spend_steps(mentions.len())?;
        if !mentions
            .iter()
            .any(|(mention, _)| matches!(mention, Mention::Variable(name) if is_bound(name)))
        {
            self.cast(condition, Value::to_bool)?;
        }
        Ok(())
    }

    fn iteration(
        &mut self,
        each: &For,
        failure: &mut Option<Error>,
    ) -> Evaluated<Option<(Option<Text>, Value)>> {
        if let Some(condition) = &each.condition
            && !self.cast(condition, Value::to_bool)?
        {
            return Ok(None);
        }
        let key = each.key.as_ref().map(|key| self.cast(key, Value::to_text)).transpose()?;
        Ok(Some((key, self.element(&each.value, failure)?)))
    }

    fn binary(&mut self, operator: BinaryOperator, [left, right]: &[Expr; 2]) -> Evaluated {
        if let BinaryOperator::And | BinaryOperator::Or = operator {
            return self.logic(operator == BinaryOperator::Or, [left, right]);
        }
        let (left, right) = (self.value(left)?, self.value(right)?);
        self.budget.spend(left.weight().min(right.weight()))?;
        let result = operators::apply(operator, &left, &right)?;
        self.budget.spend(result.weight())?;
        Ok(result)
    }

    /// Either side that is `decisive` settles the result, even if the other side fails.
    fn logic(&mut self, decisive: bool, operands: [&Expr; 2]) -> Evaluated {
        let (mut failure, mut settled) = (None, false);
        for operand in operands {
            let here = |problem: Problem| Error::from(problem).at(&operand.place);
            match self.attempt(operand)?.map(|value| convert(&value, &Type::Bool)) {
                Ok(Ok(Value::Bool(truth))) => settled |= truth == decisive,
                Ok(Ok(_)) if !decisive => settled = true,
                Ok(Ok(null)) => {
                    failure = failure.or(Some(here(null.mismatch("`true` or `false`"))))
                }
                Ok(Err(problem)) => return Err(here(problem)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        match failure {
            Some(error) if !settled => Err(error),
            _ => Ok((settled == decisive).into()),
        }
    }

    /// Both branches are evaluated, since the result has the type that they share.
    fn conditional(&mut self, [condition, when_true, when_false]: &[Expr; 3]) -> Evaluated {
        let (when_true, when_false) = (self.attempt(when_true)?, self.attempt(when_false)?);
        let type_of =
            |branch: &Evaluated| branch.as_ref().map_or_else(|error| error.ty.clone(), Value::ty);
        let shared = match [type_of(&when_true), type_of(&when_false)] {
            [Type::Any, _] if when_true.is_err() => Type::Any,
            [_, Type::Any] if when_false.is_err() => Type::Any,
            [Type::Any, only] | [only, Type::Any] => only,
            [first, second] if first == second => first,
            [first, second] => {
                let weights = [&when_true, &when_false].into_iter().flatten().map(Value::weight);
                self.budget.spend(weights.sum())?;
                Type::unify([&first, &second]).ok_or_else(|| {
                    Problem::invalid(format!(
                        "the branches have different types: {first} and {second}"
                    ))
                })?
            }
        };
        let taken = self
            .cast(condition, Value::to_bool)
            .and_then(|truth| if truth { when_true } else { when_false });
        let converted = taken.and_then(|value| Ok(convert(&value, &shared)?));
        converted.map_err(|error| Error { ty: shared, ..error })
    }

    fn call(&mut self, call: &Call) -> Evaluated {
        match (&*call.name, &call.arguments[..]) {
            ("can", [expr]) => return Ok(self.attempt(expr)?.is_ok().into()),
            ("try", [earlier @ .., last]) => {
                for expr in earlier {
                    if let Ok(value) = self.attempt(expr)? {
                        return Ok(value);
                    }
                }
                return self.value(last);
            }
            ("convert", [expr, ty]) => {
                let value = self.cast(expr, |value| Ok(value.clone()))?;
                return Ok(convert(&value, &Type::parse(ty)?)?);
            }
            _ => {}
        }
        let mut arguments = self.values(&call.arguments)?;
        if call.expand
            && let Some(last) = arguments.pop()
        {
            let items = last.items().ok_or_else(|| last.mismatch("a list before `...`"))?;
            self.budget.spend_steps(items.len())?;
            arguments.extend_from_slice(items);
        }
        if let Some(function) = functions::find(&call.name) {
            let place =
                |index: usize| call.arguments.get(index).map(|argument| argument.place.clone());
            Ok(function.call(arguments, self.budget, place)?)
        } else if let Some(function) = self.scope.function(&call.name) {
            self.call_user(&call.name, function, arguments)
        } else {
            Ok(self.scope.call(&call.name, &arguments)?)
        }
    }

    fn call_user(
        &self,
        name: &str,
        function: &UserFunction,
        mut arguments: Vec<Value>,
    ) -> Evaluated {
        let fixed = function.parameters.len();
        functions::check_count(name, fixed, function.variadic.is_some(), arguments.len())?;
        if let Some(index) = arguments.iter().position(Value::is_null) {
            return Err(
                Problem::invalid(format!("argument {} of `{name}` is null", index + 1)).into()
            );
        }
        let rest = arguments.split_off(fixed);
        let mut locals: Locals = function.parameters.iter().cloned().zip(arguments).collect();
        locals.extend(function.variadic.clone().map(|name| (name, Value::tuple(rest))));
        Evaluator::new(self.scope, locals).value(function.result)
    }
}

/// The type that an expression has even when it fails. `inner` is that of the part that failed.
fn type_despite_failure(node: &Node, inner: Type) -> Type {
    match node {
        Node::Wrapped(_)
        | Node::Conditional(_)
        | Node::Tuple(_)
        | Node::Object(_)
        | Node::For(_)
        | Node::Traversal(..) => inner,
        Node::Literal(value) => value.ty(),
        Node::Template(_) => Type::String,
        Node::Unary(UnaryOperator::Neg, _) => Type::Number,
        Node::Unary(UnaryOperator::Not, _) => Type::Bool,
        Node::Binary(operator, _) => operators::result_type(*operator),
        _ => Type::Any,
    }
}
