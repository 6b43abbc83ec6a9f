//! `--skip-unchanged`: every change is noticed, and nothing else costs a build.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::window::Window;
use super::{Tag, both_engines, project};
use crate::harness::{Engine, Project, Registry};

#[track_caller]
fn is_skipped(project: &Project, arguments: &str) {
    let report = project.report(&format!("matrix {arguments}"), 0);
    assert!(!report.statuses().contains("built"), "{:#}", report.0);
}

/// The next run builds `default` for `reason`, and the one after it does not.
#[track_caller]
pub fn rebuilds(project: &Project, arguments: &str, reason: &str) {
    let report = project.report(&format!("matrix {arguments}"), 0);
    assert!(report.reason("default").contains(reason), "{:#}", report.0);
    is_skipped(project, arguments);
}

#[test]
fn every_change_to_what_it_read_is_noticed() {
    let definition = r#"target "default" { output = ["out"] }"#;
    let dockerfile = "FROM scratch\nCOPY src/*.c link /\n";
    for engine in both_engines() {
        let files = [
            ("docker-bake.hcl", definition),
            ("Dockerfile", dockerfile),
            ("src/a.c", "SALT"),
            ("one", "1"),
            ("two", "2"),
        ];
        let project = project(&engine, &files);
        symlink("one", project.path("link")).unwrap();
        rebuilds(&project, "", "it has not been built here before");

        project
            .write("README.md", "")
            .write("src/notes.txt", "")
            .write("two", "3")
            .write("one", "1");
        is_skipped(&project, "");

        project.write("src/b.c", "");
        rebuilds(&project, "", "`src/b.c` is new");
        fs::remove_file(project.path("src/b.c")).unwrap();
        rebuilds(&project, "", "`src/b.c` is gone");
        fs::set_permissions(project.path("src/a.c"), Permissions::from_mode(0o600)).unwrap();
        rebuilds(&project, "", "`src/a.c` changed");
        fs::remove_file(project.path("link")).unwrap();
        symlink("two", project.path("link")).unwrap();
        rebuilds(&project, "", "`link` changed");
        project.write("two", "4");
        rebuilds(&project, "", "`two` changed");
        assert_eq!(project.read("out/link"), "4");
        project.write(".dockerignore", "other");
        rebuilds(&project, "", "`.dockerignore` is new");
        project.write("Dockerfile", format!("{dockerfile}ENV A=b"));
        rebuilds(&project, "", "the Dockerfile changed");
        project.write("out/link", "5");
        rebuilds(&project, "", "its output `out/link` is no longer in place");
        rebuilds(&project, "--set *.args.A=b", "attribute `args.A` is new");
    }
}

#[test]
fn an_edit_that_keeps_the_size_and_time_reaches_the_output() {
    let definition = r#"target "default" { output = ["out"] }"#;
    for engine in both_engines() {
        let project = project(
            &engine,
            &[
                ("docker-bake.hcl", definition),
                ("Dockerfile", "FROM scratch\nCOPY file /"),
                ("file", "old"),
            ],
        );
        let time = project.path("file").metadata().unwrap().modified().unwrap();
        project.run("matrix").ok();
        for (content, arguments, reason) in
            [("new", "", "`file` changed"), ("two", "--set *.args.A=b", "`args.A` is new")]
        {
            project.write("file", content);
            File::open(project.path("file")).unwrap().set_modified(time).unwrap();
            rebuilds(&project, arguments, reason);
            assert_eq!(project.read("out/file"), content);
        }
    }
}

