//! Writes out the short forms of a Compose file, so that files which differ in them can merge.

use std::path::Path;

use super::Variables;
use super::yaml::{Data, Merging, Node};
use crate::bakefile::field::Parsed;
use crate::bakefile::is_remote;
use crate::files::clean_path;

/// The keys of a service that concern its build.
const KEPT: [&str; 5] = ["image", "build", "environment", "env_file", "extends"];

pub struct LongForm<'a> {
    /// What the file's paths are relative to.
    pub folder: &'a str,
    pub home: Option<&'a Path>,
    pub variables: &'a Variables,
}

impl LongForm<'_> {
    pub fn document(&self, document: &mut Node) -> Parsed<()> {
        document.children_at("secrets").for_each(|secret| self.anchor(secret.get_mut("file")));
        document.children_at("services").try_for_each(|service| self.service(service))
    }

    fn service(&self, service: &mut Node) -> Parsed<()> {
        match &mut service.data {
            Data::Map(map) => map.retain(|key, _| KEPT.contains(&key.as_str())),
            Data::Null => {}
            _ => return Err(service.problem("a service must be a mapping")),
        }
        service.get_mut("environment").map_or(Ok(()), |node| self.environment(node))?;
        if let Some(files) = service.get_mut("env_file").filter(|files| !files.is_absent()) {
            files.data = Data::List(files.one_or_many().to_vec());
            for file in files.children_mut() {
                wrap(file, "path");
                self.anchor(file.get_mut("path"));
            }
        }
        let Some(build) = service.get_mut("build") else { return Ok(()) };
        wrap(build, "context");
        for key in ["args", "labels", "additional_contexts", "ssh"] {
            build.get_mut(key).map_or(Ok(()), assignments)?;
        }
        self.anchor(build.get_mut("context"));
        for key in ["additional_contexts", "ssh"] {
            build.children_at(key).for_each(|path| self.anchor(Some(path)));
        }
        build.get_mut("extra_hosts").map_or(Ok(()), hosts)
    }

    /// A bare name in a list takes its value now, as an included file has variables of its own.
    fn environment(&self, node: &mut Node) -> Parsed<()> {
        if let Data::List(items) = &mut node.data {
            for item in items {
                if let Some((name, value)) = self.variables.get_key_value(item.text()?) {
                    item.data = Data::Text(format!("{name}={value}"));
                }
            }
        }
        assignments(node)
    }

    /// Makes a path relative to the working directory, and no longer to its file's.
    fn anchor(&self, node: Option<&mut Node>) {
        let Some(Node { data: Data::Text(path), .. }) = node else { return };
        let is_address = path.contains("://")
            || is_remote(path)
            || ["service:", "target:"].iter().any(|scheme| path.starts_with(scheme));
        match (path.strip_prefix('~'), self.home) {
            _ if is_address || path.is_empty() => {}
            (Some(rest), Some(home)) => *path = clean_path(&format!("{}/{rest}", home.display())),
            _ => *path = join(self.folder, path),
        }
    }
}

/// Gives `folder` to each build of the merged `model` that still has no context.
pub fn give_contexts(model: &mut Node, folder: &str) {
    for build in model.children_at("services").filter_map(|service| service.get_mut("build")) {
        if let (None, Data::Map(map)) = (build.get("context").map(drop), &mut build.data) {
            map.insert("context".into(), Node::new(Data::Text(clean_path(folder)), &build.place));
        }
    }
}

pub fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') {
        path.to_owned()
    } else {
        clean_path(&format!("{}/{path}", clean_path(folder)))
    }
}

/// Writes a string out as a mapping that has it under `key`.
fn wrap(node: &mut Node, key: &str) {
    if let Data::Text(_) = node.data {
        node.data = Data::Map([(key.to_owned(), Node::new(node.data.clone(), &node.place))].into());
    }
}

/// Writes a list of `KEY=VALUE` out as a mapping. A key without a value hides an earlier value.
fn assignments(node: &mut Node) -> Parsed<()> {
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
                .collect::<Parsed<_>>()?,
        );
    }
    for value in node.children_mut().into_iter().filter(|value| value.merging == Merging::Merge) {
        value.merging = Merging::Replace;
    }
    Ok(())
}

/// Writes a mapping of hosts out as a list of `HOST=ADDRESS`.
fn hosts(node: &mut Node) -> Parsed<()> {
    if let Data::Map(map) = &node.data {
        let pairs = map.iter().flat_map(|(host, addresses)| {
            addresses.one_or_many().iter().map(move |address| (host, address))
        });
        let entries = pairs.map(|(host, address)| {
            Ok(Node::new(Data::Text(format!("{host}={}", address.text()?)), &address.place))
        });
        node.data = Data::List(entries.collect::<Parsed<_>>()?);
    }
    Ok(())
}
