//! What an earlier release stored still opens. Each archive holds a small project with the `store`,
//! `shared` cache and `wheels` that a release made of it, and is never made again.

use crate::harness::{Outcome, Project};

const BOTH_CACHED: &str = "data=cached demo=cached";

fn formats_1() -> Project {
    let project = Project::new();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/quick/released/formats-1.tar.gz");
    Outcome::of(project.program("tar", "-xf").arg(archive)).ok();
    project
}

#[test]
fn a_store_of_format_1_gives_its_results() {
    let project = formats_1().env("VBAKE_CACHE_DIR", "store");
    assert_eq!(project.report("bake demo", 0).statuses(), BOTH_CACHED);
    project.run("audit dist/demo-1.0-py3-none-any.whl").ok();
}

#[test]
fn a_shared_cache_of_format_1_gives_its_results() {
    let report = formats_1().report("bake demo --result-cache type=local,dir=shared", 0);
    assert_eq!(report.statuses(), BOTH_CACHED);
}

#[test]
fn a_wheel_with_a_manifest_of_format_1_shows_its_variants() {
    formats_1().run("audit wheels/demo-1.0-py3-none-any.whl").ok().says("table");
}