#[test]
fn a_moved_base_or_a_missing_image_is_noticed() {
    let definition = r#"
        variable "BASE" {}
        variable "IMAGE" {}
        target "base" {
          dockerfile-inline = "FROM scratch\nARG V\nCOPY file /$V"
          tags = [BASE]
        }
        target "default" {
          dockerfile-inline = "FROM ${BASE}\nLABEL a=b"
          tags = [IMAGE]
        }"#;
    for engine in both_engines() {
        let [base, image] = ["base", "image"]
            .map(|name| Tag::named(&engine, Registry::open().repository(name) + ":1"));
        let project = project(&engine, &[("docker-bake.hcl", definition), ("file", "SALT")])
            .env("BASE", &base.name)
            .env("IMAGE", &image.name);
        let moved = format!("the base image `{}` has changed", base.name);
        project.run("bake base --set *.args.V=1").ok();
        rebuilds(&project, "", "not been built");
        project.run("bake base --set *.args.V=2 --push").ok();
        rebuilds(&project, "", &moved);
        image.remove();
        rebuilds(&project, "", "is no longer in place");

        base.remove();
        rebuilds(&project, "--push", "");
        project.run("bake base --set *.args.V=3 --push").ok();
        base.remove();
        rebuilds(&project, "--push", &moved);
        project.run(&format!("imagetools create -t {} {}", image.name, base.name)).ok();
        rebuilds(&project, "--push", "is no longer in place");
    }
}

#[test]
fn a_change_to_a_parent_reaches_its_child_and_not_the_reverse() {
    let definition = r#"
        target "parent" {
          context = "parent"
          dockerfile-inline = "FROM scratch\nCOPY a /"
        }
        target "default" {
          contexts = { base = "target:parent" }
          dockerfile-inline = "FROM base\nCOPY b /"
          output = ["out"]
        }"#;
    for engine in both_engines() {
        let project =
            project(&engine, &[("docker-bake.hcl", definition), ("parent/a", "SALT"), ("b", "1")]);
        rebuilds(&project, "", "not been built");
        project.write("b", "2");
        assert_eq!(project.report("matrix", 0).statuses(), "default=built parent=cached");
        project.write("parent/a", "3");
        rebuilds(&project, "", "the context `base` changed");
        assert_eq!([project.read("out/a"), project.read("out/b")], ["3", "2"]);
    }
}

#[test]
fn it_never_skips_when_it_cannot_be_sure() {
    let window = Window::http("", |_, _| Some(("200 OK", "content".into())));
    let definition = r#"target "default" { output = ["out"] }"#;
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", definition), ("Dockerfile", "FROM scratch\nCOPY Dockerfile /")],
    );
    let always_builds = |arguments: &str, reason: &str| {
        project.run(arguments).ok();
        assert_eq!(project.report(arguments, 0).reason("default"), reason);
    };
    always_builds("matrix --pull", "it has `pull`");
    always_builds("matrix --no-cache", "it has `no-cache`");
    always_builds("matrix --rebuild default", "--rebuild names it");
    always_builds("matrix --set *.output=type=tar,dest=-", "its `tar` output cannot be checked");
    project.write("Dockerfile", format!("FROM scratch\nADD http://{}/file /", window.address));
    always_builds("matrix", "it reads an address that no checksum or commit pins");
}

#[test]
fn a_file_that_changes_during_the_build_is_not_taken_as_built() {
    let definition = r#"target "default" { output = ["type=cacheonly"] }"#;
    let dockerfile = "FROM BUSYBOX\nCOPY file /\nRUN echo under''way SALT; sleep 2";
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", definition), ("Dockerfile", dockerfile), ("file", "1")],
    );
    let running = project.start("matrix").until("underway");
    project.write("file", "2");
    running.finish().ok();
    assert_eq!(project.report("matrix", 0).statuses(), "default=built");
}

#[test]
fn a_skipped_target_still_has_its_metadata() {
    let tag = Tag::new(&Engine::machine());
    let definition = format!("target \"default\" {{ tags = [\"{}\"] }}", tag.name);
    let project = project(
        &tag.engine,
        &[("docker-bake.hcl", &definition), ("Dockerfile", "FROM scratch\nCOPY Dockerfile /SALT")],
    );
    project.run("matrix --metadata-file first.json").ok();
    is_skipped(&project, "--metadata-file second.json");
    assert_eq!(project.json("second.json"), project.json("first.json"));
    assert_eq!(
        project.json("second.json")["default"]["containerimage.digest"],
        tag.inspect()["Id"]
    );
}
