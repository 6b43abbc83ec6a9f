//! The text of `--print` and `--list`, in buildx's formats.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Kind;
use super::catalog::{Catalog, Group};
use super::field::Parsed;
use super::globals::Variable;
use super::resolver::Resolver;
use super::settings::Settings;
use super::text::csv_pairs;
use crate::error::Problem;
use crate::hcl::{Type, Value};

#[derive(Serialize)]
struct Printed<'a> {
    group: BTreeMap<&'a str, PrintedGroup<'a>>,
    target: Steps<'a>,
    #[serde(flatten)]
    others: BTreeMap<Kind, Steps<'a>>,
}

type Steps<'a> = BTreeMap<&'a str, &'a Settings>;

#[derive(Default, Serialize)]
struct PrintedGroup<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'a str,
    targets: Option<Vec<&'a str>>,
}

impl<'a> From<&'a Group> for PrintedGroup<'a> {
    fn from(group: &'a Group) -> Self {
        let targets =
            group.members.as_ref().map(|members| members.iter().map(|member| &**member).collect());
        Self { description: &group.description, targets }
    }
}

/// The resolved steps, as a JSON definition whose `default` group has the `chosen` names.
pub fn definition(chosen: &[&str], resolved: &Resolver, catalog: &Catalog) -> Parsed<String> {
    let referenced = resolved.groups.keys().map(|name| (*name, &catalog.groups[*name]));
    let groups =
        resolved.requested.groups.iter().map(|(name, group)| (*name, *group)).chain(referenced);
    let mut group: BTreeMap<&str, PrintedGroup> =
        groups.map(|(name, group)| (name, group.into())).collect();
    let mut defaults = BTreeSet::new();
    for name in chosen {
        // The name `default` is a member only if it is what brings that group into being.
        if *name != "default" || !group.contains_key("default") {
            defaults.insert(*name);
        }
        group.entry("default").or_default();
    }
    let default = &mut group.entry("default").or_default().targets;
    if default.is_some() || !defaults.is_empty() {
        defaults.extend(default.iter().flatten());
        *default = Some(defaults.into_iter().collect());
    }
    let mut others = BTreeMap::<Kind, Steps>::new();
    for (name, settings) in &resolved.steps {
        others.entry(settings.kind).or_default().insert(name, settings);
    }
    json(&Printed { group, target: others.remove(&Kind::Target).unwrap_or_default(), others })
}

fn json(value: &impl Serialize) -> Parsed<String> {
    let mut text =
        serde_json::to_string_pretty(value).map_err(|error| Problem::failed(error.to_string()))?;
    // Go escapes these, and scripts may compare the output byte for byte.
    for (plain, escaped) in [('<', "\\u003c"), ('>', "\\u003e"), ('&', "\\u0026")] {
        if text.contains(plain) {
            text = text.replace(plain, escaped);
        }
    }
    Ok(text + "\n")
}

/// Answers `--list`, whose value is `TYPE` or `type=TYPE,format=FORMAT`.
pub fn list(wanted: &str, catalog: &Catalog) -> Parsed<String> {
    let (mut what, mut format) = (wanted.to_owned(), "table".to_owned());
    for (key, value) in if wanted.contains(['=', ',']) { csv_pairs(wanted)? } else { Vec::new() } {
        match key.trim().to_lowercase().as_str() {
            "type" => what = value,
            "format" => format = value,
            _ => {
                return Err(Problem::invalid(format!("`--list` has no key `{key}`"))
                    .hint("it has `type` and `format`"));
            }
        }
    }
    match (what.as_str(), format.as_str()) {
        ("targets", "json") => json(&Some(steps(catalog)).filter(|steps| !steps.is_empty())),
        ("variables", "json") => json(&variables(catalog)),
        ("targets", "table") => Ok(table(
            ["TARGET", "DESCRIPTION"],
            steps(catalog).iter().map(|step| [step.name, &step.description]),
        )),
        ("variables", "table") => Ok(table(
            ["VARIABLE", "TYPE", "VALUE", "DESCRIPTION"],
            variables(catalog).iter().map(|each| {
                [each.name, &each.ty, each.value.as_deref().unwrap_or("<null>"), each.description]
            }),
        )),
        (_, "table" | "json") => {
            Err(Problem::invalid(format!("cannot list `{what}`"))
                .hint("list `targets` or `variables`"))
        }
        _ => Err(Problem::invalid(format!("there is no format `{format}`"))
            .hint("use `table` or `json`")),
    }
}

#[derive(Serialize)]
struct ListedStep<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "String::is_empty")]
    description: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    group: bool,
    /// Left out for a target, as buildx has no such field.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
}

/// All but those whose names start with `_`, which by custom are only there to be inherited.
fn steps(catalog: &Catalog) -> Vec<ListedStep<'_>> {
    let steps = catalog.steps.iter().map(|(name, step)| ListedStep {
        name,
        description: step.settings.text("description").unwrap_or_default().to_owned(),
        group: false,
        kind: Some(step.settings.kind).filter(|kind| *kind != Kind::Target),
    });
    let groups = catalog.groups.iter().map(|(name, group)| {
        let mut members = group.members().to_vec();
        members.sort();
        let description = match (group.description.as_str(), members.join(", ")) {
            ("", members) => members,
            (description, members) if members.is_empty() => description.to_owned(),
            (description, members) => format!("{description} ({members})"),
        };
        ListedStep { name, description, group: true, kind: None }
    });
    let mut listed: Vec<ListedStep> =
        steps.chain(groups).filter(|step| !step.name.starts_with('_')).collect();
    listed.sort_by_key(|step| step.name);
    listed
}

#[derive(Serialize)]
struct ListedVariable<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    description: &'a str,
    #[serde(rename = "type", skip_serializing_if = "String::is_empty")]
    ty: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

fn variables(catalog: &Catalog) -> Vec<ListedVariable<'_>> {
    let shown = |Variable { ty, value, .. }: &Variable| match (ty, value) {
        (_, Value::Null(_)) => None,
        (Some(Type::String), _) => Some(value.to_json().ok()?.trim_matches('"').to_owned()),
        (None, Value::String(text)) => Some(text.to_string()),
        _ => value.to_json().ok(),
    };
    let listed = catalog.variables.iter().map(|variable| ListedVariable {
        name: &variable.name,
        description: &variable.description,
        ty: variable.ty.as_ref().map(Type::to_string).unwrap_or_default(),
        value: shown(variable),
    });
    let mut listed: Vec<ListedVariable> = listed.collect();
    listed.sort_by_key(|variable| variable.name);
    listed
}

/// Columns aligned with tabs.
fn table<'a, const N: usize>(
    header: [&'a str; N],
    rows: impl Iterator<Item = [&'a str; N]>,
) -> String {
    const TAB: usize = 8;
    let rows: Vec<[&str; N]> = std::iter::once(header).chain(rows).collect();
    let stops = |cell: &str| cell.chars().count() / TAB;
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| stops(row[column])).max().unwrap_or(0));
    let mut text = String::new();
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        text.push_str(cell);
        text.push_str(&if column + 1 < N {
            "\t".repeat(1 + widths[column] - stops(cell))
        } else {
            "\n".into()
        });
    }
    text
}
