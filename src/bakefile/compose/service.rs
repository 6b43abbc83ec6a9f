//! From a service's `build` section, with its `x-bake`, to the settings of a target.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::yaml::{Data, Node};
use super::{Variables, dotenv, project};
use crate::bakefile::Kind;
use crate::bakefile::field::{Parsed, within};
use crate::bakefile::kinds::attest_option;
use crate::bakefile::load::Context;
use crate::bakefile::settings::{Setting, Settings, text_at};
use crate::error::Problem;
use crate::hcl::{Entries, Value};
use crate::units;

const BUILD_KEYS: &str = "additional_contexts args cache_from cache_to context dockerfile dockerfile_inline \
                          entitlements extra_hosts isolation labels network no_cache no_cache_filter platforms \
                          privileged provenance pull sbom secrets shm_size ssh tags target ulimits";
const EXTENSION_LISTS: [&str; 8] =
    ["tags", "cache-from", "cache-to", "secret", "ssh", "platforms", "output", "no-cache-filter"];

/// Nothing, for a service that is not built.
pub fn settings(
    name: &str,
    service: &Node,
    model: &Node,
    variables: &Variables,
    context: &Context,
) -> Parsed<Option<Settings>> {
    let Some(build) = service.get("build") else {
        let problem =
            || service.problem(format!("the service `{name}` has neither `image` nor `build`"));
        return service.get("image").map(|_| None).ok_or_else(problem);
    };
    for (key, node) in service.map_at("build")? {
        if !key.starts_with("x-") && !BUILD_KEYS.split_whitespace().any(|known| known == key) {
            return Err(node
                .problem(format!("`build` has no key `{key}`"))
                .suggest(key, BUILD_KEYS.split_whitespace()));
        }
    }
    let mut target = Translation { build, settings: Settings::new(Kind::Target), context };
    target.plain_keys()?;
    target.maps(&environment(service, variables, context)?, variables, model)?;
    target.limits()?;
    target.credentials(model)?;
    build.get("x-bake").map_or(Ok(()), |extension| target.extension(extension))?;
    if let (Some(image), []) = (service.text_at("image")?, target.settings.items("tags")) {
        target.add_list("tags", service, vec![image.into()])?;
    }
    let mut ssh = target.settings.items("ssh").to_vec();
    ssh.sort_by(|left, right| text_at(left, "id").cmp(&text_at(right, "id")));
    target.settings.set("ssh", Value::tuple(ssh));
    Ok(Some(target.settings))
}

/// The service's own variables, in which an argument without a value is looked up first.
fn environment(service: &Node, variables: &Variables, context: &Context) -> Parsed<Variables> {
    let (mut own, mut unset) = (Variables::new(), Vec::new());
    for (name, value) in service.map_at("environment")? {
        match value.is_absent() {
            true => unset.push(name),
            false => drop(own.insert(name.clone(), value.text()?.to_owned())),
        }
    }
    // A file that is named twice is read once, where it is first named.
    let mut files = IndexMap::new();
    for file in service.list_at("env_file")? {
        files.insert(file.text_at("path")?.unwrap_or_default(), file);
    }
    let mut found = Variables::new();
    for (path, file) in files {
        let optional = file.get("required").map(truth).transpose()? == Some(false);
        if !optional || context.environment.working_dir().join(path).exists() {
            let source =
                project::read(path, context).map_err(|problem| problem.at(file.place.clone()))?;
            dotenv::read(&source, &[variables, &own], &mut found, context)?;
        }
    }
    found.retain(|name, _| !unset.contains(&name));
    found.extend(own);
    Ok(found)
}

fn truth(node: &Node) -> Parsed<bool> {
    match node.text()?.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" => Ok(false),
        _ => Err(node.problem("expected `true` or `false`")),
    }
}

fn strings(nodes: &[Node]) -> Parsed<Vec<Value>> {
    nodes.iter().map(|node| node.text().map(Value::verbatim)).collect()
}

struct Translation<'a> {
    build: &'a Node,
    settings: Settings,
    context: &'a Context<'a>,
}

