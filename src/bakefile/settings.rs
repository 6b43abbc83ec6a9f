//! The attributes that are set on one block, and how those of several blocks combine.

use std::collections::{HashMap, HashSet};

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::Kind;
use super::field::{Field, Parsed, within};
use super::schema::{Form, Repeats, Spec};
use crate::error::{Place, Problem};
use crate::hcl::{Budget, Entries, Value};

#[derive(Clone, Debug)]
pub struct Setting {
    pub spec: &'static Spec,
    /// In its canonical form, and never null.
    pub value: Value,
    /// Nowhere, if it is a default or comes from the command line.
    pub place: Option<Place>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub kind: Kind,
    settings: Vec<Setting>,
}

impl Settings {
    pub fn new(kind: Kind) -> Self {
        Self { kind, settings: Vec::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.iter().find(|setting| setting.spec.name == name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.value.as_str()
    }

    pub fn items(&self, name: &str) -> &[Value] {
        self.get(name).and_then(|setting| setting.value.items()).unwrap_or_default()
    }

    pub fn place(&self, name: &str) -> Option<Place> {
        self.get(name)?.place.clone()
    }

    /// Replaces the value of an attribute of this kind with a canonical one, and keeps its place.
    pub fn set(&mut self, name: &str, value: Value) {
        if let Some(spec) = self.kind.attribute(name) {
            self.replace(Setting { spec, value, place: self.place(name) });
        }
    }

    pub fn replace(&mut self, setting: Setting) {
        self.remove(setting.spec.name);
        self.settings.push(setting);
    }

    pub fn remove(&mut self, name: &str) {
        self.settings.retain(|setting| setting.spec.name != name);
    }

    /// Lays `later` over these, as an override file or an heir does.
    pub fn merge(&mut self, later: &Self, budget: &Budget) -> Parsed<()> {
        later
            .iter()
            .try_for_each(|setting| self.combine(setting.clone(), setting.spec.accumulates, budget))
    }

    /// Adds one setting. A map is merged key by key, and a list is appended to or replaced.
    pub fn combine(&mut self, mut later: Setting, append: bool, budget: &Budget) -> Parsed<()> {
        let earlier = self.get(later.spec.name).map(|setting| &setting.value);
        budget.spend_steps(4)?;
        match (later.spec.form, earlier) {
            (Form::Single, _)
                if later.spec.name == "description" && later.value.as_str() == Some("") =>
            {
                return Ok(());
            }
            (Form::Map, _) => later.value = merged(earlier, &later.value, budget)?,
            (Form::List, Some(earlier)) if append => {
                let items =
                    [earlier, &later.value].map(|list| list.items().unwrap_or_default()).concat();
                budget.spend_steps(items.len())?;
                later.value = Value::tuple(items);
                if later.spec.repeats != Repeats::Drop {
                    later.drop_repeats(budget)?;
                }
            }
            _ => {}
        }
        budget
            .allow_collection(later.value.weight())
            .map_err(|problem| problem.at(later.place.clone()))?;
        self.replace(later);
        Ok(())
    }

    /// Removes repeated entries. A list of composite entries that is empty is then not set at all.
    pub fn normalize(&mut self, budget: &Budget) -> Parsed<()> {
        self.settings.iter_mut().try_for_each(|setting| setting.drop_repeats(budget))?;
        self.settings.retain(|setting| {
            matches!(setting.spec.repeats, Repeats::Keep | Repeats::Drop)
                || !is_empty(&setting.value)
        });
        Ok(())
    }

    pub fn read<T: Field>(&self, name: &str, default: Option<T>) -> Parsed<T> {
        match self.get(name) {
            Some(setting) => T::read(&setting.value)
                .map_err(|problem| within(name)(problem).at(setting.place.clone())),
            None => default
                .or_else(T::unset)
                .ok_or_else(|| Problem::invalid(format!("a {} needs `{name}`", self.kind))),
        }
    }

    /// Refuses the value of the attribute `name`, unless it is `fine`.
    pub fn require(&self, name: &str, fine: bool, complaint: &str) -> Parsed<()> {
        let refusal = || Problem::invalid(format!("`{name}` {complaint}")).at(self.place(name));
        fine.then_some(()).ok_or_else(refusal)
    }

    /// Refuses a step that has both of two attributes, or neither.
    pub fn require_one_of(&self, [first, second]: [&str; 2]) -> Parsed<()> {
        let kind = self.kind;
        let message = match (self.get(first), self.get(second)) {
            (None, None) => format!("a {kind} needs `{first}` or `{second}`"),
            (Some(_), Some(_)) => format!("a {kind} has `{first}` or `{second}`, but not both"),
            _ => return Ok(()),
        };
        Err(Problem::invalid(message).at(self.place(second)))
    }
}

fn merged(earlier: Option<&Value>, later: &Value, budget: &Budget) -> Parsed {
    let additions = later.entries().into_iter().flatten();
    if earlier.is_none() && !additions.clone().any(|(_, value)| value.is_null()) {
        return Ok(later.clone());
    }
    let mut entries: Entries = earlier.and_then(Value::entries).cloned().unwrap_or_default();
    entries.extend(
        additions
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), value.clone())),
    );
    budget.spend_steps(16 + 2 * entries.len())?;
    Ok(Value::object(entries))
}

fn is_empty(value: &Value) -> bool {
    value.items().is_some_and(<[Value]>::is_empty) || value.entries().is_some_and(Entries::is_empty)
}

impl Setting {
    fn drop_repeats(&mut self, budget: &Budget) -> Parsed<()> {
        let Some(items) = self.value.items() else { return Ok(()) };
        let kept = match self.spec.repeats {
            Repeats::Keep => return Ok(()),
            Repeats::Drop => {
                let mut seen = HashSet::from([Some("")]);
                items.iter().filter(|item| seen.insert(item.as_str())).cloned().collect()
            }
            Repeats::Swap => swap_out_repeats(items, budget)?,
            Repeats::ReplaceBy(key) => {
                let latest: indexmap::IndexMap<Option<&str>, &Value> =
                    items.iter().map(|item| (text_at(item, key), item)).collect();
                latest.into_values().cloned().collect()
            }
        };
        budget.spend_steps(items.len())?;
        if kept.len() < items.len() {
            self.value = Value::tuple(kept);
        }
        Ok(())
    }
}

/// The string under `key` in a composite entry.
pub fn text_at<'a>(entry: &'a Value, key: &str) -> Option<&'a str> {
    entry.entries()?.get(key)?.as_str()
}

fn swap_out_repeats(items: &[Value], budget: &Budget) -> Parsed<Vec<Value>> {
    let mut firsts = HashMap::new();
    let first = |(index, item): (usize, &Value)| *firsts.entry(item.identity()).or_insert(index);
    let mut order: Vec<usize> = items.iter().enumerate().map(first).collect();
    if firsts.len() < items.len() {
        budget.spend(items.len().saturating_pow(2))?;
        for index in (0..order.len()).rev() {
            if let Some(offset) = order[index + 1..].iter().position(|other| *other == order[index])
            {
                order.swap_remove(index + 1 + offset);
            }
        }
    }
    Ok(order.into_iter().map(|index| items[index].clone()).collect())
}

/// As `--print` shows them: in the order of the schema, and for a target without what is empty.
impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for setting in self.kind.attributes().filter_map(|spec| self.get(spec.name)) {
            if !(self.kind == Kind::Target && is_empty(&setting.value)) {
                map.serialize_entry(setting.spec.name, &(setting.spec.printed)(&setting.value))?;
            }
        }
        map.end()
    }
}
