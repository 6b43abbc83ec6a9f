//! Writes the definition that builds a project with its own backend, and merges the wheels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fill;
use super::gpus::{Gpus, Kind};
use super::matrix::Matrix;
use super::pip::SECRET_VARIABLE;
use super::project::Project;
use super::settings::{Settings, TorchSource};
use crate::digest::Digest;
use crate::error::Problem;
use crate::wheel::{VENV_SCRIPT, parse_requirement};

const CHECK_GPU_COMPILER: &str = r#"    "python3 - ${join(" ", flatten(values(GPUS[gpu].targets)))} <<'EOF'\n", CHECK_GPU_COMPILER, "EOF\n",
"#;
const BUILD: &str = r#"    "python3 - venv <<'EOF'\n", MAKE_VENV, "EOF\n",
    "venv/bin/python - <<'EOF'\n", BUILD_WHEEL, "EOF\n",
"#;
const UNLESS_REUSED: &str = r#"    "if ! python3 - reuse <<'EOF'\n", SEVERAL_PYTHONS, "EOF\nthen\n",
"#;
const RETAG: &str = r#"    "fi\npython3 - retag <<'EOF'\n", SEVERAL_PYTHONS, "EOF\n",
"#;
const NEEDS: &str = r#"{ "project" = "project" }"#;
const NEEDS_FIRST_PYTHON: &str = r#"merge({ "project" = "project" }, python == PYTHONS[0] ? {} : {
    # The first Python's libraries are used again if its wheel's tag allows.
    "first-build" = step(torch, PYTHONS[0], gpu)
    "first-wheel" = "release${suffix(PYTHONS[0])}"
  })"#;

/// Where the definition finds the project.
pub enum Origin {
    Folder(PathBuf),
    Archive { path: PathBuf, sha256: Option<Digest> },
    Download { url: String, sha256: Digest },
}

/// The text, and warnings. With `has_pip_settings`, containers get them from [`SECRET_VARIABLE`].
pub fn definition(
    project: &Project,
    origin: &Origin,
    settings: &Settings,
    has_pip_settings: bool,
) -> Result<(String, Vec<Problem>), Problem> {
    check(project, settings)?;
    let matrix = Matrix::new(project, settings)?;
    let secrets = has_pip_settings.then(|| format!("id=pip.conf,env={SECRET_VARIABLE}"));
    let gpus = &matrix.gpus;
    let made = Vec::from_iter(gpus.kinds().filter(|&kind| settings.image_for(kind).is_none()));
    let images = if made.is_empty() { String::new() } else { images(settings, &made) };
    let stages = String::from_iter(made.iter().map(|kind| kind.stage()));
    let dockerfile = fill(include_str!("templates/wheel.Dockerfile"), &[("@GPU_STAGES@", &stages)]);
    let has_targets = gpus.kinds().any(|kind| kind != Kind::Cpu);
    let has_several_pythons = matrix.python.len() > 1;
    let build = if has_several_pythons { &[UNLESS_REUSED, BUILD, RETAG][..] } else { &[BUILD] };
    // Waiting for the first Python would only delay other projects.
    let waits = has_several_pythons && project.may_serve_many_pythons;
    let scripts = [
        ("DOCKERFILE", (!made.is_empty()).then_some(&*dockerfile)),
        ("CHECK_GPU_COMPILER", has_targets.then_some(include_str!("check_gpu_compiler.py"))),
        ("SEVERAL_PYTHONS", has_several_pythons.then_some(include_str!("several_pythons.py"))),
        ("MAKE_VENV", Some(VENV_SCRIPT)),
        ("BUILD_WHEEL", Some(include_str!("build_wheel.py"))),
    ];
    let scripts = scripts.iter().filter_map(|(name, text)| Some(heredoc(name, (*text)?)));
    let values = [
        ("@TORCH@", &*list(&matrix.torch)),
        ("@PYTHONS@", &list(&matrix.python)),
        ("@SECRETS@", &list(secrets)),
        ("@SOURCE@", &source(project, origin)),
        ("@NAME@", &project.likely_name),
        ("@IMAGES@", &images),
        ("@IMAGE@", &image(settings, gpus)),
        ("@GPUS@", &String::from_iter(gpus.kinds().map(|kind| gpu_entry(gpus, kind)))),
        ("@CHECK_GPU_COMPILER@", if has_targets { CHECK_GPU_COMPILER } else { "" }),
        ("@NEEDS@", if waits { NEEDS_FIRST_PYTHON } else { NEEDS }),
        ("@BUILD@", &build.concat()),
        ("@BUILD_REQUIRES@", &list(&settings.build_requires)),
        ("@ENV@", &variables(settings)?),
        ("@TEST@", &settings.test.as_deref().map_or("null".to_owned(), quote)),
        ("@TEST_REQUIRES@", &list(test_requirements(settings))),
        ("@COPY_PACKAGES@", &list(&settings.copy_package)),
        ("@DEST@", &path(settings.dest.as_deref().unwrap_or(Path::new("dist")))),
        ("@SCRIPTS@", &String::from_iter(scripts)),
    ];
    let warning = project.misses_git.then(|| {
        Problem::failed(
            "the project takes its version from git, and its folder has no `.git` folder",
        )
        .hint("give vbake its source distribution, or set the version with `--env`")
    });
    Ok((fill(include_str!("templates/wheel.hcl.in"), &values), Vec::from_iter(warning)))
}

