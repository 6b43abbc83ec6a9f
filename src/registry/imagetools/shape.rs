//! JSON seen as the Go types that a `--format` template expects, with their names and zero values.

use std::borrow::Cow;
use std::fmt;

use serde::ser::{Serialize, Serializer};
use serde_json::Value as Json;

use crate::error::Problem;

pub enum Shape {
    Any,
    Text,
    Flag,
    Time,
    List(&'static Shape),
    Map(&'static Shape),
    Struct(&'static [Field]),
}

/// Its name in a template, its key in JSON, its shape, and when `json` writes it.
pub struct Field(&'static str, &'static str, &'static Shape, Written);

#[derive(PartialEq)]
enum Written {
    Always,
    IfSet,
    Never,
}

const fn always(name: &'static str, key: &'static str, shape: &'static Shape) -> Field {
    Field(name, key, shape, Written::Always)
}

const fn if_set(name: &'static str, key: &'static str, shape: &'static Shape) -> Field {
    Field(name, key, shape, Written::IfSet)
}

const TEXTS: Shape = Shape::List(&Shape::Text);
const LABELS: Shape = Shape::Map(&Shape::Text);

const PLATFORM: Shape = Shape::Struct(&[
    always("Architecture", "architecture", &Shape::Text),
    always("OS", "os", &Shape::Text),
    if_set("OSVersion", "os.version", &Shape::Text),
    if_set("OSFeatures", "os.features", &TEXTS),
    if_set("Variant", "variant", &Shape::Text),
]);

const DESCRIPTOR: Shape = Shape::Struct(&[
    always("MediaType", "mediaType", &Shape::Text),
    always("Digest", "digest", &Shape::Text),
    always("Size", "size", &Shape::Any),
    if_set("URLs", "urls", &TEXTS),
    if_set("Annotations", "annotations", &LABELS),
    if_set("Platform", "platform", &PLATFORM),
    if_set("ArtifactType", "artifactType", &Shape::Text),
]);

const MANIFEST: Shape = Shape::Struct(&[
    if_set("SchemaVersion", "schemaVersion", &Shape::Any),
    always("MediaType", "mediaType", &Shape::Text),
    always("Digest", "digest", &Shape::Text),
    always("Size", "size", &Shape::Any),
    if_set("Manifests", "manifests", &Shape::List(&DESCRIPTOR)),
    if_set("Annotations", "annotations", &LABELS),
]);

const CONFIG: Shape = Shape::Struct(&[
    if_set("User", "User", &Shape::Text),
    if_set("ExposedPorts", "ExposedPorts", &Shape::Map(&Shape::Struct(&[]))),
    if_set("Env", "Env", &TEXTS),
    if_set("Entrypoint", "Entrypoint", &TEXTS),
    if_set("Cmd", "Cmd", &TEXTS),
    if_set("Volumes", "Volumes", &Shape::Map(&Shape::Struct(&[]))),
    if_set("WorkingDir", "WorkingDir", &Shape::Text),
    if_set("Labels", "Labels", &LABELS),
    if_set("StopSignal", "StopSignal", &Shape::Text),
    if_set("ArgsEscaped", "ArgsEscaped", &Shape::Flag),
]);

const ROOT_FS: Shape =
    Shape::Struct(&[always("Type", "type", &Shape::Text), always("DiffIDs", "diff_ids", &TEXTS)]);

const HISTORY: Shape = Shape::Struct(&[
    if_set("Created", "created", &Shape::Time),
    if_set("CreatedBy", "created_by", &Shape::Text),
    if_set("Author", "author", &Shape::Text),
    if_set("Comment", "comment", &Shape::Text),
    if_set("EmptyLayer", "empty_layer", &Shape::Flag),
]);

const IMAGE: Shape = Shape::Struct(&[
    if_set("Created", "created", &Shape::Time),
    if_set("Author", "author", &Shape::Text),
    always("Architecture", "architecture", &Shape::Text),
    always("OS", "os", &Shape::Text),
    if_set("OSVersion", "os.version", &Shape::Text),
    if_set("OSFeatures", "os.features", &TEXTS),
    if_set("Variant", "variant", &Shape::Text),
    always("Config", "config", &CONFIG),
    always("RootFS", "rootfs", &ROOT_FS),
    if_set("History", "history", &Shape::List(&HISTORY)),
]);

const PROVENANCE: Shape = Shape::Struct(&[if_set("SLSA", "SLSA", &Shape::Any)]);

const SBOM: Shape = Shape::Struct(&[
    if_set("SPDX", "SPDX", &Shape::Any),
    if_set("AdditionalSPDXs", "AdditionalSPDXs", &Shape::List(&Shape::Any)),
]);

pub const ONE_PLATFORM: Shape = Shape::Struct(&[
    always("Name", "name", &Shape::Text),
    always("Manifest", "manifest", &MANIFEST),
    if_set("Image", "image", &IMAGE),
    Field("Provenance", "provenance", &PROVENANCE, Written::Never),
    Field("SBOM", "sbom", &SBOM, Written::Never),
]);

pub const SEVERAL_PLATFORMS: Shape = Shape::Struct(&[
    always("Name", "name", &Shape::Text),
    always("Manifest", "manifest", &MANIFEST),
    if_set("Image", "image", &Shape::Map(&IMAGE)),
    Field("Provenance", "provenance", &Shape::Map(&PROVENANCE), Written::Never),
    Field("SBOM", "sbom", &Shape::Map(&SBOM), Written::Never),
]);

/// A part of the data, or a plain value that the template made. `null` is its shape's zero value.
#[derive(Clone)]
pub struct Value<'a> {
    pub json: Cow<'a, Json>,
    shape: &'static Shape,
}

impl<'a> Value<'a> {
    pub fn new(json: &'a Json, shape: &'static Shape) -> Self {
        Self { json: Cow::Borrowed(json), shape }
    }

    pub fn plain(json: impl Into<Json>) -> Self {
        Self { json: Cow::Owned(json.into()), shape: &Shape::Any }
    }

    fn data(&self) -> &'a Json {
        match self.json {
            Cow::Borrowed(json) => json,
            Cow::Owned(_) => &Json::Null,
        }
    }

    fn element_shape(&self) -> &'static Shape {
        match self.shape {
            Shape::List(element) | Shape::Map(element) => element,
            _ => &Shape::Any,
        }
    }

    /// What `.name` gives.
    pub fn field(&self, name: &str) -> Result<Self, Problem> {
        let unknown = || Problem::invalid(format!("there is no field `{name}`"));
        match self.shape {
            Shape::Struct(fields) => match fields.iter().find(|field| field.0 == name) {
                Some(Field(_, key, shape, _)) => Ok(Self::new(&self.data()[key], shape)),
                None => Err(unknown().suggest(name, fields.iter().map(|field| field.0))),
            },
            Shape::Map(_) | Shape::Any if self.json.is_object() || self.json.is_null() => {
                let found = self.data().get(name).map(|json| Self::new(json, self.element_shape()));
                Ok(found.unwrap_or(Self::plain(Json::Null)))
            }
            _ => Err(unknown()),
        }
    }

    /// What `index` gives.
    pub fn index(&self, key: &Self) -> Result<Self, Problem> {
        let is_map = matches!(self.shape, Shape::Map(_)) || self.json.is_object();
        let found = match &*key.json {
            Json::String(key) if is_map => Some(&self.data()[key]),
            key => key.as_u64().and_then(|position| self.data().get(position as usize)),
        };
        let found = found.map(|json| Self::new(json, self.element_shape()));
        found.ok_or_else(|| Problem::invalid(format!("there is nothing at the index `{key}`")))
    }

    /// The keys and values of a map, or the positions and items of a list.
    pub fn entries(&self) -> Vec<(Self, Self)> {
        let entry = |key: Json, json| (Self::plain(key), Self::new(json, self.element_shape()));
        let listed = self.data().as_array().into_iter().flatten().enumerate();
        let keyed = self.data().as_object().into_iter().flatten();
        let listed = listed.map(|(position, json)| entry(position.into(), json));
        listed.chain(keyed.map(|(key, json)| entry(key.as_str().into(), json))).collect()
    }

    pub fn is_set(&self) -> bool {
        match &*self.json {
            Json::Null => false,
            Json::Bool(flag) => *flag,
            Json::Number(number) => number.as_f64() != Some(0.0),
            Json::String(text) => !text.is_empty(),
            Json::Array(items) => !items.is_empty(),
            Json::Object(map) => !map.is_empty() || matches!(self.shape, Shape::Struct(_)),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spaced = |show: fn(&Self, &Self) -> String| {
            self.entries().iter().map(|(key, value)| show(key, value)).collect::<Vec<_>>().join(" ")
        };
        match (self.shape, &*self.json) {
            (Shape::Struct(fields), _) => {
                let fields = fields.iter().map(|field| Self::new(&self.data()[field.1], field.2));
                write!(f, "{{{}}}", fields.map(|v| v.to_string()).collect::<Vec<_>>().join(" "))
            }
            (Shape::List(_), _) | (_, Json::Array(_)) => {
                write!(f, "[{}]", spaced(|_, item| item.to_string()))
            }
            (Shape::Map(_), _) | (_, Json::Object(_)) => {
                write!(f, "map[{}]", spaced(|key, value| format!("{key}:{value}")))
            }
            (Shape::Time, Json::String(time)) => {
                f.write_str(&time.replace('T', " ").replace('Z', " +0000 UTC"))
            }
            (_, Json::String(text)) => f.write_str(text),
            (Shape::Text, Json::Null) => Ok(()),
            (Shape::Flag, Json::Null) => f.write_str("false"),
            (Shape::Time, Json::Null) => f.write_str("<nil>"),
            (_, Json::Null) => f.write_str("<no value>"),
            (_, scalar) => write!(f, "{scalar}"),
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.shape, &*self.json) {
            (Shape::Struct(fields), Json::Object(_)) => {
                serializer.collect_map(fields.iter().filter_map(|Field(_, key, shape, when)| {
                    let value = Self::new(&self.data()[key], shape);
                    let wanted =
                        *when == Written::Always || *when == Written::IfSet && value.is_set();
                    wanted.then_some((key, value))
                }))
            }
            (Shape::List(_), Json::Array(_)) => {
                serializer.collect_seq(self.entries().into_iter().map(|(_, item)| item))
            }
            (Shape::Map(_), Json::Object(_)) => serializer.collect_map(self.entries()),
            (Shape::Text, Json::Null) => serializer.serialize_str(""),
            (_, json) => json.serialize(serializer),
        }
    }
}
