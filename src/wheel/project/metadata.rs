//! METADATA, from a project's table.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Result, bail};
use pep508_rs::{ExtraName, VersionOrUrl};
use regex::Regex;
use toml::Spanned;

use super::pyproject::{Licence, Person, Pyproject, Readme, Text, utf8};
use super::{ProjectFolder, spdx};
use crate::error::Problem;
use crate::wheel::requirement;

pub fn render(
    pyproject: &Pyproject,
    folder: &ProjectFolder,
    version: &str,
    licences: &BTreeSet<String>,
) -> Result<String> {
    let project = &pyproject.project;
    let mut out = Headers { pyproject, folder, text: String::new() };
    let has_import_names =
        !(project.import_names.is_empty() && project.import_namespaces.is_empty());
    out.push("Metadata-Version", if has_import_names { "2.5" } else { "2.4" });
    out.push("Name", project.name.get_ref());
    out.push("Version", version);
    out.each("Summary", &project.description)?;
    out.keywords()?;
    out.people("Author", &project.authors)?;
    out.people("Maintainer", &project.maintainers)?;
    out.licence()?;
    licences.iter().for_each(|path| out.push("License-File", path));
    out.each("Classifier", &project.classifiers)?;
    for (label, url) in &project.urls {
        out.push("Project-URL", &format!("{}, {}", out.value(label)?, out.value(url)?));
    }
    out.import_names()?;
    out.requirements()?;
    out.readme()?;
    Ok(out.text)
}

struct Headers<'a> {
    pyproject: &'a Pyproject,
    folder: &'a ProjectFolder<'a>,
    text: String,
}

