//! `vbake init`: a first definition for a torch extension, and whatever else its project lacks.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::environment::Environment;
use crate::error::Problem;
use crate::{atomic, ui};

const DEFINITION: &str = "vbake.hcl";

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
    /// The project's name, if pyproject.toml gives none [default: the folder's name]
    name: Option<String>,
}

pub fn run(args: Args, environment: &Environment) -> Result<ExitCode> {
    let root = environment.working_dir();
    let has = |path: &str| root.join(path).symlink_metadata().is_ok();
    if has(DEFINITION) {
        let problem = Problem::invalid(format!("there is already a `{DEFINITION}` here"));
        bail!(problem.hint("move it away to start again"));
    }
    let name = project_name(root, args.name)?;
    let package = name.to_ascii_lowercase().replace(['-', '.'], "_");
    let folder = Some(format!("src/{package}")).filter(|it| has(it)).unwrap_or(package.clone());
    let (has_setup, has_package) = (has("setup.py"), has(&folder));
    let needs_sample = !has_setup && !has("csrc");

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
    // The definition comes last, so that a run which fails can be repeated.
    let files = [
        (!has("pyproject.toml"), "pyproject.toml", include_str!("templates/pyproject.toml.in")),
        (!has_package, &format!("{folder}/__init__.py"), include_str!("templates/package.py.in")),
        (needs_sample, "csrc/ops.cpp", include_str!("templates/ops.cpp.in")),
        (!has("Dockerfile.torch"), "Dockerfile.torch", include_str!("templates/Dockerfile.in")),
        (true, DEFINITION, include_str!("templates/vbake.hcl.in")),
    ];
    for (_, path, template) in files.into_iter().filter(|(is_wanted, ..)| *is_wanted) {
        let fill = |text: String, (key, value): &(&str, &str)| text.replace(key, value);
        atomic::write(&root.join(path), values.iter().fold(template.to_owned(), fill))?;
        ui::note(&format!("wrote {path}"));
    }
    if has_package {
        ui::note(&format!(
            "In {folder}/__init__.py, load the operators with `from .plugin import load; load()`, \
             or an extension module with `.plugin.import_module(\"_C\")`."
        ));
    }
    ui::note("Next, `vbake matrix` builds the wheel into dist/.");
    Ok(ExitCode::SUCCESS)
}

fn project_name(root: &Path, given: Option<String>) -> Result<String> {
    let pyproject = root.join("pyproject.toml");
    let name = match given {
        _ if pyproject.exists() => declared_name(&fs_err::read_to_string(pyproject)?)?,
        Some(name) => name,
        None => root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
    };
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

fn declared_name(pyproject: &str) -> Result<String, Problem> {
    let table: toml::Table = toml::from_str(pyproject)
        .map_err(|error| Problem::invalid(format!("cannot read `pyproject.toml`: {error}")))?;
    let name = table.get("project").and_then(|project| project.get("name")?.as_str());
    name.map(str::to_owned).ok_or_else(|| {
        Problem::invalid("`pyproject.toml` names no project")
            .hint("give it a `[project]` table with a `name` and a `version`")
    })
}
