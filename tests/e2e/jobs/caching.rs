//! What makes a job run again, what does not, and what is left in its destination.

use std::fs;

use super::{files_in, job, project};
use crate::harness::Project;

const PAIR: &str = r#"
variable "FLAGS" { default = "-O2" }
job "ops" {
  name      = "torch${replace(torch, ".", "")}"
  matrix    = { torch = ["2.1", "2.10"] }
  image     = IMAGE
  inputs    = ["src"]
  env       = { FLAGS = torch == "2.1" ? FLAGS : "" }
  run       = "head -n 1 src/op.c >op"
  artifacts = ["op"]
}
job "link" {
  image     = IMAGE
  inputs    = []
  needs     = { in = "ops" }
  run       = "cat in/*/op >all"
  artifacts = ["all"]
}"#;

fn built_pair() -> Project {
    let project = project(PAIR);
    project.write("src/op.c", "one\n").run("matrix").ok();
    project
}

#[test]
fn only_what_changed_runs_and_the_reason_is_given() {
    let project = built_pair();
    project.write("README", "not an input");
    let unchanged = project.report(
        "matrix --set torch*.memory=1g --set torch*.timeout=1h --set link.dest=elsewhere",
        0,
    );
    assert_eq!(unchanged.statuses(), "link=cached torch21=cached torch210=cached");

    let report = project.report("matrix --var FLAGS=-O3", 0);
    assert_eq!(report.statuses(), "link=cached torch21=built torch210=cached");
    assert_eq!(report.reason("torch21"), "attribute `env.FLAGS` changed");

    project.write("src/op.c", "two\n").write("src/new.h", "");
    assert_eq!(
        project.run("why link --var FLAGS=-O3").ok().stdout,
        "torch21   would run: inputs: `src/new.h` is new, `src/op.c` changed\n\
         torch210  would run: inputs: `src/new.h` is new, `src/op.c` changed\n\
         link      may run, depending on what comes of torch21, torch210\n"
    );
    project
        .run("matrix --dry-run")
        .ok()
        .says("torch21   would run: attribute `env.FLAGS` changed; inputs");
    assert_eq!(project.read("out/link/all"), "one\none\n");
    let report = project.report("matrix", 0);
    assert_eq!(report.reason("link"), "needs: `in/torch21/op` changed, `in/torch210/op` changed");
    assert_eq!(project.read("out/link/all"), "two\ntwo\n");
}

#[test]
fn only_and_rebuild_choose_by_name_glob_or_key() {
    let project = built_pair();
    assert_eq!(
        project.report("matrix --rebuild torch=2.1", 0).statuses(),
        "link=cached torch21=built torch210=cached"
    );
    project.write("src/op.c", "two\n");
    assert_eq!(
        project.report("matrix --only '*10'", 0).statuses(),
        "link=skipped torch21=skipped torch210=built"
    );
    project.run("matrix --only torch12").exits(2).says("did you mean `torch21`?");
    project.run("matrix --rebuild torch=2.2").exits(2).says("choose from torch=2.1, torch=2.10");
}

#[test]
fn another_checkout_hits_the_same_results() {
    let first = built_pair();
    let second = project(PAIR).env("VBAKE_CACHE_DIR", first.store().to_str().unwrap());
    second.write("src/op.c", "one\n");
    assert_eq!(second.report("matrix", 0).statuses(), "link=cached torch21=cached torch210=cached");
    assert_eq!(second.read("out/link/all"), "one\none\n");
}

#[test]
fn no_output_of_any_step_is_an_input() {
    let project = project(
        r#"job "a" {
          image = IMAGE
          run = "ls -R >a"
          artifacts = ["a"]
        }
        job "b" {
          inherits = ["a"]
          env = { B = 1 }
          dest = "build/deep/b"
        }"#,
    );
    let project = project.env("VBAKE_CACHE_DIR", ".store");
    project.report("matrix", 0);
    assert_eq!(project.report("matrix a", 0).statuses(), "a=cached");
}