fn check(project: &Project, settings: &Settings) -> Result<(), Problem> {
    if !project.is_buildable {
        return Err(Problem::invalid("the project has no setup.py, and names no build backend")
            .hint("add `[build-system]` to pyproject.toml, or start anew with `vbake init`"));
    }
    if !project.has_native_source && !project.compiles {
        return Err(Problem::invalid(
            "the project has no native code, so one wheel serves any torch",
        )
        .hint("`python -m build` makes that wheel"));
    }
    for line in settings.build_requires.iter().chain(&settings.test_requires) {
        if let Err(cause) = parse_requirement(line) {
            return Err(Problem::invalid(format!("`{line}` is no requirement: {cause}"))
                .hint("name one package each time, as in `numpy>=2`"));
        }
    }
    let for_made_images = [
        ("base-image", settings.base_image.is_some()),
        ("torch-from", settings.torch_from.is_some()),
        ("system-package", !settings.system_package.is_empty()),
    ];
    match for_made_images.into_iter().find(|(_, is_set)| *is_set && settings.image.is_some()) {
        Some((flag, _)) => Err(Problem::invalid(format!("`--{flag}` cannot go with `--image`"))
            .hint("it shapes the images that vbake makes, and yours are used as they are")),
        None => Ok(()),
    }
}

fn source(project: &Project, origin: &Origin) -> String {
    let pinned = |sha256: &Digest| format!("\n  sha256  = \"{sha256}\"");
    let unpacked = "\n  extract = true\n  strip   = 1";
    match origin {
        Origin::Folder(folder) => {
            format!("path = {}\n  inputs = {}", path(folder), long_list(&project.inputs, "  "))
        }
        Origin::Archive { path: file, sha256 } => {
            let pinned = sha256.as_ref().map(pinned).unwrap_or_default();
            format!("path    = {}{pinned}{unpacked}", path(file))
        }
        Origin::Download { url, sha256 } => {
            format!("url     = {}{}{unpacked}", quote(url), pinned(sha256))
        }
    }
}

/// The expression for a job's image.
fn image(settings: &Settings, gpus: &Gpus) -> String {
    let for_kind = |kind| match settings.image_for(kind) {
        Some(name) => quote(name).replace("{torch}", "${torch}").replace("{python}", "${python}"),
        None => r#""target:env-${step(torch, python, gpu)}""#.to_owned(),
    };
    let mut each = Vec::from_iter(gpus.kinds().map(for_kind));
    each.dedup();
    match &each[..] {
        [others, rocm] => format!(r#"gpu == "rocm" ? {rocm} : {others}"#),
        _ => each.concat(),
    }
}

fn gpu_entry(gpus: &Gpus, kind: Kind) -> String {
    let Some(key) = kind.variant_key() else {
        return "  cpu = { targets = {}, env = {}, provided = [] }\n".into();
    };
    let (name, targets) = (kind.name(), list(gpus.0[&kind].iter().map(ToString::to_string)));
    let env = gpus.variables(kind).into_iter().map(|(name, it)| format!("{name} = {}", quote(&it)));
    let env = Vec::from_iter(env).join(", ");
    let provided = Vec::from_iter(kind.provided_libraries().map(|start| format!("{start}*")));
    format!(
        "  {name} = {{\n    targets  = {{ {key} = {targets} }}\n    env      = {{ {env} }}\n    \
         provided = {}\n  }}\n",
        long_list(&provided, "    ")
    )
}

/// The targets that make the images for these `kinds` of build.
fn images(settings: &Settings, kinds: &[Kind]) -> String {
    let stage = match settings.torch_from.unwrap_or_default() {
        TorchSource::Pip => "pip",
        TorchSource::CondaForge => "conda-forge",
    };
    let values = [
        ("@BASE_IMAGE@", &*settings.base_image.as_deref().map_or("null".to_owned(), quote)),
        ("@TORCH_FROM@", stage),
        ("@GPU_KINDS@", &list(kinds.iter().map(|kind| kind.name()))),
        ("@SYSTEM_PACKAGES@", &list(&settings.system_package)),
    ];
    fill(include_str!("templates/wheel-images.hcl.in"), &values)
}

fn variables(settings: &Settings) -> Result<String, Problem> {
    let mut all = BTreeMap::new();
    for assignment in &settings.env {
        let pair = assignment.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, value) = pair.ok_or_else(|| {
            Problem::invalid(format!("`{assignment}` sets no variable"))
                .hint("write `--env KEY=VALUE`")
        })?;
        all.insert(name.to_owned(), value.to_owned());
    }
    Ok(all
        .iter()
        .map(|(name, value)| format!("    {} = {}\n", quote(name), quote(value)))
        .collect())
}

/// A test that calls pytest has said that it needs it.
fn test_requirements(settings: &Settings) -> Vec<&str> {
    let mut all = Vec::from_iter(settings.test_requires.iter().map(String::as_str));
    let calls_pytest = |test: &String| test.split_whitespace().any(|word| word == "pytest");
    if settings.test.as_ref().is_some_and(calls_pytest) && !all.contains(&"pytest") {
        all.push("pytest");
    }
    all
}

fn heredoc(name: &str, text: &str) -> String {
    format!("\n{name} = <<EOT\n{}EOT\n", escape(text))
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| quote(item.as_ref()))).join(", "))
}

/// A list over several lines, for an attribute that has this `indent`.
fn long_list(items: &[String], indent: &str) -> String {
    let lines = items.chunks(5).map(|line| {
        format!("{indent}  {},\n", Vec::from_iter(line.iter().map(|it| quote(it))).join(", "))
    });
    format!("[\n{}{indent}]", String::from_iter(lines))
}

fn path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

fn quote(text: &str) -> String {
    escape(&serde_json::Value::from(text).to_string())
}

fn escape(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}
