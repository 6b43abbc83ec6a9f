//! `--set`, and the flags that are short for it.

use indexmap::IndexMap;

use super::Kind;
use super::catalog::{Catalog, MergedBlock};
use super::field::Parsed;
use super::kinds::{load_output, push_output, redirect_secret};
use super::load::Context;
use super::pattern::Pattern;
use super::schema::{Form, Spec};
use super::settings::{Setting, Settings};
use super::text::{csv_fields, parse_bool};
use crate::error::Problem;
use crate::hcl::{Type, Value};

/// Keys of a target that are no attribute, but change one after the others have been set.
const ADJUSTMENTS: [&str; 3] = ["secret", "push", "load"];

pub struct Override<'a> {
    text: &'a str,
    pattern: Pattern<'a>,
    key: &'a str,
    /// The key of a map, as in `args.NAME`.
    entry: Option<&'a str>,
    append: bool,
    value: &'a str,
    /// Whether some step that the pattern matches has the key.
    known: bool,
}

pub struct Overrides<'a>(Vec<Override<'a>>);

impl<'a> Overrides<'a> {
    /// `shorthands` are meant for whatever targets there are, and so need match none.
    pub fn new(
        set: &'a [String],
        shorthands: &'a [String],
        catalog: &Catalog,
        context: &'a Context,
    ) -> Parsed<Self> {
        let mut overrides = Vec::new();
        for (index, text) in set.iter().chain(shorthands).enumerate() {
            let Some(mut parsed) = Override::parse(text, context).map_err(in_flag(text))? else {
                continue;
            };
            if index < set.len() {
                parsed.check(catalog, context).map_err(in_flag(text))?;
            }
            overrides.push(parsed);
        }
        Ok(Self(overrides))
    }

    pub fn apply(
        &self,
        name: &str,
        step: &MergedBlock,
        settings: &mut Settings,
        context: &Context,
    ) -> Parsed<()> {
        let mut by_key = IndexMap::<_, Vec<&Override>>::new();
        context.budget.spend_steps(self.0.len())?;
        for each in self.0.iter().filter(|each| each.concerns(name, step)) {
            if has_key(settings.kind, each.key) {
                by_key.entry((each.key, each.entry)).or_default().push(each);
            } else if !each.known {
                return Err(in_flag(each.text)(unknown_key(settings.kind, each.key)));
            }
        }
        by_key
            .sort_by_key(|(key, _), _| ADJUSTMENTS.iter().position(|adjustment| adjustment == key));
        for same_key in by_key.values() {
            let [.., last] = same_key[..] else { continue };
            let applied = match spec(settings.kind, last.key) {
                Some(spec) => last.set(spec, same_key, settings, context),
                None => last.adjust(settings),
            };
            applied.map_err(in_flag(last.text))?;
        }
        Ok(())
    }

    /// Whether the command line itself gave `value` to this attribute, or to a field of it.
    pub fn gives(&self, kind: Kind, attribute: &str, value: &str) -> bool {
        let for_attribute = |each: &&Override| {
            each.key == attribute || spec(kind, each.key).is_some_and(|spec| spec.name == attribute)
        };
        let mentions = |each: &Override| {
            let fields = csv_fields(each.value).unwrap_or_default();
            each.value == value
                || fields.iter().any(|field| {
                    field.split_once('=').map_or(&**field, |(_, given)| given) == value
                })
        };
        self.0.iter().filter(for_attribute).any(mentions)
    }
}

impl<'a> Override<'a> {
    /// Yields nothing for `args.NAME` without a value, if the environment has none either.
    fn parse(text: &'a str, context: &'a Context) -> Parsed<Option<Self>> {
        let (path, value) =
            text.split_once('=').map_or((text, None), |(path, value)| (path, Some(value)));
        let mut parts = path.strip_suffix('+').unwrap_or(path).splitn(3, '.');
        let malformed = || Problem::invalid("expected `PATTERN.KEY=VALUE`");
        let (pattern, key, entry) =
            (parts.next().unwrap_or_default(), parts.next().ok_or_else(malformed)?, parts.next());
        let value = match (value, key, entry, context.inputs.environment) {
            (Some(value), ..) => Some(value),
            (None, "args" | "env", Some(name), Some(environment)) => environment.get(name),
            (None, "args" | "env", Some(_), None) => Some(""),
            _ => return Err(malformed()),
        };
        if matches!(key, "args" | "contexts" | "resources" | "secret") && entry.is_none() {
            return Err(needs_entry(key));
        } else if matches!(key, "resources" | "secret") && path.ends_with('+') {
            return Err(Problem::invalid(format!("`{key}` cannot be appended to")));
        }
        let (pattern, append) = (Pattern::new(pattern)?, path.ends_with('+'));
        Ok(value.map(|value| Self { text, pattern, key, entry, append, value, known: true }))
    }