impl Translation<'_> {
    /// Adds to an attribute what `origin` gives it.
    fn add(&mut self, attribute: &str, origin: &Node, value: Value) -> Parsed<()> {
        let Some(spec) = Kind::Target.attribute(attribute) else { return Ok(()) };
        let place = Some(origin.place.clone());
        let value = (spec.canonical)(&value)
            .map_err(|problem| within(attribute)(problem).at(place.clone()))?;
        self.settings.combine(Setting { spec, value, place }, true, &self.context.budget)
    }

    fn add_list(&mut self, attribute: &str, origin: &Node, items: Vec<Value>) -> Parsed<()> {
        if items.is_empty() { Ok(()) } else { self.add(attribute, origin, Value::tuple(items)) }
    }

    fn origin(&self, key: &str) -> Node {
        Node::new(Data::Null, &self.build.get(key).unwrap_or(self.build).place)
    }

    fn plain_keys(&mut self) -> Parsed<()> {
        let build = self.build;
        if let (Some(_), Some(inline)) =
            (build.text_at("dockerfile")?, build.get("dockerfile_inline"))
        {
            return Err(
                inline.problem("a build has `dockerfile` or `dockerfile_inline`, but not both")
            );
        }
        for key in ["context", "dockerfile", "dockerfile_inline", "network", "target"] {
            if let Some(text) = build.text_at(key)? {
                self.add(&key.replace('_', "-"), &self.origin(key), Value::verbatim(text))?;
            }
        }
        for key in ["tags", "platforms", "cache_from", "cache_to"] {
            self.add_list(
                &key.replace('_', "-"),
                &self.origin(key),
                strings(build.list_at(key)?)?,
            )?;
        }
        for key in ["no_cache", "pull"] {
            if build.get(key).map(truth).transpose()? == Some(true) {
                self.add(&key.replace('_', "-"), &self.origin(key), true.into())?;
            }
        }
        for key in ["sbom", "provenance"] {
            let entry = build.text_at(key)?.and_then(|option| attest_option(key, option));
            self.add_list(
                "attest",
                &self.origin(key),
                entry.into_iter().map(Value::from).collect(),
            )?;
        }
        Ok(())
    }

    /// Adds a mapping, of whose entries `value` may leave some out.
    fn add_map(
        &mut self,
        attribute: &str,
        parent: &Node,
        key: &str,
        value: impl Fn(&str, Option<&str>) -> Parsed<Option<String>>,
    ) -> Parsed<()> {
        let mut entries = Entries::new();
        for (name, node) in parent.map_at(key)? {
            let written = (!node.is_absent()).then(|| node.text()).transpose()?;
            let value = value(name, written).map_err(|problem| problem.at(node.place.clone()))?;
            entries.extend(value.map(|value| (name.as_str().into(), Value::verbatim(&value))));
        }
        parent.get(key).map_or(Ok(()), |origin| self.add(attribute, origin, Value::object(entries)))
    }

    fn maps(&mut self, environment: &Variables, variables: &Variables, model: &Node) -> Parsed<()> {
        let build = self.build;
        self.add_map("args", build, "args", |name, value| {
            Ok(value
                .map(str::to_owned)
                .or_else(|| environment.get(name).or(variables.get(name)).cloned()))
        })?;
        self.add_map("labels", build, "labels", |_, value| {
            Ok(Some(value.unwrap_or_default().to_owned()))
        })?;
        // Those of `x-bake` come first, since the build's own win.
        if let Some(extension) = build.get("x-bake") {
            self.add_map("contexts", extension, "contexts", |_, value| {
                Ok(value.map(named_context))
            })?;
        }
        self.add_map("contexts", build, "additional_contexts", |_, value| {
            let is_built = |name: &str| {
                model
                    .get("services")
                    .and_then(|services| services.get(name)?.get("build"))
                    .is_some()
            };
            match value
                .and_then(|value| value.strip_prefix("service:"))
                .filter(|name| !is_built(name))
            {
                Some(name) => {
                    Err(Problem::invalid(format!("there is no service `{name}` with a `build`")))
                }
                None => Ok(value.map(named_context)),
            }
        })?;
        let mut hosts = BTreeMap::<&str, IndexSet<&str>>::new();
        for entry in build.list_at("extra_hosts")? {
            let text = entry.text()?;
            let pair =
                text.split_once('=').or(text.split_once(':')).filter(|(host, _)| !host.is_empty());
            let (host, addresses) = pair.ok_or_else(|| entry.problem("expected `HOST=ADDRESS`"))?;
            hosts
                .entry(host)
                .or_default()
                .extend(addresses.split(',').map(|address| address.trim_matches(['[', ']'])));
        }
        let hosts = hosts
            .into_iter()
            .map(|(host, addresses)| (host.into(), Vec::from_iter(addresses).join(",").into()));
        self.add("extra-hosts", &self.origin("extra_hosts"), Value::object(hosts.collect()))
    }

    fn limits(&mut self) -> Parsed<()> {
        let build = self.build;
        if let Some(size) = build.get("shm_size") {
            let bytes = units::parse_size(size.text()?)
                .map_err(|problem| problem.at(size.place.clone()))?;
            if bytes > 0 {
                self.add("shm-size", size, docker_size(bytes).into())?;
            }
        }
        let limit = |(name, limit): (&String, &Node)| {
            let [soft, hard] =
                ["soft", "hard"].map(|bound| limit.get(bound).unwrap_or(limit).text());
            Ok(format!("{name}={}:{}", soft?, hard?).into())
        };
        self.add_list(
            "ulimits",
            &self.origin("ulimits"),
            build.map_at("ulimits")?.map(limit).collect::<Parsed<_>>()?,
        )
    }

    fn credentials(&mut self, model: &Node) -> Parsed<()> {
        let build = self.build;
        let key = |(id, path): (&String, &Node)| match path.is_absent() {
            true => Ok(Value::verbatim(id)),
            false => Ok(Value::object(
                [
                    ("id".into(), id.as_str().into()),
                    ("paths".into(), Value::strings([path.text()?])),
                ]
                .into(),
            )),
        };
        self.add_list(
            "ssh",
            &self.origin("ssh"),
            build.map_at("ssh")?.map(key).collect::<Parsed<_>>()?,
        )?;
        let secrets = build.list_at("secrets")?.iter().map(|entry| secret(entry, model));
        self.add_list("secret", &self.origin("secrets"), secrets.collect::<Parsed<_>>()?)
    }

    fn extension(&mut self, extension: &Node) -> Parsed<()> {
        for (key, node) in
            self.build.map_at("x-bake")?.filter(|(key, _)| extension.get(key).is_some())
        {
            match (key.as_str(), &node.data) {
                ("contexts", _) => {}
                ("pull" | "no-cache", _) => self.add(key, node, truth(node)?.into())?,
                (key, _) if !EXTENSION_LISTS.contains(&key) => {
                    let known = EXTENSION_LISTS.into_iter().chain(["contexts", "pull", "no-cache"]);
                    self.context.warn(
                        node.problem(format!("`x-bake` has no key `{key}`")).suggest(key, known),
                    );
                }
                (_, Data::List(items)) => self.add_list(key, node, strings(items)?)?,
                _ => self.add_list(
                    key,
                    node,
                    node.text()?.split_whitespace().map(Value::verbatim).collect(),
                )?,
            }
        }
        Ok(())
    }
}