#[test]
fn a_destination_loses_stale_files_and_keeps_the_users() {
    let project = project(
        r#"variable "NAMES" { default = "old/a edited kept" }
        job "j" {
          image = IMAGE
          inputs = []
          run = "mkdir made; cd made; for f in ${NAMES}; do mkdir -p $(dirname $f); echo made >$f; done"
          artifacts = [{ from = "made", to = "." }]
        }"#,
    );
    project.run("matrix").ok();
    project.write("out/j/mine", "").write("out/j/edited", "mine now").write("out/j/kept", "hurt\n");
    project.run("matrix --var 'NAMES=kept new'").ok();
    assert_eq!(files_in(&project.path("out/j")), "edited kept mine new");
    assert_eq!(project.read("out/j/kept"), "made\n");
    assert!(!project.path("out/j/old").exists());

    fs::remove_dir_all(project.path("out")).unwrap();
    assert_eq!(project.report("matrix", 0).statuses(), "j=cached");
    assert_eq!(files_in(&project.path("out/j")), "edited kept old/a");
}

#[test]
fn two_jobs_never_mix_their_bytes() {
    let project = project(
        r#"job "j" {
          name = n
          matrix = { n = ["a", "b"] }
          image = IMAGE
          run = "echo ${n} >lib.so"
          artifacts = ["lib.so"]
          dest = "shared"
        }"#,
    );
    project.run("matrix").exits(1).says("shared/lib.so`, with different bytes");
}

#[test]
fn what_is_missing_is_named_with_its_line() {
    let misspelt = job("run = \"true\"\n  inputs = [\"csrs\"]");
    misspelt
        .write("csrc/a.c", "")
        .run("matrix")
        .exits(2)
        .says("the input `csrs` matches nothing")
        .says("vbake.hcl:5")
        .says("did you mean `csrc`?");
    for (script, artifacts, message) in [
        ("true", r#"["lib.so"]"#, "its script succeeded, but left no artifact `lib.so`"),
        ("ln -s nowhere lib.so", r#"["*.so"]"#, "`/src/lib.so` is a link to nothing"),
        ("mkdir d; ln -s .. d/up", r#"["d"]"#, "`/src/d/up` is a link to a folder that holds it"),
        (
            "mkdir a b; echo 1 >a/x; echo 2 >b/x",
            r#"["a/x", "b/x"]"#,
            "two different files would both be `x`",
        ),
    ] {
        let project = job(&format!("run = \"{script}\"\n  artifacts = {artifacts}"));
        project.run("matrix").exits(1).says(message).says("vbake.hcl:5");
        assert!(!project.path("out").exists());
    }
}

#[test]
fn two_processes_do_the_work_once() {
    let project = job(r#"run = "echo working; sleep 2; echo $RANDOM$RANDOM >r"
        artifacts = ["r"]"#);
    let first = project.start("matrix").until("[j] working");
    let pruning = project.run("cache prune --all");
    project.run("matrix").ok().says("[j] cached").never_says("working");
    first.finish().ok();
    pruning.ok();
}

#[test]
fn the_store_keeps_to_its_limit_and_spares_the_last_run() {
    let project = project(
        r#"variable "N" { default = 1 }
        job "big" {
          image = IMAGE
          inputs = []
          run = "yes ${N} | head -c 1048576 >big"
          artifacts = ["big"]
        }"#,
    );
    let project = project.env("VBAKE_CACHE_MAX_SIZE", "100k");
    project.run("matrix").ok();
    project.run("matrix --var N=2").ok();
    let listed = project.run("cache ls").ok().says("holds 1.0 MiB, of at most 100.0 KiB");
    assert_eq!(listed.stdout.matches("  big  ").count(), 1);
    assert_eq!(project.report("matrix --var N=2", 0).statuses(), "big=cached");

    project.run("cache prune --all").ok().says("freed 1.0 MiB").says("holds 0 B");
    project.run("why --var N=2").ok().says("its result is no longer in the store");
}
