//! Compose files, whose services with a `build` section are targets.
//!
//! `yaml` reads a file, `long_form` writes its short forms out, `project` joins it with the others
//! into one model, and `service` turns what concerns a build into the settings of a target. All
//! else in a service is left unread.

mod dotenv;
mod interpolation;
mod long_form;
mod project;
mod service;
mod yaml;

use std::sync::Arc;

use super::catalog::{Catalog, Group, MergedBlock, check_name, distinct};
use super::field::Parsed;
use super::load::Context;
use super::relocation;
use crate::error::{Place, Problem, SourceFile};
use crate::hcl::Text;

type Variables = std::collections::BTreeMap<String, String>;

/// Whether a file whose name does not tell is a Compose file.
pub fn is_compose(file: &Arc<SourceFile>) -> bool {
    let has_services =
        |document: &yaml::Node| document.get("services").or(document.get("include")).is_some();
    ["services", "include"].iter().any(|word| file.text.contains(word))
        && yaml::parse(file).is_ok_and(|documents| documents.iter().any(has_services))
}

pub fn read(files: &[Arc<SourceFile>], catalog: &mut Catalog, context: &Context) -> Parsed<()> {
    let variables = variables(context)?;
    let model = project::Loader::new(context).load(files, "", &variables)?;
    let start = Place { file: files[0].clone(), range: 0..0 };
    if model.get("services").or(model.get("secrets")).is_none() {
        return Err(Problem::invalid(format!("`{}` has no `services`", files[0].name)));
    }
    let mut names = Vec::new();
    for (service, node) in model.map_at("services")? {
        let Some(mut settings) = service::settings(service, node, &model, &variables, context)?
        else {
            continue;
        };
        let name = Text::from(service.replace('.', "_"));
        check_name(&name).map_err(|problem| problem.at(node.place.clone()))?;
        if context.relative_to_files {
            relocation::rebase(&mut settings, &start, &start);
        }
        catalog.merge(
            &name,
            MergedBlock { settings, matrix: None, place: node.place.clone() },
            context,
        )?;
        names.push(name);
    }
    if model.map_at("services")?.next().is_some() {
        let members = (!names.is_empty()).then(|| distinct(names));
        catalog.groups.insert(
            "default".into(),
            Group { description: String::new(), members, place: start, matrix_of: None },
        );
    }
    Ok(())
}

/// `--var`, then the environment, then the `.env` of the working directory.
fn variables(context: &Context) -> Parsed<Variables> {
    let mut variables = context
        .inputs
        .environment
        .map(|environment| environment.variables().clone())
        .unwrap_or_default();
    if context.environment.working_dir().join(".env").is_file() {
        let mut defaults = Variables::new();
        dotenv::read(&project::read(".env", context)?, &[&variables], &mut defaults, context)?;
        variables = defaults.into_iter().chain(variables).collect();
    }
    variables.extend(
        context.inputs.flags.iter().map(|(name, value)| (name.to_string(), value.to_string())),
    );
    Ok(variables)
}
