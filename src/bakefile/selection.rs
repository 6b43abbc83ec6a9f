//! Which steps the names on the command line stand for.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;

use super::catalog::{Catalog, Group};
use super::field::Parsed;
use super::pattern::Pattern;
use super::{Fallback, Kind};
use crate::error::Problem;
use crate::hcl::Budget;

/// The steps and groups that `names` name or match.
pub fn chosen<'a>(
    names: &[String],
    fallback: Fallback,
    catalog: &'a Catalog,
) -> Parsed<Vec<&'a str>> {
    let find = |wanted: &str| {
        let name = catalog.groups.get_key_value(wanted).map(|(name, _)| name);
        name.or(catalog.steps.get_key_value(wanted).map(|(name, _)| name)).map(|name| &**name)
    };
    let mut chosen = IndexSet::new();
    for name in names {
        // A Compose service may have a dot in its name, and its target then has `_`.
        let name = name.replace('.', "_");
        if !name.contains(['*', '?', '[', ']']) {
            chosen.insert(find(&name).ok_or_else(|| catalog.unknown(&name))?);
            continue;
        }
        let pattern = Pattern::new(&name)?;
        let mut matched = catalog.names().filter(|name| pattern.matches(name)).peekable();
        matched
            .peek()
            .ok_or_else(|| Problem::invalid(format!("no step or group matches `{name}`")))?;
        chosen.extend(matched);
    }
    if names.is_empty() {
        chosen.extend(find("default"));
    }
    if chosen.is_empty() && fallback == Fallback::WheelsAndJobs {
        let is_product = |kind| matches!(kind, Kind::Job | Kind::Wheel);
        let products = catalog
            .steps
            .iter()
            .filter(|(name, step)| is_product(step.settings.kind) && !name.starts_with('_'));
        chosen.extend(products.map(|(name, _)| &**name));
    }
    if chosen.is_empty() {
        return Err(Problem::invalid("no name is given, and no step or group is named `default`")
            .hint("`vbake bake --list=targets` shows the names"));
    }
    Ok(chosen.into_iter().collect())
}

/// The steps that some names come to, and the groups on the way. Each is visited once.
#[derive(Default)]
pub struct Members<'a> {
    pub steps: IndexSet<&'a str>,
    pub groups: BTreeMap<&'a str, &'a Group>,
    /// For each group that was entered, whether it has given a step.
    fruitful: HashMap<&'a str, bool>,
}

impl<'a> Members<'a> {
    pub fn of(names: &[&'a str], catalog: &'a Catalog, budget: &Budget) -> Parsed<Self> {
        let mut members = Self::default();
        for name in names {
            match catalog.groups.get(*name) {
                Some(group) => drop(members.enter(name, group, catalog, budget)?),
                None => drop(members.steps.insert(name)),
            }
        }
        Ok(members)
    }

    fn enter(
        &mut self,
        name: &'a str,
        group: &'a Group,
        catalog: &'a Catalog,
        budget: &Budget,
    ) -> Parsed<bool> {
        if let Some(&fruitful) = self.fruitful.get(name) {
            return Ok(fruitful);
        }
        self.fruitful.insert(name, false);
        self.groups.insert(name, group);
        budget.spend_steps(1 + group.members().len())?;
        for member in group.members() {
            let here = |problem: Problem| problem.at(group.place.clone());
            let inner = catalog.groups.get(member);
            if let Some(inner) = inner
                && budget.descend(|| self.enter(member, inner, catalog, budget)).map_err(here)?
            {
                continue;
            }
            // A group that gives nothing, as one does within itself, stands for the step of its name.
            match inner {
                _ if catalog.steps.contains_key(member) => drop(self.steps.insert(member)),
                Some(inner) if inner.members().is_empty() => {
                    return Err(here(Problem::invalid(format!("the group `{member}` is empty"))));
                }
                Some(_) => {
                    return Err(here(Problem::invalid(format!(
                        "the group `{member}` contains itself"
                    ))));
                }
                None => return Err(here(catalog.unknown(member))),
            }
        }
        let fruitful = !group.members().is_empty() || group.matrix_of.is_some();
        self.fruitful.insert(name, fruitful);
        Ok(fruitful)
    }
}
