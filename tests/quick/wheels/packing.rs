//! What goes into the archive, and what is reused of the last one.

use rustix::process::Signal;

use super::project;
use crate::harness::wheels::{listing, sh, wheel_bytes};

const WHEEL: &str = r#"wheel "demo" {}"#;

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
