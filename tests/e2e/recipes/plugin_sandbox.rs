use super::{built, recipe, sh};
use crate::harness::{DEBIAN, Engine, Outcome, Project};

/// Runs the launcher from another path, in a container that never had the vendor's libraries.
fn launch(project: &Project) -> Outcome {
    let mount = format!("--volume {}:/moved/here:ro", project.path("out/sandbox").display());
    Engine::machine().docker(&format!("run --rm {mount} {DEBIAN} /moved/here/bin/launcher"))
}

#[test]
fn the_bundle_works_wherever_it_is_moved_and_without_the_platform_is_a_stub() {
    let project = recipe("plugin-sandbox");
    let files = |project: &Project| sh(project, "cd out/sandbox; echo */*").ok().stdout;
    assert_eq!(built(&project.report("matrix", 0)), ["sandbox"]);
    assert_eq!(
        files(&project),
        "bin/launcher lib/libacme_firmware.so.2 lib/libacme_plugin.so lib/libacme_runtime.so.1 \
         lib/libproxy.so\n"
    );
    sh(&project, "readelf -d out/sandbox/bin/launcher").ok().says("[$ORIGIN/../lib]");
    launch(&project).ok().says("acme with 8 threads");

    let project = project.env("WITH_ACME", "false");
    project.run("matrix").ok();
    assert_eq!(files(&project), "bin/launcher lib/libproxy.so\n");
    launch(&project).exits(1).says("no platform");

    assert!(!project.path("locks").exists());
    project.run("bake lock").ok();
    assert!(project.read("locks/requirements.txt").starts_with("packaging=="));
}
