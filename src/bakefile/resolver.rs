//! From the selected steps to all that they reach, each resolved and checked once.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::catalog::{Catalog, MergedBlock};
use super::field::Parsed;
use super::inheritance::Inheritance;
use super::kinds::{self, cache_only};
use super::load::Context;
use super::overrides::Overrides;
use super::selection::Members;
use super::settings::Settings;
use super::{Body, Definition, Group, Kind, Reference, Role};
use crate::error::Problem;

pub struct Resolver<'a> {
    catalog: &'a Catalog,
    context: &'a Context<'a>,
    inheritance: Inheritance<'a>,
    pub requested: Members<'a>,
    /// The steps whose references are being followed.
    path: IndexSet<&'a str>,
    pub steps: BTreeMap<&'a str, Settings>,
    pub groups: BTreeMap<&'a str, Group>,
}

/// Takes each step once it is resolved.
type OnResolved<'a> = &'a mut dyn FnMut(Definition);

impl<'a> Resolver<'a> {
    pub fn resolve(
        names: &[&'a str],
        catalog: &'a Catalog,
        overrides: &'a Overrides<'a>,
        context: &'a Context<'a>,
        keep: OnResolved,
    ) -> Parsed<Self> {
        let mut resolver = Self {
            catalog,
            context,
            inheritance: Inheritance::new(catalog, overrides, context),
            requested: Members::of(names, catalog, &context.budget)?,
            path: IndexSet::new(),
            steps: BTreeMap::new(),
            groups: BTreeMap::new(),
        };
        for name in resolver.requested.steps.clone() {
            resolver.visit(name, keep)?;
        }
        for name in names.iter().filter(|name| catalog.groups.contains_key(**name)) {
            resolver.expand(name)?;
        }
        Ok(resolver)
    }

    fn visit(&mut self, name: &'a str, keep: OnResolved) -> Parsed<()> {
        if self.steps.contains_key(name) {
            return Ok(());
        } else if let (start, false) = self.path.insert_full(name) {
            let cycle: Vec<&str> =
                self.path[start..].iter().copied().take(20).chain([name]).collect();
            return Err(Problem::invalid(format!(
                "`{name}` depends on itself: {}",
                cycle.join(" -> ")
            )));
        }
        let step = &self.catalog.steps[name];
        let (mut definition, mut settings) =
            self.define(name, step).map_err(|problem| problem.at(step.place.clone()))?;
        let mut parents = Vec::new();
        for reference in definition.references() {
            let here =
                |problem: Problem| problem.at(definition.place_of(reference.role.attribute()));
            for other in self.referents(reference).map_err(here)? {
                self.context.budget.descend(|| self.visit(other, keep)).map_err(here)?;
                if let Role::Context { kind: Kind::Target, .. } = reference.role {
                    parents.push(other);
                }
            }
        }
        for parent in parents {
            let place = definition.place_of("contexts");
            if let Body::Target(target) = &mut definition.body {
                target
                    .link(&mut settings, parent, &self.steps[parent])
                    .map_err(|problem| problem.at(place))?;
            }
        }
        self.path.pop();
        self.steps.insert(name, settings);
        keep(definition);
        Ok(())
    }

    fn define(&mut self, name: &'a str, step: &'a MergedBlock) -> Parsed<(Definition, Settings)> {
        let mut settings = self.inheritance.resolve(name, step)?;
        if settings.kind == Kind::Target && !self.requested.steps.contains(name) {
            settings.set("output", cache_only());
        }
        self.context
            .budget
            .spend(settings.iter().map(|setting| 2 * setting.value.weight()).sum())?;
        let definition = Definition {
            body: kinds::read(name, &mut settings, &step.place, self.context)?,
            name: name.to_owned(),
            description: settings.text("description").unwrap_or_default().to_owned(),
            when: settings.read("when", Some(true))?,
            matrix: step.matrix.clone(),
            place: Some(step.place.clone()),
            places: settings
                .iter()
                .filter_map(|setting| Some((setting.spec.name, setting.place.clone()?)))
                .collect(),
        };
        Ok((definition, settings))
    }

    /// The steps that a reference stands for, which must suit its role.
    fn referents(&mut self, Reference { name, role }: Reference) -> Parsed<Vec<&'a str>> {
        let catalog = self.catalog;
        let (kind, single) = match role {
            Role::Image => (Some(Kind::Target), true),
            Role::Context { kind, .. } => (Some(kind), kind == Kind::Target),
            Role::Plugin { .. } | Role::Merge | Role::TestUnder => (Some(Kind::Job), false),
            Role::Base => (None, true),
            Role::Need { .. } | Role::Files { .. } | Role::TestProject => (None, false),
        };
        let steps = match (catalog.steps.get_key_value(name), catalog.groups.get_key_value(name)) {
            (Some((name, step)), group) if single || group.is_none() || step.matrix.is_none() => {
                vec![&**name]
            }
            (_, Some((name, _))) if !single => self.expand(name)?,
            (_, Some((_, group))) => {
                let problem = Problem::invalid(format!(
                    "`{name}` stands for several steps, and only one fits here"
                ));
                return Err(group.members().iter().take(1).fold(problem, |problem, one| {
                    problem.hint(format!("name one, such as `{one}`"))
                }));
            }
            _ => return Err(catalog.unknown(name)),
        };
        self.context.budget.spend_steps(steps.len())?;
        for step in &steps {
            let actual = catalog.steps[*step].settings.kind;
            if let Some(wanted) = kind.filter(|wanted| *wanted != actual) {
                return Err(Problem::invalid(format!(
                    "`{step}` is a {actual}, and not a {wanted}"
                )));
            }
        }
        Ok(steps)
    }

    fn expand(&mut self, name: &'a str) -> Parsed<Vec<&'a str>> {
        let steps: Vec<&str> =
            Members::of(&[name], self.catalog, &self.context.budget)?.steps.into_iter().collect();
        self.groups.entry(name).or_insert_with(|| Group {
            steps: steps.iter().map(|step| step.to_string()).collect(),
        });
        Ok(steps)
    }
}