fn named_context(context: &str) -> String {
    match context.split_once(':') {
        Some(("service" | "target", name)) => format!("target:{}", name.replace('.', "_")),
        _ => context.to_owned(),
    }
}

fn secret(entry: &Node, model: &Node) -> Parsed<Value> {
    let id = entry.get("source").unwrap_or(entry).text()?;
    let Some((_, declared)) = model.map_at("secrets")?.find(|(name, _)| *name == id) else {
        let known = model.map_at("secrets")?.map(|(name, _)| name.as_str());
        return Err(entry
            .problem(format!("the top-level `secrets` has no `{id}`"))
            .suggest(id, known));
    };
    let (file, variable) = (declared.text_at("file")?, declared.text_at("environment")?);
    if file.or(variable).is_none() {
        return Err(declared.problem(format!(
            "to be used in a build, the secret `{id}` needs `file` or `environment`"
        )));
    }
    let fields = [("id", Some(id)), ("src", file), ("env", variable)];
    Ok(Value::object(
        fields.map(|(key, text)| (key.into(), Value::verbatim(text.unwrap_or_default()))).into(),
    ))
}

/// Such as `1.5GiB`, with four significant digits, as Docker writes it.
fn docker_size(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.ilog(1024);
    let rounded: f64 =
        format!("{:.3e}", bytes as f64 / 1024f64.powi(power as i32)).parse().unwrap_or_default();
    format!("{rounded}{}", UNITS[power as usize])
}
