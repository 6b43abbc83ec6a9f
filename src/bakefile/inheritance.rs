//! A step's attributes after those that it inherits and the overrides of the command line.

use std::collections::HashMap;
use std::rc::Rc;

use super::catalog::{Catalog, MergedBlock};
use super::field::Parsed;
use super::load::Context;
use super::overrides::Overrides;
use super::settings::Settings;
use super::{Kind, Target};
use crate::error::Problem;
use crate::hcl::Value;

pub struct Inheritance<'a> {
    catalog: &'a Catalog,
    overrides: &'a Overrides<'a>,
    context: &'a Context<'a>,
    /// The steps that others inherit from; nothing while one is being worked out.
    ancestors: HashMap<&'a str, Option<Rc<Settings>>>,
    /// Whether a cycle was cut, so that what is known depends on where the walk began.
    cut: bool,
}

impl<'a> Inheritance<'a> {
    pub fn new(
        catalog: &'a Catalog,
        overrides: &'a Overrides<'a>,
        context: &'a Context<'a>,
    ) -> Self {
        Self { catalog, overrides, context, ancestors: HashMap::new(), cut: false }
    }

    pub fn resolve(&mut self, name: &'a str, step: &'a MergedBlock) -> Parsed<Settings> {
        if let Some(Some(known)) = self.ancestors.get(name) {
            return Ok(Settings::clone(known));
        }
        self.ancestors.insert(name, None);
        let settings = self.combine(name, step);
        self.ancestors.remove(name);
        if std::mem::take(&mut self.cut) || settings.is_err() {
            self.ancestors = HashMap::new();
        }
        settings
    }

    fn combine(&mut self, name: &str, step: &'a MergedBlock) -> Parsed<Settings> {
        let budget = &self.context.budget;
        let mut settings = Settings::new(step.settings.kind);
        for parent in step.settings.items("inherits").iter().filter_map(Value::as_str) {
            let here = |problem: Problem| problem.at(step.settings.place("inherits"));
            if let Some(inherited) = budget.descend(|| self.ancestor(parent, step)).map_err(here)? {
                settings.merge(&inherited, budget)?;
            }
        }
        settings.merge(&step.settings, budget)?;
        settings.remove("inherits");
        self.overrides.apply(name, step, &mut settings, self.context)?;
        if settings.kind == Kind::Target {
            Target::normalize(&mut settings);
        }
        settings.normalize(budget)?;
        Ok(settings)
    }

    /// Nothing, for a target that closes a cycle: buildx leaves such a one out.
    fn ancestor(&mut self, name: &'a str, heir: &MergedBlock) -> Parsed<Option<Rc<Settings>>> {
        let kind = heir.settings.kind;
        let Some(step) = self.catalog.steps.get(name).filter(|step| step.settings.kind == kind)
        else {
            let peers = self.catalog.steps.iter().filter(|(_, step)| step.settings.kind == kind);
            let problem = Problem::invalid(format!("there is no {kind} `{name}` to inherit from"));
            return Err(problem.suggest(name, peers.map(|(name, _)| &**name)));
        };
        match self.ancestors.get(name) {
            Some(Some(known)) => Ok(Some(known.clone())),
            Some(None) => {
                let cycle = Problem::invalid(format!("`{name}` inherits from itself"))
                    .at(heir.settings.place("inherits"));
                if kind != Kind::Target {
                    return Err(cycle);
                }
                self.context.warn(cycle.hint("this link of the cycle is left out"));
                self.cut = true;
                Ok(None)
            }
            None => {
                self.ancestors.insert(name, None);
                let settings = Some(Rc::new(self.combine(name, step)?));
                self.ancestors.insert(name, settings.clone());
                Ok(settings)
            }
        }
    }
}
