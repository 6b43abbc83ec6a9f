//! `vbake init`: a first definition for a torch extension, and whatever else its project lacks.

mod requirements;
mod setup;
mod sources;

use std::process::ExitCode;

use anyhow::{Result, bail};

use self::sources::Sources;
use crate::environment::Environment;
use crate::error::Problem;
use crate::{atomic, ui};

const DEFINITION: &str = "vbake.hcl";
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

#[derive(clap::Args)]
#[command(after_help = "Example:\n  vbake init my-ops && vbake matrix")]
pub struct Args {
    /// The project's name, if pyproject.toml gives none [default: the folder's name].
    /// With a setup.py, its main package [default: found among the folders]
    name: Option<String>,
}

/// What is to be written and said, settled before any of it is.
struct Draft {
    /// Paths and texts. The definition comes last, so that a run which fails can be repeated.
    files: Vec<(String, String)>,
    notes: Vec<String>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let root = environment.working_dir();
    let sources = Sources(root);
    if sources.has(DEFINITION) {
        let problem = Problem::invalid(format!("there is already a `{DEFINITION}` here"));
        bail!(problem.hint("move it away to start again"));
    }
    let Draft { files, notes } = match sources.has("setup.py") && !is_made_for_vbake(&sources)? {
        true => setup::draft(&sources, args.name)?,
        false => draft(&sources, args.name)?,
    };
    for (path, text) in files.into_iter().filter(|(path, _)| !sources.has(path)) {
        atomic::write(&root.join(&path), text)?;
        ui::note(&format!("wrote {path}"));
    }
    notes.iter().for_each(|note| ui::note(note));
    ui::note("Next, `vbake matrix` builds the wheel into dist/.");
    Ok(ExitCode::SUCCESS)
}

/// Whether the project declares itself in pyproject.toml and already calls the loader.
fn is_made_for_vbake(sources: &Sources) -> Result<bool> {
    Ok(declared_name(sources)?.is_some_and(|name| {
        let folder = package_folder(sources, &package_name(&name));
        let has_own = ["plugin.py", "plugin/__init__.py"].map(|it| format!("{folder}/{it}"));
        let text = sources.text(&format!("{folder}/__init__.py"));
        (text.contains(".plugin import") || text.contains("import plugin"))
            && !has_own.iter().any(|path| sources.has(path))
    }))
}

/// The draft for a project that vbake packs by itself.
fn draft(sources: &Sources, given: Option<String>) -> Result<Draft> {
    let declared = declared_name(sources)?;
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
        true => "import torch; assert torch.ops.@PACKAGE@.double(torch.ones(3)).sum() == 6",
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
    let files = files.into_iter().filter(|(is_wanted, ..)| *is_wanted);
    let files = files.map(|(_, path, template)| (path.to_owned(), fill(template, &values)));
    let note = has_package.then(|| {
        format!(
            "In {folder}/__init__.py, load the operators with `from .plugin import load; load()`, \
             or an extension module with `.plugin.import_module(\"_C\")`."
        )
    });
    Ok(Draft { files: files.collect(), notes: note.into_iter().collect() })
}

fn fill(template: &str, values: &[(&str, &str)]) -> String {
    values.iter().fold(template.to_owned(), |text, (key, value)| text.replace(key, value))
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

fn declared_name(sources: &Sources) -> Result<Option<String>> {
    let path = sources.0.join("pyproject.toml");
    if !path.exists() {
        return Ok(None);
    }
    let table: toml::Table = toml::from_str(&fs_err::read_to_string(path)?)
        .map_err(|error| Problem::invalid(format!("cannot read `pyproject.toml`: {error}")))?;
    Ok(table.get("project").and_then(|project| project.get("name")?.as_str()).map(str::to_owned))
}
