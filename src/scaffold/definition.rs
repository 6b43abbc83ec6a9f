//! Writes the definition that builds a project with its own backend, and merges the wheels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fill;
use super::matrix::Matrix;
use super::pip::SECRET_VARIABLE;
use super::project::Project;
use super::settings::{Settings, TorchSource};
use crate::digest::Digest;
use crate::error::Problem;
use crate::wheel::{VENV_SCRIPT, parse_requirement};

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
    let (image, images) = match &settings.image {
        Some(name) => {
            let name = quote(name).replace("{torch}", "${torch}").replace("{python}", "${python}");
            (name, String::new())
        }
        None => (r#""target:env-${step(torch, python)}""#.to_owned(), images(settings)),
    };
    let dockerfile = settings.image.is_none().then_some(include_str!("templates/wheel.Dockerfile"));
    let scripts = [
        ("DOCKERFILE", dockerfile),
        ("MAKE_VENV", Some(VENV_SCRIPT)),
        ("BUILD_WHEEL", Some(include_str!("build_wheel.py"))),
    ];
    let scripts = scripts.iter().filter_map(|(name, text)| Some(heredoc(name, (*text)?)));
    let gfx = Some(&matrix.gfx).filter(|gfx| !gfx.is_empty());
    let values = [
        ("@TORCH@", &*list(&matrix.torch)),
        ("@PYTHONS@", &list(&matrix.python)),
        ("@SECRETS@", &list(secrets)),
        ("@SOURCE@", &source(project, origin)),
        ("@NAME@", &project.likely_name),
        ("@IMAGES@", &images),
        ("@IMAGE@", &image),
        ("@GFX@", &gfx.map(|gfx| format!(", gfx = {}", list(gfx))).unwrap_or_default()),
        ("@BUILD_REQUIRES@", &list(&settings.build_requires)),
        ("@ENV@", &variables(settings, matrix.gpu_variables.clone())?),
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
            let lines = project.inputs.chunks(5).map(|line| {
                format!("    {},\n", Vec::from_iter(line.iter().map(|it| quote(it))).join(", "))
            });
            format!("path = {}\n  inputs = [\n{}  ]", path(folder), String::from_iter(lines))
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

fn images(settings: &Settings) -> String {
    let stage = match settings.torch_from.unwrap_or_default() {
        TorchSource::Pip => "pip",
        TorchSource::CondaForge => "conda-forge",
    };
    let values = [
        ("@BASE_IMAGE@", &*settings.base_image.as_deref().map_or("null".to_owned(), quote)),
        ("@TORCH_FROM@", stage),
        ("@SYSTEM_PACKAGES@", &list(&settings.system_package)),
    ];
    fill(include_str!("templates/wheel-images.hcl.in"), &values)
}

fn variables(settings: &Settings, mut all: BTreeMap<String, String>) -> Result<String, Problem> {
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

fn path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

fn quote(text: &str) -> String {
    escape(&serde_json::Value::from(text).to_string())
}

fn escape(text: &str) -> String {
    text.replace("${", "$${").replace("%{", "%%{")
}
