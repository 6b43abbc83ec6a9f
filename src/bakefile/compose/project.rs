//! Joins Compose files into one model: interpolation, `include`, `extends` and merging.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::interpolation::interpolate;
use super::yaml::{self, Data, Merging, Node};
use super::{Variables, dotenv};
use crate::bakefile::field::Outcome;
use crate::bakefile::files::read_file;
use crate::bakefile::is_remote;
use crate::bakefile::load::Context;
use crate::context::clean_path;
use crate::error::{Place, Problem, SourceFile};

/// The keys of a service that concern its build.
const KEPT: [&str; 5] = ["image", "build", "environment", "env_file", "extends"];

pub struct Loader<'a> {
    context: &'a Context<'a>,
    /// The files being included, and the services being extended, with their files.
    trail: Vec<String>,
    /// Each service whose `extends` has been followed, under its file and name.
    extended: HashMap<String, Node>,
}

/// A file that another names, by its path from the working directory.
pub fn read(path: &str, context: &Context) -> Outcome<Arc<SourceFile>> {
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
    ) -> Outcome<Node> {
        let mut model =
            Node::new(Data::Map(IndexMap::new()), &Place { file: files[0].clone(), range: 0..0 });
        for file in files {
            for mut document in self.documents(file, folder, variables)? {
                for entry in document.take("include").iter().flat_map(Node::one_or_many) {
                    let mut included = self
                        .include(entry, folder, variables)
                        .map_err(|problem| problem.at(entry.place.clone()))?;
                    included.place = document.place.clone();
                    merge(&mut included, document)?;
                    document = included;
                }
                self.extended.clear();
                let names: Vec<String> =
                    document.map_at("services")?.map(|(name, _)| name.clone()).collect();
                for name in names {
                    let service = self.service(&name, &document, folder, variables)?;
                    if let Some(slot) =
                        document.get_mut("services").and_then(|all| all.get_mut(&name))
                    {
                        *slot = service;
                    }
                }
                merge(&mut model, document)?;
            }
        }
        for build in model
            .get_mut("services")
            .map(Node::children_mut)
            .into_iter()
            .flatten()
            .filter_map(|service| service.get_mut("build"))
        {
            if let (None, Data::Map(map)) = (build.get("context").map(drop), &mut build.data) {
                map.insert(
                    "context".into(),
                    Node::new(Data::Text(clean_path(folder)), &build.place),
                );
            }
        }
        Ok(model)
    }

    /// The documents of a file, interpolated and with every short form written out.
    fn documents(
        &self,
        file: &Arc<SourceFile>,
        folder: &str,
        variables: &Variables,
    ) -> Outcome<Vec<Node>> {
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
            for service in
                document.get_mut("services").map(Node::children_mut).into_iter().flatten()
            {
                self.write_out(service, folder)?;
            }
            for secret in document.get_mut("secrets").map(Node::children_mut).into_iter().flatten()
            {
                self.anchor(secret.get_mut("file"), folder);
            }
        }
        Ok(documents)
    }

    fn interpolate(&self, node: &mut Node, variables: &Variables, project: &str) -> Outcome<()> {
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

    fn write_out(&self, service: &mut Node, folder: &str) -> Outcome<()> {
        match &mut service.data {
            Data::Map(map) => map.retain(|key, _| KEPT.contains(&key.as_str())),
            Data::Null => {}
            _ => return Err(service.problem("a service must be a mapping")),
        }
        service.get_mut("environment").map_or(Ok(()), assignments)?;
        if let Some(files) = service.get_mut("env_file").filter(|files| !files.is_absent()) {
            files.data = Data::List(files.one_or_many().to_vec());
            for file in files.children_mut() {
                wrap(file, "path");
                self.anchor(file.get_mut("path"), folder);
            }
        }
        let Some(build) = service.get_mut("build") else { return Ok(()) };
        wrap(build, "context");
        for key in ["args", "labels", "additional_contexts", "ssh"] {
            build.get_mut(key).map_or(Ok(()), assignments)?;
        }
        self.anchor(build.get_mut("context"), folder);
        for key in ["additional_contexts", "ssh"] {
            build
                .get_mut(key)
                .map(Node::children_mut)
                .into_iter()
                .flatten()
                .for_each(|path| self.anchor(Some(path), folder));
        }
        build.get_mut("extra_hosts").map_or(Ok(()), hosts)
    }

    /// Makes a path relative to the working directory, and no longer to `folder`.
    fn anchor(&self, node: Option<&mut Node>, folder: &str) {
        let Some(Node { data: Data::Text(path), .. }) = node else { return };
        let is_address = path.contains("://")
            || is_remote(path)
            || ["service:", "target:"].iter().any(|scheme| path.starts_with(scheme));
        match (path.strip_prefix('~'), self.context.environment.home()) {
            _ if is_address || path.is_empty() => {}
            (Some(rest), Some(home)) => *path = clean_path(&format!("{}/{rest}", home.display())),
            _ => *path = join(folder, path),
        }
    }

    /// Runs `work` with `link` on the trail, unless it is there already.
    fn follow(
        &mut self,
        link: &str,
        work: impl FnOnce(&mut Self) -> Outcome<Node>,
    ) -> Outcome<Node> {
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

    fn include(&mut self, entry: &Node, folder: &str, variables: &Variables) -> Outcome<Node> {
        let paths = |node: &Node| {
            node.one_or_many()
                .iter()
                .map(|path| Ok(join(folder, path.text()?)))
                .collect::<Outcome<Vec<_>>>()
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
            dotenv::read(&read(&path, self.context)?, variables, &mut defaults, self.context)?;
        }
        defaults.extend(variables.clone());
        let sources =
            files.iter().map(|path| read(path, self.context)).collect::<Outcome<Vec<_>>>()?;
        self.follow(first, |this| this.load(&sources, &home, &defaults))
    }

    /// A service of `document`, laid over the one that it extends.
    fn service(
        &mut self,
        name: &str,
        document: &Node,
        folder: &str,
        variables: &Variables,
    ) -> Outcome<Node> {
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
        merge(&mut base, service)?;
        self.extended.insert(key, base.clone());
        Ok(base)
    }
}

fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') {
        path.to_owned()
    } else {
        clean_path(&format!("{}/{path}", clean_path(folder)))
    }
}

