use rustix::process::Signal;

use crate::harness::recipes::{built, recipe, sh, torch_variants, wheel_files};
use crate::harness::{Engine, Project, eventually, unique};

struct Containers<'a>(&'a Project);

impl Drop for Containers<'_> {
    fn drop(&mut self) {
        sh(self.0, "sh containers.sh down");
    }
}

#[test]
fn running_containers_build_the_projects_own_wheel_and_stay_up_and_clean() {
    let prefix = unique("fused") + "_";
    let project = recipe("existing-containers")
        .env("VBAKE", env!("CARGO_BIN_EXE_vbake"))
        .env("CONTAINER_PREFIX", &prefix)
        .env("COMPUTE_UNITS", "npu1;npu2");
    let _containers = Containers(&project);
    sh(&project, "sh containers.sh up").ok();
    let (engine, variants) = (Engine::machine(), torch_variants());
    let ask = |question: &str| -> Vec<String> {
        let ask_one = |variant| engine.docker(&format!("{question} {prefix}{variant}")).ok().stdout;
        variants.iter().map(ask_one).collect()
    };
    let changes_before = ask("diff");
    let compilers = || ask("top").iter().filter(|processes| processes.contains("cc1plus")).count();

    let running = project.start(&format!("matrix -j {}", variants.len()));
    eventually("two containers compile at once", || compilers() >= 2);
    running.signal(Signal::INT).finish().exits(130);
    assert_eq!(compilers(), 0);

    project.run("matrix").ok();
    for variant in &variants {
        assert!(
            project.path(format!("build/torch_plugin_variants/{variant}/libfused.so")).exists()
        );
        assert!(
            wheel_files(&project, "dist").contains(&format!("fused/plugins/{variant}/libfused.so"))
        );
        project.run(&format!("logs check-{variant}")).ok().says("multiply_add is right");
    }
    sh(&project, "python3 -m zipfile -e dist/fused-1.0.0-cp311-cp311-linux_*.whl ../unpacked").ok();
    assert_eq!(project.read("../unpacked/fused/compute_units.txt"), "npu1;npu2");
    assert_eq!(project.read("../unpacked/fused/__init__.py"), project.read("fused/__init__.py"));
    assert!(!project.path("build/libfused.so").exists(), "a job wrote into the mounted folder");
    assert_eq!(built(&project.report("matrix", 0)), [""; 0]);

    for state in ask("inspect --format {{.State.Status}}") {
        assert_eq!(state, "running\n");
    }
    for (now, before) in ask("diff").iter().zip(changes_before) {
        let added = now.lines().filter(|change| change.starts_with("A "));
        for change in added.filter(|change| !before.contains(change)) {
            // Python caches what it imports.
            assert!(change.contains("__pycache__"), "{change}");
        }
    }
}
