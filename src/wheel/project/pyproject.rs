//! The `[project]` table of `pyproject.toml`, with the place of every value that can be wrong.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use super::ProjectFolder;
use crate::error::{Place, Problem, SourceFile};
use crate::wheel::name::normal_version;

const LARGEST_FILE: usize = 4 << 20;

pub type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Project {
    pub name: Text,
    version: Option<Text>,
    pub description: Option<Text>,
    pub readme: Option<Spanned<Readme>>,
    pub requires_python: Option<Text>,
    pub license: Option<Spanned<Licence>>,
    pub license_files: Option<Vec<Text>>,
    #[serde(default)]
    pub authors: Vec<Spanned<Person>>,
    #[serde(default)]
    pub maintainers: Vec<Spanned<Person>>,
    #[serde(default)]
    pub keywords: Vec<Text>,
    #[serde(default)]
    pub classifiers: Vec<Text>,
    #[serde(default)]
    pub urls: BTreeMap<Text, Text>,
    #[serde(default)]
    pub scripts: BTreeMap<Text, Text>,
    #[serde(default)]
    pub gui_scripts: BTreeMap<Text, Text>,
    #[serde(default)]
    pub entry_points: BTreeMap<Text, BTreeMap<Text, Text>>,
    #[serde(default)]
    pub dependencies: Vec<Text>,
    #[serde(default)]
    pub optional_dependencies: BTreeMap<Text, Vec<Text>>,
    #[serde(default)]
    pub import_names: Vec<Text>,
    #[serde(default)]
    pub import_namespaces: Vec<Text>,
    #[serde(default)]
    dynamic: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "kebab-case", deny_unknown_fields)]
#[serde(expecting = "expected a path, or a table with `file` or `text`, and `content-type`")]
pub enum Readme {
    Path(String),
    File { file: String, content_type: Option<String> },
    Text { text: String, content_type: Option<String> },
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected an SPDX expression, or a table with `file` or `text`")]
pub enum Licence {
    Expression(String),
    File { file: String },
    Text { text: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    pub name: Option<String>,
    pub email: Option<String>,
}

pub struct Pyproject {
    pub project: Project,
    source: Arc<SourceFile>,
}

impl Pyproject {
    pub fn read(folder: &ProjectFolder) -> Result<Self> {
        const USE_BASE: &str = "or build the wheel in a job, and name that job in `base`";
        #[derive(Deserialize)]
        struct File {
            project: Option<Project>,
        }
        let shown = folder.shown.join("pyproject.toml");
        let name = shown.strip_prefix(".").unwrap_or(&shown).display().to_string();
        if !folder.path.join("pyproject.toml").exists() {
            let hint = format!("write one with a `[project]` table, {USE_BASE}");
            return Err(Problem::invalid(format!("there is no `{name}`")).hint(hint).into());
        }
        let bytes = folder.read("pyproject.toml")?;
        if bytes.len() > LARGEST_FILE {
            return Err(Problem::invalid(format!("`{name}` is larger than 4 MiB")).into());
        }
        let source = Arc::new(SourceFile { text: utf8(bytes, &name)?, name });
        let place = |range| Place { file: source.clone(), range };
        let file: File = toml::from_str(&source.text).map_err(|error| {
            Problem::invalid(error.message()).at(place(error.span().unwrap_or_default()))
        })?;
        let project = file.project.ok_or_else(|| {
            Problem::invalid(format!("`{}` has no `[project]` table", source.name))
                .hint(format!("add one, {USE_BASE}"))
        })?;
        if let Some(field) = project.dynamic.iter().find(|field| field.get_ref() != "version") {
            let message =
                format!("`{}` is dynamic, and vbake runs no build backend", field.get_ref());
            let hint = format!("write it in `[project]`, {USE_BASE}");
            return Err(Problem::invalid(message).at(place(field.span())).hint(hint).into());
        }
        Ok(Self { project, source })
    }

    pub fn place<T>(&self, value: &Spanned<T>) -> Place {
        Place { file: self.source.clone(), range: value.span() }
    }

    pub fn invalid<T>(&self, value: &Spanned<T>, message: impl Into<String>) -> Problem {
        Problem::invalid(message).at(self.place(value))
    }

    pub fn version(&self) -> Result<String, Problem> {
        let Some(version) = &self.project.version else {
            let blamed = self.project.dynamic.first().unwrap_or(&self.project.name);
            return Err(self
                .invalid(blamed, "the project has no static version")
                .hint("set `version` in `[project]`, or in the wheel block"));
        };
        normal_version(version.get_ref()).map_err(|problem| problem.at(self.place(version)))
    }
}

/// Text as users save it: with or without a byte order mark, and with either line ending.
pub fn utf8(bytes: Vec<u8>, name: &str) -> Result<String, Problem> {
    let text = String::from_utf8(bytes)
        .map_err(|_| Problem::invalid(format!("`{name}` is not UTF-8")).hint("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