fn parent(path: &str) -> String {
    clean_path(path.trim_end_matches(|c| c != '/'))
}

/// Writes a string out as a mapping that has it under `key`.
fn wrap(node: &mut Node, key: &str) {
    if let Data::Text(_) = node.data {
        node.data = Data::Map([(key.to_owned(), Node::new(node.data.clone(), &node.place))].into());
    }
}

/// Writes a list of `KEY=VALUE` out as a mapping. A key without a value hides an earlier value.
fn assignments(node: &mut Node) -> Outcome<()> {
    if let Data::List(items) = &node.data {
        let entry = |item: &Node| {
            let text = item.text()?;
            let (key, value) = text
                .split_once('=')
                .map_or((text, Data::Null), |(key, value)| (key, Data::Text(value.into())));
            Ok((key.to_owned(), Node::new(value, &item.place)))
        };
        node.data = Data::Map(
            items
                .iter()
                .filter(|item| !matches!(item.text(), Ok("")))
                .map(entry)
                .collect::<Outcome<_>>()?,
        );
    }
    for value in node.children_mut().into_iter().filter(|value| value.merging == Merging::Merge) {
        value.merging = Merging::Replace;
    }
    Ok(())
}

/// Writes a mapping of hosts out as a list of `HOST=ADDRESS`.
fn hosts(node: &mut Node) -> Outcome<()> {
    if let Data::Map(map) = &node.data {
        let pairs = map.iter().flat_map(|(host, addresses)| {
            addresses.one_or_many().iter().map(move |address| (host, address))
        });
        let entries = pairs.map(|(host, address)| {
            Ok(Node::new(Data::Text(format!("{host}={}", address.text()?)), &address.place))
        });
        node.data = Data::List(entries.collect::<Outcome<_>>()?);
    }
    Ok(())
}

/// Lays `later` over `earlier`: mappings merge, lists grow, and anything else is replaced.
fn merge(earlier: &mut Node, later: Node) -> Outcome<()> {
    let replaces = later.merging != Merging::Merge || earlier.is_absent();
    match (&mut earlier.data, later.data) {
        (_, Data::Null) if !replaces => {}
        (Data::Map(map), Data::Map(additions)) if !replaces => {
            for (key, value) in additions {
                match map.get_mut(&key) {
                    Some(existing) => merge(existing, value)?,
                    None => drop(map.insert(key, value)),
                }
            }
        }
        (Data::List(items), Data::List(additions)) if !replaces => items.extend(additions),
        (Data::List(_), _) if !replaces => {
            return Err(Problem::invalid("this must be a list, as it is in an earlier file")
                .at(later.place));
        }
        (_, data) => *earlier = Node { data, ..later },
    }
    Ok(())
}
