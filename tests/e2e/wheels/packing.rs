//! What goes into the archive, and that the same inputs always give the same bytes.

use std::fs;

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
