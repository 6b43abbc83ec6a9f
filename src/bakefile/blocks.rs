//! The blocks that define steps and groups: their matrices, their names and their attributes.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::catalog::check_name;
use super::field::{Parsed, within};
use super::globals::{Globals, Lazy, label, unknown_in};
use super::load::Context;
use super::schema::{self, Form, Spec};
use super::settings::{Setting, Settings};
use super::{Kind, Variant};
use crate::error::Problem;
use crate::hcl::{Attribute, Block, Body, Entries, Error, Locals, Scope, Text, Value};

pub const MOST_STEPS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keyword {
    Group,
    Step(Kind),
}

impl Keyword {
    pub fn named(word: &str) -> Option<Self> {
        let step = Kind::ALL.into_iter().find(|kind| kind.keyword() == word).map(Self::Step);
        step.or((word == "group").then_some(Self::Group))
    }

    pub fn word(self) -> &'static str {
        if let Self::Step(kind) = self { kind.keyword() } else { "group" }
    }

    /// Whether buildx knows the block, and so decides what in it is an error.
    pub fn is_buildx(self) -> bool {
        matches!(self, Self::Group | Self::Step(Kind::Target))
    }

    fn attributes(self) -> Vec<&'static Spec> {
        match self {
            Self::Group => schema::OF_GROUPS.iter().collect(),
            Self::Step(kind) => kind.attributes().collect(),
        }
    }
}

/// A block, with one instance for each combination of its matrix.
pub struct Declaration<'a> {
    pub keyword: Keyword,
    pub label: &'a str,
    pub block: &'a Block,
    written: Vec<(&'static Spec, &'a Attribute)>,
    pub instances: Vec<Instance>,
}

pub struct Instance {
    pub name: Text,
    locals: Locals,
    /// One for each attribute that is written.
    values: Vec<Lazy>,
}

pub struct Blocks<'a> {
    pub declarations: Vec<Declaration<'a>>,
    /// The indexes of the declarations and instances that have a name.
    by_name: HashMap<Text, Vec<(usize, usize)>>,
}

impl<'a> Blocks<'a> {
    pub fn new(bodies: &'a [Body], globals: &Globals, context: &Context) -> Parsed<Self> {
        let mut blocks = Self { declarations: Vec::new(), by_name: HashMap::new() };
        let mut room = MOST_STEPS;
        for block in bodies.iter().flat_map(|body| &body.blocks) {
            let Some(keyword) = Keyword::named(&block.keyword) else {
                if !matches!(&*block.keyword, "variable" | "function") {
                    let known = ["variable", "function", "group"]
                        .into_iter()
                        .chain(Kind::ALL.map(Kind::keyword));
                    let problem =
                        Problem::invalid(format!("`{}` blocks are not read", block.keyword));
                    context.warn(problem.at(block.place.clone()).suggest(&block.keyword, known));
                }
                continue;
            };
            let declaration = Declaration::new(keyword, block, room, globals, context)?;
            room -= declaration.instances.len();
            for (index, instance) in declaration.instances.iter().enumerate() {
                blocks
                    .by_name
                    .entry(instance.name.clone())
                    .or_default()
                    .push((blocks.declarations.len(), index));
            }
            blocks.declarations.push(declaration);
        }
        Ok(blocks)
    }

    /// The blocks of one kind and name, the last first.
    pub fn named(
        &self,
        keyword: Keyword,
        name: &str,
    ) -> impl Iterator<Item = (&Declaration<'a>, &Instance)> + Clone {
        let found = self.by_name.get(name).into_iter().flatten().rev();
        let found = found.map(|&(block, index)| {
            (&self.declarations[block], &self.declarations[block].instances[index])
        });
        found.filter(move |(declaration, _)| declaration.keyword == keyword)
    }

