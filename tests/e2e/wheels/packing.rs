//! What goes into the archive, and that the same inputs always give the same bytes.

use std::fs;

use rustix::process::Signal;

use super::{PURE_WHEEL, listing, project, sh, wheel, wheel_bytes};
use crate::harness::eventually;

const WHEEL: &str = r#"wheel "demo" {}"#;

#[test]
fn times_modes_and_places_do_not_reach_the_bytes() {
    let [first, second] = [project(WHEEL), project(WHEEL)];
    for project in [&first, &second] {
        project.write("demo/data/é, \"quoted\".txt", "data").write("demo/tool", "#!/bin/sh");
    }
    sh(&first, "chmod 755 demo/tool");
    sh(
        &second,
        "chmod 4770 demo/tool; chmod 600 demo/*.py; touch -d 2001-02-03 demo/*
         mkdir demo/__pycache__; touch demo/__pycache__/a.pyc",
    );
    first.run("bake demo").ok();
    second.run("bake demo").ok();
    assert!(wheel_bytes(&first) == wheel_bytes(&second));
    let modes = "import sys, zipfile as z; print(sorted({oct(i.external_attr >> 16) for i in z.ZipFile(sys.argv[1]).infolist()}))";
    sh(&first, &format!("python3.9 -c '{modes}' {PURE_WHEEL}")).says("['0o100644', '0o100755']");
    sh(&first, &format!("wheel unpack {PURE_WHEEL}; test -x demo-1.0/demo/tool"));
}

#[test]
fn after_one_change_the_rest_is_reused_and_the_bytes_are_a_clean_builds() {
    let project = project(WHEEL);
    sh(&project, "seq 900000 > demo/a; seq 2 900000 > demo/b");
    project.run("bake demo").ok().says("0 entries reused");
    sh(&project, "seq 3 900000 > demo/a");
    project.run("bake demo").ok().says("`demo/a` changed").says("5 entries reused");
    let reusing = wheel_bytes(&project);
    project.run("bake demo --rebuild demo").ok().says("0 entries reused");
    assert!(wheel_bytes(&project) == reusing);
    project.run("bake demo --set demo.compression=0").ok().says("0 entries reused");
    assert!(wheel_bytes(&project).len() > 2 * reusing.len());
}

#[test]
fn an_edit_that_keeps_the_size_and_time_of_a_known_file_reaches_the_wheel() {
    let project = project(WHEEL);
    sh(&project, "echo old > demo/a; touch -d 2001-02-03 demo/a");
    eventually("the file had settled", || {
        project.run("bake demo").ok();
        let notes = project.store().join("notes/stamps").read_dir().unwrap();
        notes.flatten().any(|note| fs::read_to_string(note.path()).unwrap().contains("demo/a"))
    });
    sh(&project, "echo new > demo/a; touch -d 2001-02-03 demo/a");
    project.run("bake demo").ok().says("`demo/a` changed");
    sh(&project, &format!("wheel unpack {PURE_WHEEL}; grep new demo-1.0/demo/a"));
}

#[test]
fn an_interrupt_ends_the_wait_for_a_reader_of_the_report() {
    let project = project(WHEEL);
    sh(&project, "mkfifo unread");
    let running = project.start("bake demo --report unread").until("1 built");
    running.signal(Signal::INT).finish().exits(130);
}

#[test]
fn links_are_followed_unless_they_dangle_loop_or_leave() {
    let project = project(WHEEL);
    sh(&project, "mkdir shared; echo a > shared/a; ln -s ../shared demo/linked");
    project.run("bake demo").ok();
    assert_eq!(listing(&project), "demo/__init__.py demo/linked/a");
    let with_link = |target: &str| {
        sh(&project, &format!("touch ../secret; ln -sfn {target} demo/link"));
        project.run("bake demo")
    };
    with_link("gone").exits(1).says("`demo/link` is a link to nothing");
    with_link(".").exits(1).says("`demo/link` is a link to a folder above it");
    with_link("../../secret").exits(2).says("--allow");
}

#[test]
fn other_steps_files_are_placed_as_they_are() {
    let project = project(
        r#"source "assets" { path = "assets" }
           job "docs" {
             image = IMAGE
             inputs = []
             run = "echo > index.html"
             artifacts = ["index.html"]
           }
           wheel "demo" {
             packages = ["python/one", "python/two.py"]
             files = { "one/assets" = "assets", "." = "docs" }
             version = "2.0-RC1"
           }"#,
    );
    sh(
        &project,
        "mkdir -p assets python/one; touch python/one/a.py python/two.py assets/b.1; ln -s b.1 assets/b",
    );
    project.run("bake demo").ok();
    assert_eq!(wheel(&project), "dist/demo-2.0rc1-py3-none-any.whl");
    assert_eq!(listing(&project), "index.html one/a.py one/assets/b one/assets/b.1 two.py");
    project.write("python/one/assets", "");
    project.run("bake demo").exits(1).says("two entries would be `one/assets`");
    sh(&project, "rm python/one/assets assets/b.1");
    project.run("bake demo").exits(1).says("a link to nothing");
}

/// Stored rather than compressed, so that offsets pass 4 GiB as well as one size.
#[test]
#[ignore = "writes 17 GiB: run it with `scripts/test -- --ignored over_4_gib`"]
fn pip_and_uv_install_a_wheel_of_over_4_gib() {
    let project = project("wheel \"demo\" { compression = 0 }");
    sh(&project, "truncate -s 4200M demo/huge; echo end >> demo/huge; echo after > demo/later");
    project.run("bake demo").ok();
    assert!(project.path(PURE_WHEEL).metadata().unwrap().len() > 4 << 30);
    project.run(&format!("audit {PURE_WHEEL}")).ok();
    for installer in ["python3.9 -m pip install", "uv pip install --python python3.9"] {
        sh(
            &project,
            &format!(
                "{installer} --no-index --no-cache-dir --target site {PURE_WHEEL}; diff -r -x __pycache__ demo site/demo; rm -r site"
            ),
        );
    }
}
