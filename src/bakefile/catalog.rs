//! Every step and group that the files define, with the blocks of each name merged.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::blocks::{Blocks, Declaration, Keyword};
use super::field::Parsed;
use super::globals::{Globals, Variable};
use super::load::Context;
use super::settings::{Setting, Settings};
use super::{Kind, Variant, compose, relocation};
use crate::error::{Place, Problem, SourceFile};
use crate::hcl::{self, Body, Text, Value};

#[derive(Default)]
pub struct Catalog {
    pub steps: IndexMap<Text, MergedBlock>,
    pub groups: IndexMap<Text, Group>,
    pub variables: Vec<Variable>,
}

pub struct MergedBlock {
    pub settings: Settings,
    pub matrix: Option<Variant>,
    /// The header of its last block.
    pub place: Place,
}

pub struct Group {
    pub description: String,
    /// Absent if the block has no `targets`.
    pub members: Option<Vec<Text>>,
    pub place: Place,
    /// The kind of its members, if a matrix made it.
    pub matrix_of: Option<Kind>,
}

impl Group {
    pub fn members(&self) -> &[Text] {
        self.members.as_deref().unwrap_or_default()
    }
}

impl Catalog {
    pub fn read(files: &[Arc<SourceFile>], context: &Context) -> Parsed<Self> {
        let (mut compose_files, mut bodies) = (Vec::new(), Vec::new());
        for file in files {
            match parse(file)? {
                Some(body) => bodies.push(body),
                None => compose_files.push(file.clone()),
            }
        }
        let mut catalog = Self::default();
        if !compose_files.is_empty() {
            compose::read(&compose_files, &mut catalog, context)?;
        }
        let globals = Globals::new(&bodies, context)?;
        catalog.variables = globals.variables()?;
        let blocks = Blocks::new(&bodies, &globals, context)?;
        let blocks = globals.blocks.get_or_init(|| blocks);
        check_namespace(blocks, &catalog)?;
        for declaration in &blocks.declarations {
            catalog.add(declaration, blocks, &globals, context)?;
        }
        catalog.add_matrix_groups(blocks);
        globals.finish()?;
        if compose_files.is_empty() {
            catalog.warn_of_unused_flags(context);
        }
        Ok(catalog)
    }

    fn warn_of_unused_flags(&self, context: &Context) {
        let declared = || self.variables.iter().map(|variable| variable.name.as_str());
        for &name in context.inputs.flags.keys() {
            if !declared().any(|known| known == name || Some(known) == name.strip_suffix("_JSON")) {
                let problem = Problem::invalid(format!("`--var {name}` sets no variable"));
                context.warn(problem.suggest(name, declared()));
            }
        }
    }

    fn add(
        &mut self,
        declaration: &Declaration,
        blocks: &Blocks,
        globals: &Globals,
        context: &Context,
    ) -> Parsed<()> {
        let place = &declaration.block.place;
        for instance in &declaration.instances {
            let written = declaration.settings(instance, globals)?;
            let Keyword::Step(kind) = declaration.keyword else {
                self.groups.insert(instance.name.clone(), group(&written, place));
                continue;
            };
            let mut settings = Settings::new(kind);
            written.into_iter().for_each(|setting| settings.replace(setting));
            if context.relative_to_files && kind == Kind::Target {
                relocation::rebase(
                    &mut settings,
                    place,
                    context_origin(declaration, blocks).unwrap_or(place),
                );
            }
            self.merge(
                &instance.name,
                MergedBlock {
                    settings,
                    matrix: declaration.variant(instance),
                    place: place.clone(),
                },
                context,
            )?;
        }
        Ok(())
    }

    pub fn merge(&mut self, name: &Text, step: MergedBlock, context: &Context) -> Parsed<()> {
        let Some(earlier) = self.steps.get_mut(name) else {
            self.steps.insert(name.clone(), step);
            return Ok(());
        };
        earlier.matrix = step.matrix.or(earlier.matrix.take());
        earlier.place = step.place;
        earlier.settings.merge(&step.settings, &context.budget)
    }

