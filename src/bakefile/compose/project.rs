//! Joins Compose files into one model: interpolation, `include` and `extends`.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::interpolation::interpolate;
use super::long_form::{self, LongForm, join};
use super::yaml::{self, Data, Node};
use super::{Variables, dotenv};
use crate::bakefile::field::Parsed;
use crate::bakefile::files::read_file;
use crate::bakefile::load::Context;
use crate::error::{Place, Problem, SourceFile};
use crate::files::clean_path;

pub struct Loader<'a> {
    context: &'a Context<'a>,
    /// The files being included, and the services being extended, with their files.
    trail: Vec<String>,
    /// Each service whose `extends` has been followed, under its file and name.
    extended: HashMap<String, Node>,
}

/// A file that another names, by its path from the working directory.
pub fn read(path: &str, context: &Context) -> Parsed<Arc<SourceFile>> {
    let file = read_file(path, &context.environment.working_dir().join(path))?;
    context.budget.spend(32_000 + 8 * file.text.len())?;
    Ok(file)
}

impl<'a> Loader<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, trail: Vec::new(), extended: HashMap::new() }
    }

    /// Merges `files`, whose paths are relative to `folder`.
    pub fn load(
        &mut self,
        files: &[Arc<SourceFile>],
        folder: &str,
        variables: &Variables,
    ) -> Parsed<Node> {
        let mut model =
            Node::new(Data::Map(IndexMap::new()), &Place { file: files[0].clone(), range: 0..0 });
        for file in files {
            for document in self.documents(file, folder, variables)? {
                model.merge(self.whole(document, folder, variables)?)?;
            }
        }
        long_form::give_contexts(&mut model, folder);
        Ok(model)
    }

    /// `document` with what it includes and extends.
    fn whole(&mut self, mut document: Node, folder: &str, variables: &Variables) -> Parsed<Node> {
        for entry in document.take("include").iter().flat_map(Node::one_or_many) {
            let mut included = self
                .include(entry, folder, variables)
                .map_err(|problem| problem.at(entry.place.clone()))?;
            included.place = document.place.clone();
            included.merge(document)?;
            document = included;
        }
        self.extended.clear();
        let names: Vec<_> = document.map_at("services")?.map(|(name, _)| name.clone()).collect();
        for name in names {
            let service = self.service(&name, &document, folder, variables)?;
            if let Some(slot) = document.get_mut("services").and_then(|all| all.get_mut(&name)) {
                *slot = service;
            }
        }
        Ok(document)
    }

    /// The documents of a file, interpolated and with every short form written out.
    fn documents(
        &self,
        file: &Arc<SourceFile>,
        folder: &str,
        variables: &Variables,
    ) -> Parsed<Vec<Node>> {
        let mut documents = yaml::parse(file)?;
        for document in &mut documents {
            if !matches!(document.data, Data::Map(_)) {
                return Err(document.problem("a Compose file must be a mapping"));
            }
            self.context.budget.spend(document.size().0)?;
            let name = document.text_at("name")?.map(str::to_owned);
            let name = variables
                .get("COMPOSE_PROJECT_NAME")
                .cloned()
                .or(name)
                .unwrap_or_else(|| "bake".into());
            self.interpolate(document, variables, &name)?;
            let home = self.context.environment.home();
            LongForm { folder, home, variables }.document(document)?;
        }
        Ok(documents)
    }

    fn interpolate(&self, node: &mut Node, variables: &Variables, project: &str) -> Parsed<()> {
        if let Data::Text(text) = &mut node.data {
            let lookup = |name: &str| {
                if name == "COMPOSE_PROJECT_NAME" {
                    Some(project)
                } else {
                    variables.get(name).map(String::as_str)
                }
            };
            *text = interpolate(text, &lookup, &self.context.budget)
                .map_err(|problem| problem.at(node.place.clone()))?;
        }
        node.children_mut()
            .into_iter()
            .try_for_each(|child| self.interpolate(child, variables, project))
    }

    /// Runs `work` with `link` on the trail, unless it is there already.
    fn follow(&mut self, link: &str, work: impl FnOnce(&mut Self) -> Parsed<Node>) -> Parsed<Node> {
        if let Some(start) = self.trail.iter().position(|earlier| earlier == link) {
            return Err(Problem::invalid(format!(
                "there is a cycle: {} -> {link}",
                self.trail[start..].join(" -> ")
            )));
        }
        let budget = &self.context.budget;
        budget.spend_steps(self.trail.len())?;
        self.trail.push(link.to_owned());
        let node = budget.descend(|| work(self));
        self.trail.pop();
        node
    }

    fn include(&mut self, entry: &Node, folder: &str, variables: &Variables) -> Parsed<Node> {
        let paths = |node: &Node| {
            node.one_or_many()
                .iter()
                .map(|path| Ok(join(folder, path.text()?)))
                .collect::<Parsed<Vec<_>>>()
        };
        let files = paths(entry.get("path").unwrap_or(entry))?;
        let first = files.first().ok_or_else(|| Problem::invalid("an `include` names no file"))?;
        let home = entry
            .text_at("project_directory")?
            .map_or_else(|| parent(first), |home| join(folder, home));
        let usual = Some(join(&home, ".env"))
            .filter(|path| self.context.environment.working_dir().join(path).is_file());
        let mut defaults = Variables::new();
        for path in entry.get("env_file").map_or(Ok(usual.into_iter().collect()), paths)? {
            dotenv::read(&read(&path, self.context)?, &[variables], &mut defaults, self.context)?;
        }
        defaults.extend(variables.clone());
        let sources =
            files.iter().map(|path| read(path, self.context)).collect::<Parsed<Vec<_>>>()?;
        self.follow(first, |this| this.load(&sources, &home, &defaults))
    }

    /// A service of `document`, laid over the one that it extends.
    fn service(
        &mut self,
        name: &str,
        document: &Node,
        folder: &str,
        variables: &Variables,
    ) -> Parsed<Node> {
        let key = format!("{name} in {}", document.place.file.name);
        let services = || document.map_at("services");
        let written = document.get("services").and_then(|services| {
            if let Data::Map(map) = &services.data { map.get(name) } else { None }
        });
        let Some(service) = self.extended.get(&key).or(written) else {
            let known = services()?.map(|(name, _)| name.as_str());
            return Err(Problem::invalid(format!("there is no service {key}")).suggest(name, known));
        };
        self.context.budget.spend(service.size().0)?;
        let mut service = service.clone();
        let Some(extends) = service.take("extends") else { return Ok(service) };
        let base = self.follow(&key, |this| {
            let base = extends.get("service").unwrap_or(&extends).text()?;
            let Some(path) = extends.text_at("file")?.map(|path| join(folder, path)) else {
                return this.service(base, document, folder, variables);
            };
            let documents =
                this.documents(&read(&path, this.context)?, &parent(&path), variables)?;
            let other =
                documents.last().ok_or_else(|| Problem::invalid(format!("`{path}` is empty")))?;
            this.service(base, other, &parent(&path), variables)
        });
        let mut base = Node {
            place: service.place.clone(),
            ..base.map_err(|problem| problem.at(extends.place.clone()))?
        };
        base.merge(service)?;
        self.extended.insert(key, base.clone());
        Ok(base)
    }
}

fn parent(path: &str) -> String {
    clean_path(path.trim_end_matches(|c| c != '/'))
}