impl Headers<'_> {
    fn push(&mut self, name: &str, value: &str) {
        self.text.extend([name, ": ", value, "\n"]);
    }

    /// `text`, unless a line break in it would begin another header.
    fn line<'t, T>(&self, whole: &Spanned<T>, text: &'t str) -> Result<&'t str, Problem> {
        let is_break =
            |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}' | '\u{2029}');
        if text.trim().contains(is_break) {
            return Err(self.pyproject.invalid(whole, "this value must be one line"));
        }
        Ok(text.trim())
    }

    fn value<'t>(&self, text: &'t Text) -> Result<&'t str, Problem> {
        self.line(text, text.get_ref())
    }

    fn each<'t>(&mut self, name: &str, values: impl IntoIterator<Item = &'t Text>) -> Result<()> {
        for value in values {
            self.push(name, self.value(value)?);
        }
        Ok(())
    }

    fn file<T>(&self, named_by: &Spanned<T>, path: &str) -> Result<String> {
        if !self.folder.path.join(path).is_file() {
            bail!(self.pyproject.invalid(named_by, format!("the project has no file `{path}`")));
        }
        Ok(utf8(self.folder.read(path)?, path)?)
    }

    fn keywords(&mut self) -> Result<()> {
        let words = self.pyproject.project.keywords.iter().map(|word| self.value(word));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        if !words.is_empty() {
            self.push("Keywords", &words.join(","));
        }
        Ok(())
    }

    fn people(&mut self, role: &str, people: &[Spanned<Person>]) -> Result<()> {
        let (mut names, mut addresses) = (Vec::new(), Vec::new());
        for person in people {
            let Person { name, email } = person.get_ref();
            let [name, email] = [name, email]
                .map(|text| text.as_deref().map(|text| self.line(person, text)).transpose());
            match (name?, email?) {
                (Some(name), Some(email)) => {
                    addresses.push(format!("{} <{email}>", display_name(name)))
                }
                (None, Some(email)) => addresses.push(email.to_owned()),
                (Some(name), None) => names.push(name.to_owned()),
                (None, None) => {
                    bail!(self.pyproject.invalid(person, "a person needs a `name` or an `email`"));
                }
            }
        }
        for (header, values) in [(role.to_owned(), names), (format!("{role}-email"), addresses)] {
            if !values.is_empty() {
                self.push(&header, &values.join(", "));
            }
        }
        Ok(())
    }

    fn licence(&mut self) -> Result<()> {
        let Some(licence) = &self.pyproject.project.license else { return Ok(()) };
        let text = match licence.get_ref() {
            Licence::Expression(expression) => {
                let normal = spdx::normalize(expression).map_err(|cause| {
                    let message = format!("`{expression}` is not an SPDX expression: {cause}");
                    self.pyproject.invalid(licence, message).hint(
                        "write one such as `MIT OR BSD-3-Clause`, or `LicenseRef-Proprietary` for your own",
                    )
                })?;
                self.push("License-Expression", &normal);
                return Ok(());
            }
            Licence::File { file } => self.file(licence, file)?,
            Licence::Text { text } => text.clone(),
        };
        // Indented lines continue a header.
        let lines: Vec<_> = text.trim().split(|c: char| c.is_control() && c != '\t').collect();
        self.push("License", &lines.join("\n        "));
        Ok(())
    }

    fn import_names(&mut self) -> Result<()> {
        const KEYWORDS: &str = "False None True and as assert async await break class continue def \
            del elif else except finally for from global if import in is lambda nonlocal not or \
            pass raise return try while with yield";
        let pyproject = self.pyproject;
        let (names, namespaces) =
            (&pyproject.project.import_names, &pyproject.project.import_namespaces);
        let identifier = Regex::new(r"^[_\p{XID_Start}]\p{XID_Continue}*$")?;
        let is_identifier =
            |part: &str| identifier.is_match(part) && !KEYWORDS.split(' ').any(|word| word == part);
        for text in names.iter().chain(namespaces) {
            let (name, option) =
                text.get_ref().split_once(';').unwrap_or((text.get_ref(), "private"));
            if !name.trim().split('.').all(is_identifier) || option.trim() != "private" {
                let problem = pyproject.invalid(text, "this is not a name that Python imports");
                bail!(
                    problem.hint("write one such as `my_demo`, `my_demo.ops` or `_ops; private`")
                );
            }
        }
        if let Some(text) = namespaces.iter().find(|text| names.contains(text)) {
            bail!(pyproject.invalid(text, "this is in `import-names` too"));
        }
        self.each("Import-Name", names)?;
        self.each("Import-Namespace", namespaces)
    }

    fn requirements(&mut self) -> Result<()> {
        let pyproject = self.pyproject;
        if let Some(python) = &pyproject.project.requires_python {
            if requirement::version_range(python.get_ref()).is_none() {
                let problem = pyproject.invalid(python, "this is not a range of versions");
                bail!(problem.hint("write one such as `>=3.9`"));
            }
            // Not every installer takes an empty part.
            let parts = self.value(python)?.split(',').filter(|part| !part.trim().is_empty());
            self.push("Requires-Python", Vec::from_iter(parts).join(",").trim());
        }
        for requirement in &pyproject.project.dependencies {
            self.requirement(requirement, None)?;
        }
        for (extra, requirements) in &pyproject.project.optional_dependencies {
            let name = ExtraName::from_str(extra.get_ref())
                .map_err(|cause| pyproject.invalid(extra, cause.to_string()))?;
            self.push("Provides-Extra", name.as_ref());
            for requirement in requirements {
                self.requirement(requirement, Some(name.as_ref()))?;
            }
        }
        Ok(())
    }

    /// Keeps the user's own words: printing a parsed marker would rewrite it.
    fn requirement(&mut self, requirement: &Text, extra: Option<&str>) -> Result<()> {
        let text = self.value(requirement)?;
        let parsed = requirement::parse(text).map_err(|cause| {
            self.pyproject.invalid(requirement, format!("this is not a requirement: {cause}"))
        })?;
        // A URL may hold a semicolon, so the one that ends it follows a space.
        let is_url = matches!(parsed.version_or_url, Some(VersionOrUrl::Url(_)));
        let separator = if is_url { " ;" } else { ";" };
        let value = match (extra, text.split_once(separator)) {
            (None, _) => text.to_owned(),
            (Some(extra), None) => format!("{text}{separator} extra == \"{extra}\""),
            (Some(extra), Some((what, marker))) => {
                format!("{}{separator} ({}) and extra == \"{extra}\"", what.trim(), marker.trim())
            }
        };
        self.push("Requires-Dist", &value);
        Ok(())
    }

    fn readme(&mut self) -> Result<()> {
        let Some(readme) = &self.pyproject.project.readme else { return Ok(()) };
        let (text, path, content_type) = match readme.get_ref() {
            Readme::Path(file) => (self.file(readme, file)?, file.as_str(), &None),
            Readme::File { file, content_type } => {
                (self.file(readme, file)?, file.as_str(), content_type)
            }
            Readme::Text { text, content_type } => (text.clone(), "", content_type),
        };
        let extension = path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
        let usual = match extension.as_deref() {
            Some("md" | "markdown") => "text/markdown",
            Some("rst") => "text/x-rst",
            _ => "text/plain",
        };
        self.push(
            "Description-Content-Type",
            self.line(readme, content_type.as_deref().unwrap_or(usual))?,
        );
        self.text.extend(["\n", &text]);
        Ok(())
    }
}

/// A name as it must be written before an address.
fn display_name(name: &str) -> String {
    if name.contains(['(', ')', '<', '>', '@', ',', ':', ';', '.', '"', '[', ']', '\\']) {
        format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        name.to_owned()
    }
}