    /// The value of `KEYWORD.NAME.ATTRIBUTE` or `KEYWORD.NAME`, as written: nothing is inherited.
    pub fn reference(
        &self,
        keyword: Keyword,
        path: &[&str],
        globals: &Globals,
    ) -> Result<(Value, usize), Error> {
        let word = keyword.word();
        let Some(&name) = path.first() else {
            return Err(Error::fatal(Problem::invalid(format!(
                "`{word}` must be followed by `.NAME`"
            ))));
        };
        let blocks = self.named(keyword, name);
        if blocks.clone().next().is_none() {
            globals.budget().spend_steps(self.by_name.len())?;
            let known = self
                .by_name
                .keys()
                .map(|name| &**name)
                .filter(|name| self.named(keyword, name).next().is_some());
            return Err(Problem::invalid(format!("there is no {word} `{name}`"))
                .suggest(name, known)
                .into());
        }
        let value = |spec: &Spec| merged(blocks.clone(), spec, globals).map_err(Error::fatal);
        let specs = keyword.attributes();
        match path.get(1) {
            Some(&"name") => Ok((name.into(), 2)),
            Some(&attribute) => match specs.iter().find(|spec| spec.name == attribute) {
                Some(spec) => Ok((value(spec)?, 2)),
                None => Err(Problem::invalid(format!("a {word} has no attribute `{attribute}`"))
                    .suggest(attribute, specs.iter().map(|spec| spec.name))
                    .into()),
            },
            None => {
                globals.budget().spend_steps(2 * specs.len())?;
                let attributes = specs.iter().map(|spec| Ok((spec.name.into(), value(spec)?)));
                let attributes = attributes.chain([Ok(("name".into(), name.into()))]);
                Ok((Value::object(attributes.collect::<Result<Entries, Error>>()?), 1))
            }
        }
    }
}

/// An attribute as the `blocks` of one name, the last first, give it together.
fn merged<'a>(
    blocks: impl Iterator<Item = (&'a Declaration<'a>, &'a Instance)>,
    spec: &Spec,
    globals: &Globals,
) -> Parsed {
    let (mut written, mut kind) = (Vec::new(), None);
    for (declaration, instance) in blocks {
        let index = declaration.written.iter().position(|(written, _)| written.name == spec.name);
        if let Some(index) = index {
            let (spec, value) =
                (declaration.written[index].0, declaration.value(instance, index, globals)?);
            written.extend((!value.is_null()).then_some(Setting { spec, value, place: None }));
        }
        // A later group replaces an earlier one.
        let Keyword::Step(step) = declaration.keyword else { break };
        kind = Some(step);
        if !written.is_empty() && !spec.accumulates && !matches!(spec.form, Form::Map) {
            break;
        }
    }
    let Some(kind) = kind.filter(|_| written.len() > 1) else {
        return Ok(written.pop().map_or_else(spec.blank, |only| only.value));
    };
    let mut settings = Settings::new(kind);
    for setting in written.into_iter().rev() {
        settings.combine(setting, spec.accumulates, globals.budget())?;
    }
    Ok(settings.get(spec.name).map_or_else(spec.blank, |setting| setting.value.clone()))
}

impl<'a> Declaration<'a> {
    fn new(
        keyword: Keyword,
        block: &'a Block,
        room: usize,
        globals: &Globals,
        context: &Context,
    ) -> Parsed<Self> {
        let label = label(block)?;
        let specs = keyword.attributes();
        let known: Vec<&str> =
            specs.iter().map(|spec| spec.name).chain(["matrix", "name"]).collect();
        for problem in unknown_in(block, &known, &[]) {
            if !keyword.is_buildx() {
                return Err(problem);
            }
            context.warn(problem);
        }
        let (matrix, name) = (block.body.attribute("matrix"), block.body.attribute("name"));
        match (keyword, matrix, name) {
            (Keyword::Group, Some(stray), _) | (Keyword::Group, _, Some(stray)) => {
                return Err(Problem::invalid(format!("a group cannot have `{}`", stray.name))
                    .at(stray.name_place.clone()));
            }
            (_, None, Some(name)) => {
                let problem =
                    Problem::invalid("`name` needs a `matrix`").at(name.name_place.clone());
                return Err(problem.hint("without one, the block's label is its name"));
            }
            _ => {}
        }
        let written = specs
            .into_iter()
            .filter_map(|spec| Some((spec, block.body.attribute(spec.name)?)))
            .collect();
        let mut declaration = Self { keyword, label, block, written, instances: Vec::new() };
        let combinations = combinations(matrix, room, globals)
            .map_err(|problem| problem.at(block.place.clone()))?;
        check_name(label).map_err(|problem| problem.at(block.place.clone()))?;
        declaration.instantiate(combinations, name, globals)?;
        Ok(declaration)
    }

