//! What outlives a run, or lies outside a job's key: caches, containers, mounts and the store.

use std::fs::{self, File};

use super::{files_in, job, project_on};
use crate::harness::{BUSYBOX, CuttingProxy, Engine, Project, unique};

/// Compares whole seconds, as the coarsest tool does.
const MAKE: &str = "if [ ! -e /obj/a.o ] || [ $(stat -c %Y a.c) -gt $(stat -c %Y /obj/a.o) ]; then cp a.c /obj/a.o; fi; cp /obj/a.o app";

#[test]
fn an_input_is_newer_than_any_object_in_a_cache_even_beside_another_run() {
    let attributes = format!(
        r#"inputs = ["a.c"]
           caches = [{{ path = "/obj", id = "{}" }}]
           run = "echo begun; sleep $(cat a.c); {MAKE}"
           artifacts = ["app"]"#,
        unique("cache")
    );
    let (slow, quick) = (job(&attributes), job(&attributes));
    let first = slow.write("a.c", "2").start("matrix --progress plain").until("] begun");
    quick.write("a.c", "0").run("matrix").ok();
    first.finish().ok();
    assert_eq!([slow.read("out/j/app"), quick.read("out/j/app")], ["2", "0"]);
    quick.write("a.c", "0.0").run("matrix").ok();
    assert_eq!(quick.read("out/j/app"), "0.0");
}

#[test]
fn a_deleted_input_leaves_a_folder_that_is_kept() {
    let (engine, name) = (Engine::modern(), unique("kept"));
    engine.docker(&format!("run --detach --network none --name {name} {BUSYBOX} sleep 600")).ok();
    for place in [format!("container = \"{name}\""), "image = IMAGE\ncaches = [\"/build\"]".into()]
    {
        let definition = format!(
            r#"job "j" {{
                 {place}
                 workdir = "/build"
                 inputs = ["src"]
                 run = "echo $(find src | sort) $(cat runs) >all; echo again >runs"
                 artifacts = ["all"]
               }}"#
        );
        let project = project_on(&engine, &definition);
        project.write("src/a", "").write("src/-d d/b", "").run("matrix").ok();
        fs::remove_dir_all(project.path("src/-d d")).unwrap();
        fs::remove_dir_all(project.store()).unwrap();
        project.run("matrix").ok();
        assert_eq!(project.read("out/j/all"), "src src/a again\n");
    }
    engine.docker(&format!("rm --force {name}")).ok();
}

#[test]
fn a_fingerprint_covers_both_streams_and_the_whole_run() {
    let project = project_on(
        &Engine::machine(),
        r#"job "j" {
             image = IMAGE
             inputs = []
             network = "none"
             mounts = [{ from = "tools", to = "/tools" }]
             fingerprint = "cat /tools/cc >&2"
             run = "echo begun; until [ -e /tools/go ]; do sleep 0.1; done; cp /tools/cc v"
             artifacts = ["v"]
           }"#,
    );
    let running = project.write("tools/cc", "12").start("matrix --progress plain").until("] begun");
    project.write("tools/cc", "13").write("tools/go", "");
    running.finish().ok().says("the fingerprint changed during the run");
    for version in ["12", "14"] {
        project.write("tools/cc", version).run("matrix").ok().never_says("warning");
        assert_eq!(project.read("out/j/v"), version);
    }
}

#[test]
fn a_listing_that_is_cut_short_drops_no_artifact() {
    let project = job(r#"inputs = []
                         run = "mkdir o; cd o; for i in $(seq 2000); do : >part-$i; done"
                         artifacts = ["o/*"]"#);
    let is_listing = |chunk: &[u8]| chunk.windows(9).any(|it| it == b"o/part-1\0");
    let proxy = CuttingProxy::after(&Engine::modern(), is_listing);
    project.run(&format!("matrix --host {}", proxy.host)).ok();
    assert!(proxy.has_cut());
    assert_eq!(project.path("out/j").read_dir().unwrap().count(), 2000);
}

#[test]
fn a_target_and_a_wheel_refuse_a_damaged_file_which_is_then_rebuilt() {
    let project = super::project(&format!(
        r#"job "j" {{
             image = IMAGE
             inputs = []
             run = "echo good {} >v"
             artifacts = ["v"]
           }}
           target "t" {{
             contexts = {{ j = "job:j" }}
             dockerfile-inline = "FROM scratch\nCOPY --from=j v /"
             output = ["o"]
           }}
           wheel "w" {{
             packages = []
             files = {{ data = "j" }}
           }}"#,
        unique("salt")
    ));
    project.write("pyproject.toml", "[project]\nname = 'p'\nversion = '1'");
    for reader in ["t", "w"] {
        let report = project.report("matrix j", 0);
        let name = report.step("j")["artifacts"][0]["sha256"].as_str().unwrap();
        let blob = project.store().join("blobs").join(&name[..2]).join(name);
        let time = blob.metadata().unwrap().modified().unwrap();
        fs::write(&blob, project.read(&blob).replace("good", "evil")).unwrap();
        File::open(&blob).unwrap().set_modified(time).unwrap();
        project.run(&format!("matrix {reader}")).exits(1).says("was damaged");
        project.run(&format!("matrix {reader}")).ok();
    }
    assert!(project.read("o/v").starts_with("good"));
}

#[test]
fn a_dry_run_leaves_the_store_as_it_was() {
    let project = super::project(
        r#"source "s" { path = "file" }
           job "j" {
             image = IMAGE
             inputs = ["a"]
             run = "cp a b"
             artifacts = ["b"]
           }"#,
    );
    let project = project.env("VBAKE_CACHE_MAX_SIZE", "1");
    project.write("file", "1").write("a", "1").run("matrix s j").ok();
    let state = |project: &Project| {
        let time = |path| project.store().join(path).metadata().unwrap().modified().unwrap();
        Vec::from_iter(
            files_in(&project.store())
                .split(' ')
                .map(|path| (path.to_owned(), time(path.to_owned()))),
        )
    };
    let before = state(&project);
    project.write("file", "2").write("a", "2").run("matrix s j --dry-run").ok().says("`a` changed");
    assert_eq!(state(&project), before);
}
