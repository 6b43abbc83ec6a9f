//! Scratch copies of the projects under `bake/`.

use super::{DEBIAN, Engine, Outcome, Project, Report};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The oldest and the newest, unless `VBAKE_TEST_TORCH` lists others.
pub fn torch_versions() -> Vec<String> {
    let versions = std::env::var("VBAKE_TEST_TORCH").unwrap_or("2.6,2.10".into());
    versions.split(',').map(str::to_owned).collect()
}

pub fn torch_variants() -> Vec<String> {
    torch_versions().iter().map(|version| format!("torch{}", version.replace('.', ""))).collect()
}

pub fn empty_project() -> Project {
    let project = Project::new().on(&Engine::machine());
    project.env("BASE_IMAGE", DEBIAN).env("TORCH", torch_versions().join(","))
}

/// A copy of `bake/NAME` that has `../../containers` above it, as in the repository.
pub fn recipe(name: &str) -> Project {
    let project = empty_project().nested(&format!("bake/{name}"));
    let files = format!("git ls-files -zco --exclude-standard containers bake/{name}");
    let copy = format!("cd '{REPOSITORY}'; {files} | xargs -0 cp --parents -t \"$OLDPWD/../..\"");
    sh(&project, &copy).ok();
    project
}

#[track_caller]
pub fn sh(project: &Project, script: &str) -> Outcome {
    Outcome::of(project.program("sh", "-ec").arg(script))
}

/// The jobs and wheels that the last report says were built, in the order of their names.
pub fn built(report: &Report) -> Vec<String> {
    let steps = report.0["steps"].as_object().unwrap().iter();
    let steps = steps.filter(|(_, step)| step["status"] == "built" && step["kind"] != "target");
    let mut names: Vec<String> = steps.map(|(name, _)| name.clone()).collect();
    names.sort_unstable();
    names
}

/// The names in the one wheel in `folder`, but for its metadata.
#[track_caller]
pub fn wheel_files(project: &Project, folder: &str) -> Vec<String> {
    let list =
        "import sys, zipfile; [wheel] = sys.argv[1:]; print(*zipfile.ZipFile(wheel).namelist())";
    let names = sh(project, &format!("python3 -c '{list}' {folder}/*.whl")).ok().stdout;
    let names = names.split_whitespace().filter(|name| !name.contains(".dist-info/"));
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort_unstable();
    names
}