    /// Makes the label of each matrix a group of its variants, unless a group has that name.
    fn add_matrix_groups(&mut self, blocks: &Blocks) {
        let mut by_label = IndexMap::<&str, (Kind, &Place, Vec<Text>)>::new();
        for declaration in &blocks.declarations {
            if let Keyword::Step(kind) = declaration.keyword {
                let entry = by_label.entry(declaration.label).or_insert((
                    kind,
                    &declaration.block.place,
                    Vec::new(),
                ));
                entry.2.extend(declaration.instances.iter().map(|instance| instance.name.clone()));
            }
        }
        for (label, (kind, place, names)) in by_label {
            let names = distinct(names);
            let is_plain = matches!(&names[..], [only] if &**only == label);
            // To buildx, a target whose matrix is empty does not exist.
            if !(is_plain || names.is_empty() && kind == Kind::Target) {
                let group = Group {
                    description: String::new(),
                    members: Some(names),
                    place: place.clone(),
                    matrix_of: Some(kind),
                };
                self.groups.entry(label.into()).or_insert(group);
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.groups.keys().chain(self.steps.keys()).map(|name| &**name)
    }

    pub fn unknown(&self, name: &str) -> Problem {
        Problem::invalid(format!("there is no step or group `{name}`"))
            .hint("`vbake bake --list=targets` shows the names")
            .suggest(name, self.names())
    }
}

/// The tree of an HCL or JSON file, or nothing for a Compose file.
fn parse(file: &Arc<SourceFile>) -> Parsed<Option<Body>> {
    let extension =
        Path::new(&file.name).extension().map(|extension| extension.to_ascii_lowercase());
    match extension.as_ref().and_then(|extension| extension.to_str()) {
        Some("yml" | "yaml") => Ok(None),
        Some("json") => hcl::parse_json(file, json_labels).map(Some),
        Some("hcl") => hcl::parse_native(file).map(Some),
        _ if compose::is_compose(file) => Ok(None),
        _ if file.text.trim_start().starts_with(['{', '[']) => {
            hcl::parse_json(file, json_labels).map(Some)
        }
        _ => hcl::parse_native(file).map(Some),
    }
}

/// Tells the blocks of a JSON file from its attributes.
fn json_labels(parent: &str, keyword: &str, is_object: bool) -> Option<usize> {
    match (parent, keyword) {
        ("variable", "validation") => Some(0),
        ("", "variable" | "function") => Some(1),
        // To buildx, a global attribute may be called `source`.
        ("", _) => {
            Keyword::named(keyword).filter(|keyword| is_object || keyword.is_buildx()).map(|_| 1)
        }
        _ => None,
    }
}

fn group(written: &[Setting], place: &Place) -> Group {
    let get = |name: &str| written.iter().find(|setting| setting.spec.name == name);
    let members = |list: &Setting| {
        distinct(list.value.items().into_iter().flatten().filter_map(Value::as_text).cloned())
    };
    Group {
        description: get("description")
            .and_then(|setting| setting.value.as_str())
            .unwrap_or_default()
            .to_owned(),
        members: get("targets").map(members),
        place: get("targets").and_then(|list| list.place.clone()).unwrap_or_else(|| place.clone()),
        matrix_of: None,
    }
}

/// The block whose `context` this one's is, if it is written as `target.NAME.context`.
fn context_origin<'a>(declaration: &Declaration, blocks: &'a Blocks) -> Option<&'a Place> {
    let ["target", name, "context"] = declaration.block.body.attribute("context")?.expr.path()?[..]
    else {
        return None;
    };
    blocks.named(Keyword::Step(Kind::Target), name).next().map(|(origin, _)| &origin.block.place)
}

/// Refuses a name that two kinds of block have, but for a target and a group, which buildx allows.
fn check_namespace(blocks: &Blocks, from_compose: &Catalog) -> Parsed<()> {
    let services = from_compose
        .steps
        .iter()
        .map(|(name, step)| (&**name, (Keyword::Step(Kind::Target), &step.place)));
    let mut owners: HashMap<&str, (Keyword, &Place)> = services.collect();
    for declaration in &blocks.declarations {
        let (keyword, place) = (declaration.keyword, &declaration.block.place);
        for name in
            declaration.instances.iter().map(|instance| &*instance.name).chain([declaration.label])
        {
            let (owner, first) = *owners.entry(name).or_insert((keyword, place));
            if owner != keyword && !(owner.is_buildx() && keyword.is_buildx()) {
                let message =
                    format!("`{name}` is already the name of a {}, at {first}", owner.word());
                return Err(Problem::invalid(message)
                    .at(place.clone())
                    .hint("all steps and groups share one set of names"));
            }
        }
    }
    Ok(())
}

pub fn check_name(name: &str) -> Parsed<()> {
    if !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        return Ok(());
    }
    Err(Problem::invalid(format!("`{name}` is not a valid name"))
        .hint("use letters, digits, `_` and `-`; `sanitize()` replaces all else"))
}

pub fn distinct(names: impl IntoIterator<Item = Text>) -> Vec<Text> {
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(name.clone())).collect()
}
