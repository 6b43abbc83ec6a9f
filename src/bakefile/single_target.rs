//! A definition of one target whose attributes are given as data, as `vbake build` gives them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::{Catalog, MergedBlock};
use super::field::{Parsed, within};
use super::load::Context;
use super::settings::{Setting, Settings, text_at};
use super::{Bakefile, Kind, Request, Warned};
use crate::environment::Environment;
use crate::error::{Place, Problem, SourceFile};
use crate::hcl::Value;

/// Its texts are taken as they are, and not as templates.
#[derive(Clone, Default)]
pub struct SingleTarget {
    attributes: Vec<(&'static str, Value)>,
    /// Unlike bake's flags of these names, each adds its output whatever others there are.
    pub push: bool,
    pub load: bool,
}

impl SingleTarget {
    pub const NAME: &str = "build";

    pub fn text(&mut self, attribute: &'static str, text: Option<&str>) {
        let text = text.filter(|text| !text.is_empty());
        self.attributes.extend(text.map(|text| (attribute, Value::verbatim(text))));
    }

    pub fn switch(&mut self, attribute: &'static str, is_on: bool) {
        self.attributes.push((attribute, is_on.into()));
    }

    pub fn list(&mut self, attribute: &'static str, items: &[String]) {
        let items = items.iter().filter(|item| !item.is_empty()).map(|item| Value::verbatim(item));
        self.attributes.push((attribute, Value::tuple(items.collect())));
    }

    pub fn map(&mut self, attribute: &'static str, entries: &BTreeMap<String, String>) {
        let entries = entries.iter().map(|(key, value)| (key[..].into(), Value::verbatim(value)));
        self.attributes.push((attribute, Value::object(entries.collect())));
    }

    pub(super) fn catalog(&self, context: &Context) -> Parsed<Catalog> {
        let mut settings = Settings::new(Kind::Target);
        for (name, value) in &self.attributes {
            let spec = Kind::Target.attribute(name).expect("the caller names real attributes");
            let value = (spec.canonical)(value).map_err(within(name))?;
            settings.replace(Setting { spec, value, place: None });
        }
        settings.set("output", Value::tuple(self.outputs(settings.items("output"))));
        let file = Arc::new(SourceFile { name: Self::NAME.into(), text: String::new() });
        let block = MergedBlock { settings, matrix: None, place: Place { file, range: 0..0 } };
        let mut catalog = Catalog::default();
        catalog.merge(&Self::NAME.into(), block, context)?;
        Ok(catalog)
    }

    fn outputs(&self, given: &[Value]) -> Vec<Value> {
        let of_type = |kind: &str| Value::object([("type".into(), kind.into())].into());
        let is = |output: &Value, kind| text_at(output, "type") == Some(kind);
        let mut outputs = given.to_vec();
        if self.push {
            for image in outputs.iter_mut().filter(|output| is(output, "image")) {
                let mut options = image.entries().cloned().unwrap_or_default();
                options.insert("type".into(), "registry".into());
                *image = Value::object(options);
            }
            if !outputs.iter().any(|output| is(output, "registry")) {
                outputs.push(of_type("registry"));
            }
        }
        let loads = |output: &Value| is(output, "docker") && text_at(output, "dest").is_none();
        if self.load && !outputs.iter().any(loads) {
            outputs.push(of_type("docker"));
        }
        outputs
    }

    /// Resolves it, with the values of `--allow`. No file stands behind it, so nothing has a place.
    pub fn resolve(
        self,
        allow: Vec<String>,
        environment: &Environment,
    ) -> Parsed<Warned<Bakefile>> {
        let names = vec![Self::NAME.into()];
        let request = Request { single: Some(self), names, allow, ..Default::default() };
        let loaded = request.load(environment);
        let (mut bakefile, warnings) =
            loaded.map_err(|problem| Problem { place: None, ..problem })?;
        bakefile.steps.values_mut().for_each(|step| step.place = None);
        Ok((bakefile, warnings))
    }
}
