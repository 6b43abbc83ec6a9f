//! The draft for a project with a setup.py, which stays the authority on what its wheel holds.

use anyhow::{Result, bail};
use regex::Regex;

use super::sources::Sources;
use super::{DEFINITION, DOCKERFILE, Draft, fill, package_name, project_name, requirements};
use crate::error::Problem;
use crate::paths::name_of;

const HELPER: &str = "vbake_setup.py";
const BUILD_SETTINGS: [&str; 3] = ["setup.py", "setup.cfg", "pyproject.toml"];
pub const TEST_SETTINGS: [&str; 5] =
    ["conftest.py", "pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini"];

pub fn draft(sources: &Sources, given: Option<String>) -> Result<Draft> {
    let declared = super::declared_name(sources)?;
    let settings = BUILD_SETTINGS.map(|file| sources.text(file)).join("\n");
    let packages = sources.packages();
    let package =
        main_package(sources, &packages, given.as_deref(), declared.as_deref(), &settings)?;
    let plugins = match package {
        Some(folder) => {
            let is_taken =
                ["plugin", "plugin.py"].iter().any(|it| sources.has(&format!("{folder}/{it}")));
            format!("{}/{}", name_of(folder), if is_taken { "_plugin" } else { "plugin" })
        }
        // The project's own name is likely to be that of its extension.
        None => format!("{}_plugin", package_name(&project_name(sources, declared.or(given))?)),
    };
    let loader = plugins.replace('/', ".");
    let tests = ["tests", "test"].into_iter().find(|it| !sources.python_files(it).is_empty());
    let test_inputs = TEST_SETTINGS.into_iter().filter(|file| sources.has(file));
    let values = [
        ("@PLUGINS@", plugins.as_str()),
        ("@LOADER@", &loader),
        ("@TESTS@", tests.unwrap_or_default()),
        ("@TEST_INPUTS@", &list(tests.into_iter().chain(test_inputs))),
        ("@UNCOMPILED@", &list(uncompiled(sources, &packages, tests, &settings))),
        ("@REQUIREMENTS@", &list(requirements::guess(sources, tests))),
    ];
    let mut definition = include_str!("templates/setup.hcl.in").to_owned();
    definition.extend(tests.map(|_| include_str!("templates/tests.hcl.in")));
    let dockerfile =
        [include_str!("templates/Dockerfile.in"), include_str!("templates/packages.Dockerfile.in")];
    let files = vec![
        (HELPER.into(), include_str!("templates/vbake_setup.py.in").into()),
        (DOCKERFILE.into(), dockerfile.concat()),
        (DEFINITION.into(), fill(&definition, &values)),
    ];

    let mut notes = loads_by_path(sources, &packages, &loader);
    if settings.contains("CUDAExtension") {
        notes.push(format!(
            "setup.py has GPU code, and {DOCKERFILE} has torch for the CPU only. To build that \
             code, start it from an image with the GPU's torch and compiler."
        ));
    }
    Ok(Draft { files, notes })
}

/// The folder of the package that gets the loader, if there is any package.
fn main_package<'a>(
    sources: &Sources,
    packages: &'a [String],
    given: Option<&str>,
    declared: Option<&str>,
    settings: &str,
) -> Result<Option<&'a String>> {
    let named = |name: &str| {
        packages.iter().find(|folder| package_name(name_of(folder)) == package_name(name))
    };
    if let Some(found) = given.and_then(named).or(declared.and_then(named)) {
        return Ok(Some(found));
    }
    let is_quoted =
        |folder: &&String| matches(&format!(r#"["']{}["'.]"#, name_of(folder)), settings);
    let quoted: Vec<_> = packages.iter().filter(is_quoted).collect();
    match (packages, &quoted[..], named(&super::folder_name(sources))) {
        ([], ..) => Ok(None),
        ([only], ..) | (_, &[only], _) | (_, _, Some(only)) => Ok(Some(only)),
        ([first, ..], ..) => {
            let message = format!("cannot tell the main package among `{}`", packages.join("`, `"));
            let hint = format!("name it, as in `vbake init {}`", name_of(first));
            bail!(Problem::invalid(message).hint(hint))
        }
    }
}

/// Patterns that take from the inputs what `build_ext` shows no sign of reading.
fn uncompiled(
    sources: &Sources,
    packages: &[String],
    tests: Option<&str>,
    settings: &str,
) -> Vec<String> {
    let mut patterns = vec![format!("!{HELPER}")];
    patterns.extend(tests.map(|folder| format!("!{folder}/**/*.py")));
    for folder in packages {
        let imports = format!(r#"\b(import|from|attr *[:=])[ "']*{}\b"#, name_of(folder));
        if !matches(&imports, settings) {
            patterns.push(format!("!{folder}/**/*.py"));
            let files = sources.python_files(folder).into_iter();
            patterns.extend(files.filter(|file| {
                // Every subpackage has an `__init__.py`, but the version is in the top one.
                let is_inner =
                    file.ends_with("/__init__.py") && *file != format!("{folder}/__init__.py");
                !is_inner && matches(&format!(r"\b{}", regex::escape(name_of(file))), settings)
            }));
        }
    }
    patterns
}

/// A stand-in serves an import, but nothing can serve code that opens the library's old path.
fn loads_by_path(sources: &Sources, packages: &[String], loader: &str) -> Vec<String> {
    let call = Regex::new(r"^[^#]*\b(ops|classes)\.load_library\(").expect("it is valid");
    let mut notes = Vec::new();
    for file in packages.iter().flat_map(|folder| sources.python_files(folder)) {
        let text = sources.text(&file);
        if let Some(index) = text.lines().position(|line| call.is_match(line)) {
            notes.push(format!(
                "{file}:{} loads a library by its path, but the wheel has one for each torch. \
                 Replace the search and the call with `from {loader} import load; load()`.",
                index + 1
            ));
        }
    }
    notes
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

/// A list of strings in HCL.
fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |item: &str| {
        serde_json::Value::from(item).to_string().replace("${", "$${").replace("%{", "%%{")
    };
    let items: Vec<_> = items.into_iter().map(|item| quote(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}
