//! The draft for a project that has no build of its own, or that is written for vbake's loader.

use anyhow::{Result, bail};

use super::project::Project;
use super::sources::Sources;
use super::{DEFINITION, Draft, fill};
use crate::error::Problem;

const DOCKERFILE: &str = "Dockerfile.torch";

const SETUP_BUILD: &str = "\
    python3 setup.py build_ext --build-lib build/extensions
    find build/extensions -name '*.so' -exec mv -t build {} +";

const PLAIN_BUILD: &str = "\
    prefix=$(python3 -c 'import sys; print(sys.prefix)')
    mkdir -p build
    g++ -std=c++17 -O2 -fPIC -shared -s -isystem $prefix/include \\
      -isystem $prefix/include/torch/csrc/api/include -isystem $prefix/include/python3.11 \\
      $(find csrc -name '*.cpp' -o -name '*.cc' | sort) \\
      -L$prefix/lib -lc10 -ltorch_cpu -o build/libops.so";

/// Whether vbake compiles and packs the project itself, and not through a build backend.
pub fn suits(sources: &Sources, project: &Project) -> bool {
    let builds_itself = sources.has("setup.py") || project.compiles;
    let is_empty = || !project.has_native_source && !sources.has_python_source();
    match builds_itself {
        true => sources.has("setup.py") && calls_loader(sources, project),
        false => sources.has("csrc") || is_empty(),
    }
}

fn calls_loader(sources: &Sources, project: &Project) -> bool {
    project.name().is_some_and(|name| {
        let folder = package_folder(sources, &package_name(name));
        let has_own = ["plugin.py", "plugin/__init__.py"].map(|it| format!("{folder}/{it}"));
        let text = sources.text(&format!("{folder}/__init__.py"));
        (text.contains(".plugin import") || text.contains("import plugin"))
            && !has_own.iter().any(|path| sources.has(path))
    })
}

pub fn draft(sources: &Sources, project: &Project, given: Option<String>) -> Result<Draft> {
    let declared = project.name().map(str::to_owned);
    if declared.is_none() && sources.has("pyproject.toml") {
        let problem = Problem::invalid("`pyproject.toml` names no project");
        bail!(problem.hint("give it a `[project]` table with a `name` and a `version`"));
    }
    let name = project_name(sources, declared.or(given))?;
    let package = package_name(&name);
    let folder = package_folder(sources, &package);
    let (has_setup, has_package) = (sources.has("setup.py"), sources.has(&folder));
    let needs_sample = !has_setup && !sources.has("csrc");

    let (inputs, build) = match has_setup {
        true => (r#"["*", "!build", "!pyproject.toml", "!vbake.hcl"]"#, SETUP_BUILD),
        false => (r#"["csrc"]"#, PLAIN_BUILD),
    };
    let check = match needs_sample {
        true => {
            &format!("import torch; assert torch.ops.{package}.double(torch.ones(3)).sum() == 6")
        }
        false => "print(plugin.variants())",
    };
    let values = [
        ("@INPUTS@", inputs),
        ("@BUILD@", build),
        ("@CHECK@", check),
        ("@NAME@", &name),
        ("@PACKAGE@", &package),
    ];
    let files = [
        (true, "pyproject.toml", include_str!("templates/pyproject.toml.in")),
        (!has_package, &format!("{folder}/__init__.py"), include_str!("templates/package.py.in")),
        (needs_sample, "csrc/ops.cpp", include_str!("templates/ops.cpp.in")),
        (true, DOCKERFILE, include_str!("templates/Dockerfile.in")),
        (true, DEFINITION, include_str!("templates/vbake.hcl.in")),
    ];
    let files = files.into_iter().filter(|(is_wanted, path, _)| *is_wanted && !sources.has(path));
    let files = files.map(|(_, path, template)| (path.to_owned(), fill(template, &values)));
    let note = has_package.then(|| {
        format!(
            "In {folder}/__init__.py, load the operators with `from .plugin import load; load()`, \
             or an extension module with `.plugin.import_module(\"_C\")`."
        )
    });
    Ok(Draft { files: files.collect(), notes: note.into_iter().collect() })
}

fn package_name(project: &str) -> String {
    project.to_ascii_lowercase().replace(['-', '.'], "_")
}

fn package_folder(sources: &Sources, package: &str) -> String {
    Some(format!("src/{package}")).filter(|it| sources.has(it)).unwrap_or(package.to_owned())
}

fn folder_name(sources: &Sources) -> String {
    sources.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn project_name(sources: &Sources, known: Option<String>) -> Result<String> {
    let name = known.unwrap_or_else(|| folder_name(sources));
    // It also has to serve as a Python package and a C++ namespace.
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.ends_with(|last: char| last.is_ascii_alphanumeric())
        && name.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each));
    if !is_valid {
        let problem = Problem::invalid(format!("`{name}` cannot name a Python package"));
        bail!(problem.hint("choose a name such as `my-ops`, as in `vbake init my-ops`"));
    }
    Ok(name)
}