    fn instantiate(
        &mut self,
        combinations: Vec<Locals>,
        name: Option<&Attribute>,
        globals: &Globals,
    ) -> Parsed<()> {
        let place = name.map_or(&self.block.place, |name| &name.expr.place);
        let here = |problem: Problem| problem.at(place.clone());
        let mut seen = HashSet::new();
        for locals in combinations {
            let name = match name {
                Some(name) => globals.evaluate(&name.expr, &locals)?.to_text().map_err(here)?,
                None => self.label.into(),
            };
            check_name(&name).map_err(here)?;
            if !seen.insert(name.clone()) {
                let problem = Problem::invalid(format!("two variants have the name `{name}`"));
                return Err(here(problem.hint("use every key of the matrix in `name`")));
            }
            globals.budget().spend_steps(2 * self.written.len())?;
            let values = self.written.iter().map(|_| Lazy::default()).collect();
            self.instances.push(Instance { name, locals, values });
        }
        Ok(())
    }

    fn value(&self, instance: &Instance, index: usize, globals: &Globals) -> Parsed {
        let (spec, attribute) = self.written[index];
        let work = || match globals.evaluate(&attribute.expr, &instance.locals)? {
            Value::Null(_) => Ok(Value::Null((spec.blank)().ty())),
            value => globals
                .budget()
                .spend(value.weight())
                .and_then(|()| (spec.canonical)(&value))
                .map_err(|problem| within(spec.name)(problem).at(attribute.expr.place.clone())),
        };
        instance.values[index]
            .get(|| format!("{}.{}.{}", self.keyword.word(), instance.name, spec.name), work)
    }

    /// The attributes of an instance that are not null.
    pub fn settings(&self, instance: &Instance, globals: &Globals) -> Parsed<Vec<Setting>> {
        let mut settings = Vec::with_capacity(self.written.len());
        for (index, (spec, attribute)) in self.written.iter().enumerate() {
            let value = self.value(instance, index, globals)?;
            if !value.is_null() {
                settings.push(Setting { spec, value, place: Some(attribute.expr.place.clone()) });
            }
        }
        Ok(settings)
    }

    pub fn has_matrix(&self) -> bool {
        self.block.body.attribute("matrix").is_some()
    }

    pub fn variant(&self, instance: &Instance) -> Option<Variant> {
        let mut values = BTreeMap::new();
        for (axis, value) in &instance.locals {
            values.extend(value.to_text().ok().map(|text| (axis.to_string(), text.to_string())));
            for (key, value) in value.entries().into_iter().flatten() {
                values.extend(
                    value.to_text().ok().map(|text| (format!("{axis}.{key}"), text.to_string())),
                );
            }
        }
        self.has_matrix().then(|| Variant { label: self.label.to_owned(), values })
    }
}

/// Every choice of one value from each axis. The axes are in the order of their names, and the
/// last changes fastest.
fn combinations(matrix: Option<&Attribute>, room: usize, globals: &Globals) -> Parsed<Vec<Locals>> {
    let value = matrix.map(|matrix| globals.evaluate(&matrix.expr, &Locals::new())).transpose()?;
    let here = |problem: Problem| problem.at(matrix.map(|matrix| matrix.expr.place.clone()));
    let mut axes = Vec::new();
    if let Some(value) = &value {
        for (axis, values) in
            value.entries().ok_or_else(|| here(value.mismatch("a map of lists")))?
        {
            axes.push((
                axis,
                values.pairs().ok_or_else(|| here(within(axis)(values.mismatch("a list"))))?,
            ));
        }
    }
    let count = axes.iter().fold(1usize, |count, (_, values)| count.saturating_mul(values.len()));
    if count > room {
        return Err(here(Problem::invalid(format!(
            "the definition has more than {MOST_STEPS} steps"
        ))));
    }
    globals.budget().spend_steps(count * (8 + 4 * axes.len())).map_err(here)?;
    let combination = |mut number: usize| {
        let choose = |(axis, values): &(&Text, Vec<(Value, &Value)>)| {
            let value = values[number % values.len()].1.clone();
            number /= values.len();
            ((*axis).clone(), value)
        };
        axes.iter().rev().map(choose).collect()
    };
    Ok((0..count).map(combination).collect())
}
