//! The projects under `bake/`, each built with its real tools in a scratch copy.

mod bolt_profiles;
mod everywhere;
mod existing_containers;
mod init;
mod multi_torch;
mod pinned_bazel;
mod plugin_sandbox;
mod rocm_images;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::harness::{DEBIAN, Engine, Outcome, Project};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The oldest and the newest, unless `VBAKE_TEST_TORCH` lists others.
fn torch_versions() -> Vec<String> {
    let versions = std::env::var("VBAKE_TEST_TORCH").unwrap_or("2.6,2.10".into());
    versions.split(',').map(str::to_owned).collect()
}

fn torch_variants() -> Vec<String> {
    torch_versions().iter().map(|version| format!("torch{}", version.replace('.', ""))).collect()
}

/// One build with torch is enough to fill the machine, and the next then finds its images made.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn empty_project() -> Project {
    let project = Project::new().on(&Engine::machine());
    project.env("BASE_IMAGE", DEBIAN).env("TORCH", torch_versions().join(","))
}

/// A copy of `bake/NAME` that has `../../containers` above it, as in the repository.
fn recipe(name: &str) -> Project {
    let project = empty_project().nested(&format!("bake/{name}"));
    let files = format!("git ls-files -zco --exclude-standard containers bake/{name}");
    let copy = format!("cd '{REPOSITORY}'; {files} | xargs -0 cp --parents -t \"$OLDPWD/../..\"");
    sh(&project, &copy).ok();
    project
}

#[track_caller]
fn sh(project: &Project, script: &str) -> Outcome {
    Outcome::of(project.program("sh", "-ec").arg(script))
}

/// The names in the one wheel in `folder`, but for its metadata.
#[track_caller]
fn wheel_files(project: &Project, folder: &str) -> Vec<String> {
    let list =
        "import sys, zipfile; [wheel] = sys.argv[1:]; print(*zipfile.ZipFile(wheel).namelist())";
    let names = sh(project, &format!("python3 -c '{list}' {folder}/*.whl")).ok().stdout;
    let names = names.split_whitespace().filter(|name| !name.contains(".dist-info/"));
    let mut names: Vec<String> = names.map(str::to_owned).collect();
    names.sort_unstable();
    names
}

#[track_caller]
fn edit(project: &Project, path: impl AsRef<Path>, from: &str, to: &str) {
    let text = project.read(&path);
    assert!(text.contains(from), "`{from}` is missing from:\n{text}");
    project.write(path, text.replace(from, to));
}

/// The jobs and wheels that the last report says were built, in the order of their names.
fn built(report: &crate::harness::Report) -> Vec<String> {
    let steps = report.0["steps"].as_object().unwrap().iter();
    let steps = steps.filter(|(_, step)| step["status"] == "built" && step["kind"] != "target");
    let mut names: Vec<String> = steps.map(|(name, _)| name.clone()).collect();
    names.sort_unstable();
    names
}

#[test]
fn each_recipe_has_a_page_that_shows_its_definition() {
    for folder in fs_err::read_dir(format!("{REPOSITORY}/bake")).unwrap() {
        let name = folder.unwrap().file_name().into_string().unwrap();
        let read = |path: String| fs_err::read_to_string(format!("{REPOSITORY}/{path}"));
        let page = read(format!("docs/recipes/{name}.md")).unwrap();
        assert!(page.contains(&read(format!("bake/{name}/vbake.hcl")).unwrap()), "{name}");
    }
}
