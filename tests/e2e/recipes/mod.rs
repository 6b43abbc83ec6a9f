//! The projects under `bake/`, each built with its real tools in a scratch copy. The
//! slowest are in `tests/soak/`.

mod bolt_profiles;
mod init;
mod multi_torch;
mod plugin_sandbox;
mod rocm_images;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::harness::Project;
use crate::harness::recipes::{
    REPOSITORY, built, empty_project, recipe, sh, torch_variants, torch_versions, wheel_files,
};

/// One build with torch is enough to fill the machine, and the next then finds its images made.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
fn edit(project: &Project, path: impl AsRef<Path>, from: &str, to: &str) {
    let text = project.read(&path);
    assert!(text.contains(from), "`{from}` is missing from:\n{text}");
    project.write(path, text.replace(from, to));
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