    /// The label of a matrix stands for its variants, except for targets, where buildx refuses it.
    fn concerns(&self, name: &str, step: &MergedBlock) -> bool {
        let is_label =
            step.matrix.as_ref().is_some_and(|variant| variant.label == self.pattern.text());
        self.pattern.matches(name) || is_label && step.settings.kind != Kind::Target
    }

    /// Finds out whether the pattern and the key fit any step.
    fn check(&mut self, catalog: &Catalog, context: &Context) -> Parsed<()> {
        context.budget.spend(catalog.steps.len())?;
        let matched = catalog.steps.iter().filter(|(name, step)| self.concerns(name, step));
        let mut kinds = matched.map(|(_, step)| step.settings.kind).peekable();
        let Some(&first) = kinds.peek() else {
            let pattern = self.pattern.text();
            let problem = Problem::invalid(format!("no step matches `{pattern}`"));
            return Err(match catalog.groups.contains_key(pattern) {
                true => problem
                    .hint("it is a group or a matrix; name its steps, or match them with `*`"),
                false => problem.suggest(pattern, catalog.steps.keys().map(|name| &**name)),
            });
        };
        self.known = kinds.any(|kind| has_key(kind, self.key));
        match in_flag(self.text)(unknown_key(first, self.key)) {
            _ if self.known => {}
            // buildx objects only if the target is selected.
            problem if first == Kind::Target => context.warn(problem),
            _ => return Err(unknown_key(first, self.key)),
        }
        Ok(())
    }

    /// Sets an attribute. A list takes the values of all in `same_key`, of which this is the last.
    fn set(
        &self,
        spec: &'static Spec,
        same_key: &[&Self],
        settings: &mut Settings,
        context: &Context,
    ) -> Parsed<()> {
        let value = match spec.form {
            Form::Single if (spec.blank)().ty() == Type::Bool => {
                Value::Bool(parse_bool(self.value)?)
            }
            Form::Single => Value::verbatim(self.value),
            Form::List => {
                Value::tuple(same_key.iter().map(|each| Value::verbatim(each.value)).collect())
            }
            Form::Map => {
                let entry = self.entry.ok_or_else(|| needs_entry(self.key))?;
                Value::object([(entry.into(), Value::verbatim(self.value))].into())
            }
        };
        let append = self.append || spec.set_appends;
        let place = settings.place(spec.name).filter(|_| append || spec.form == Form::Map);
        let value = (spec.canonical)(&value)?;
        if spec.name == "resources" && value.entries().is_some_and(|entries| entries.is_empty()) {
            return Err(Problem::invalid("there is no such resource"));
        }
        settings.combine(Setting { spec, value, place }, append, &context.budget)
    }

    fn adjust(&self, settings: &mut Settings) -> Parsed<()> {
        let (attribute, entries) = match self.key {
            "push" => ("output", push_output(settings.items("output"), parse_bool(self.value)?)),
            "load" if !parse_bool(self.value)? => return Ok(()),
            "load" => ("output", load_output(settings.items("output"))),
            _ => (
                "secret",
                redirect_secret(
                    settings.items("secret"),
                    self.entry.unwrap_or_default(),
                    self.value,
                )?,
            ),
        };
        settings.set(attribute, Value::tuple(entries));
        Ok(())
    }
}

fn spec(kind: Kind, key: &str) -> Option<&'static Spec> {
    kind.attributes().find(|spec| spec.set_key == Some(key))
}

fn keys<'a>(kind: Kind) -> impl Iterator<Item = &'a str> {
    let adjustments = match kind {
        Kind::Target => &ADJUSTMENTS[..],
        Kind::Job => &ADJUSTMENTS[..1],
        Kind::Source | Kind::Wheel => &[],
    };
    kind.attributes().filter_map(|spec| spec.set_key).chain(adjustments.iter().copied())
}

fn has_key(kind: Kind, key: &str) -> bool {
    keys(kind).any(|known| known == key)
}

fn unknown_key(kind: Kind, key: &str) -> Problem {
    Problem::invalid(format!("a {kind} has no key `{key}` to set")).suggest(key, keys(kind))
}

fn needs_entry(key: &str) -> Problem {
    Problem::invalid(format!("`{key}` is set one entry at a time"))
        .hint(format!("write `PATTERN.{key}.NAME=VALUE`"))
}

fn in_flag(text: &str) -> impl Fn(Problem) -> Problem {
    // The value may be a secret.
    let key = text.split('=').next().unwrap_or_default();
    move |problem| Problem { message: format!("--set {key}: {problem}"), ..problem }
}
