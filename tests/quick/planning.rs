//! Which steps run and what their keys cover, seen through steps that need no engine.

use crate::harness::Project;
use crate::harness::wheels::package;

const DEFINITION: &str = r#"
source "data" {
  name   = kind
  matrix = { kind = ["small", "large"] }
  path   = "data/${kind}"
}
wheel "pack" {
  name   = "pack-${kind}"
  matrix = { kind = ["small", "large"] }
  files  = { "demo/data" = kind }
  dest   = "dist/${kind}"
}"#;

fn project() -> Project {
    let project = package(Project::with(DEFINITION));
    project.write("data/small/a", "1").write("data/large/a", "22");
    project
}

/// The wheels' statuses after `matrix` with these flags.
#[track_caller]
fn wheels(project: &Project, flags: &str) -> String {
    let statuses = project.report(&format!("matrix {flags}"), 0).statuses();
    Vec::from_iter(statuses.split(' ').filter_map(|it| it.strip_prefix("pack-"))).join(" ")
}

#[test]
fn only_and_rebuild_choose_by_name_glob_or_matrix_value() {
    let project = project();
    assert_eq!(wheels(&project, "--dry-run"), "large=skipped small=skipped");
    assert!(!project.path("dist").exists());
    assert_eq!(wheels(&project, "--only kind=small"), "large=skipped small=built");
    assert_eq!(wheels(&project, ""), "large=built small=cached");
    assert_eq!(wheels(&project, "--rebuild 'pack-s*'"), "large=cached small=built");
    project.run("matrix --only kind=huge").exits(2).says("choose from kind=large, kind=small");
}

#[test]
fn a_key_covers_content_and_attributes_but_not_times_or_destinations() {
    let project = project();
    assert_eq!(wheels(&project, ""), "large=built small=built");
    project.write("data/small/a", "1");
    assert_eq!(wheels(&project, "--set pack-small.dest=moved"), "large=cached small=cached");

    project.write("data/small/a", "3");
    assert_eq!(wheels(&project, ""), "large=cached small=built");
    project.write("data/small/a", "1");
    assert_eq!(wheels(&project, ""), "large=cached small=cached");

    project.run("why pack-large --set pack-large.compression=1").ok().says("`compression`");
    assert_eq!(wheels(&project, "--set pack-large.compression=1"), "large=built small=cached");
}
