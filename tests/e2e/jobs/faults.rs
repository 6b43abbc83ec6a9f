//! Whatever ends a run, finished work survives, and nothing half made is left in sight.

use std::fs;

use rustix::process::Signal;

use super::{containers, files_in, project_on};
use crate::harness::{BUSYBOX, Engine, Outcome, Project, Running, bed, eventually, unique};

/// The job `done` finishes, and then one with a unique name runs for as long as `WORK` does.
struct Scene {
    engine: Engine,
    project: Project,
    name: String,
}

impl Scene {
    fn new(engine: Engine) -> Self {
        let name = unique("long");
        let definition = format!(
            r#"variable "WORK" {{ default = "sleep 600" }}
            job "done" {{
              image = IMAGE
              inputs = []
              run = "echo whole >done"
              artifacts = ["done"]
            }}
            job "{name}" {{
              inherits = ["done"]
              needs = {{ in = "done" }}
              run = "echo half >long; echo working; ${{WORK}}"
              artifacts = ["long"]
            }}"#
        );
        Self { project: project_on(&engine, &definition), engine, name }
    }

    fn start(&self, flags: &str) -> Running {
        self.project.start(&format!("matrix --report report.json {flags}")).until("] working")
    }

    #[track_caller]
    fn assert_resumes(&self) {
        assert_eq!(files_in(&self.project.path("out")), "done/done");
        let report = self.project.report("matrix --var WORK=true", 0);
        assert_eq!(report.statuses(), format!("done=cached {}=built", self.name));
        eventually("no container was left", || containers(&self.engine, &self.name).is_empty());
        assert_eq!(files_in(&self.project.store().join("runs")), "");
    }
}

#[test]
fn a_signal_removes_the_containers_and_still_writes_the_report() {
    for (signal, name) in [(Signal::INT, "Ctrl-C"), (Signal::TERM, "SIGTERM")] {
        let scene = Scene::new(Engine::machine());
        scene.start("").signal(signal).finish().exits(130).says(&format!("interrupted by {name}"));
        assert_eq!(containers(&scene.engine, &scene.name), "");
        assert_eq!(
            scene.project.last_report().statuses(),
            format!("done=built {}=cancelled", scene.name)
        );
        scene.assert_resumes();
    }
}

#[test]
fn after_kill_9_the_containers_go_by_themselves() {
    let scene = Scene::new(Engine::machine());
    scene.start("").signal(Signal::KILL).finish();
    eventually("the container removed itself", || {
        containers(&scene.engine, &scene.name).is_empty()
    });
    scene.assert_resumes();
}

#[test]
fn a_run_sweeps_up_after_dead_runs_and_no_one_else() {
    let scene = Scene::new(Engine::modern());
    let live = scene.start("");
    let format = r#"'{{index .Config.Labels "vbake.store"}}'"#;
    let docker = |arguments: String| scene.engine.docker(&arguments).ok().stdout;
    let store =
        docker(format!("inspect --format {format} {}", containers(&scene.engine, &scene.name)));
    // What a kill between creating a container and starting it leaves.
    let [ours, theirs] = [store.trim(), "another"].map(|store| {
        let step = unique("left");
        let labels = format!("-l vbake.store={store} -l vbake.run=dead -l vbake.step={step}");
        docker(format!("create {labels} {BUSYBOX} sh"));
        step
    });
    scene.project.run("matrix done").ok().says("removing containers of a dead run: 1");
    let is_there = |step: &String| !containers(&scene.engine, step).is_empty();
    assert_eq!([&ours, &theirs, &scene.name].map(is_there), [false, true, true]);
    docker(format!("rm {}", containers(&scene.engine, &theirs)));
    live.signal(Signal::INT).finish().exits(130);
}

/// One test, as they share the one engine that may be hurt.
#[test]
fn an_engine_that_freezes_restarts_or_crashes_is_named() {
    let engine = Engine { host: bed("VBAKE_TEST_FRAGILE_ENGINE") };
    let order =
        |signal: &str| fs::write(bed("VBAKE_TEST_FRAGILE_ORDERS"), format!("{signal}\n")).unwrap();
    let await_engine = || eventually("the engine was back", || engine.docker("ps").code == Some(0));
    order("CONT");
    await_engine();

    let mut scene = Scene::new(engine.clone());
    scene.project = scene.project.env("VBAKE_ENGINE_TIMEOUT", "6s");
    let running = scene.start("");
    order("STOP");
    let frozen = running.finish();
    order("CONT");
    frozen.exits(3).says(&format!("the engine at {} has not answered for 6.0s", engine.host));
    scene.project = scene.project.env("VBAKE_ENGINE_TIMEOUT", "10m");
    scene.assert_resumes();

    let running = scene.start("");
    order("STOP");
    eventually("the engine froze", || {
        Outcome::of(&mut scene.project.program("timeout", "1 docker ps")).code == Some(124)
    });
    let twice =
        running.signal(Signal::INT).until("a second one exits").signal(Signal::INT).finish();
    order("CONT");
    twice.exits(130);

    for signal in ["TERM", "KILL"] {
        let scene = Scene::new(engine.clone());
        let running = scene.start("--var 'WORK=sleep 20'");
        order(signal);
        // It stops, unless the engine is back by the time that it asks.
        let outcome = running.finish();
        await_engine();
        if outcome.code == Some(0) {
            outcome.says("starting again, because");
        } else {
            outcome.exits(3).says(&engine.host);
            scene.assert_resumes();
        }
    }
}

#[test]
fn a_full_disk_is_named_and_spares_earlier_outputs() {
    let definition = r#"variable "SIZE" { default = 9 }
        job "j" {
          image = IMAGE
          inputs = []
          run = "echo ${SIZE} >size; head -c ${SIZE} /dev/urandom >zeal"
          artifacts = ["size", "zeal"]
        }"#;
    for (small, message) in
        [("../store", "cannot write to the store"), ("out", "cannot write to `out/j`")]
    {
        let project =
            project_on(&Engine::modern(), definition).env("VBAKE", env!("CARGO_BIN_EXE_vbake"));
        project.write(
            "scene.sh",
            format!(
                "mkdir {small} && mount -t tmpfs -o size=1m full {small} && $VBAKE matrix || exit
                $VBAKE matrix --var SIZE=3000000; echo exit $? size $(cat out/j/size) files $(ls -A out/j)
                $VBAKE why"
            ),
        );
        let outcome =
            Outcome::of(&mut project.program("unshare", "--map-root-user --mount sh scene.sh"))
                .ok();
        outcome
            .says(message)
            .says("No space left on device")
            .says("exit 1 size 9 files size zeal\n")
            .says("j  cached");
    }
}

#[test]
fn a_damaged_store_costs_a_rebuild_and_never_a_wrong_file() {
    let scene = Scene::new(Engine::modern());
    let project = &scene.project;
    for folder in ["blobs", "results", "."] {
        project.run("matrix done").ok();
        let folder = project.store().join(folder);
        for file in files_in(&folder).split(' ') {
            let mut bytes = fs::read(folder.join(file)).unwrap();
            bytes.reverse();
            fs::write(folder.join(file), bytes).unwrap();
        }
        fs::remove_dir_all(project.path("out")).unwrap();
        project.run("doctor").ok().says("1 results are damaged");
        project
            .run("matrix done")
            .ok()
            .says("its result in the store was damaged")
            .says("[done] built");
        assert_eq!(project.read("out/done/done"), "whole\n");
    }
}
