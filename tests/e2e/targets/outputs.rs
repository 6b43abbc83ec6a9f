//! Where results go.

use std::os::unix::fs::symlink;

use super::{Tag, both_engines, names, project, running, tree};
use crate::harness::{Engine, Outcome};

const COPY: (&str, &str) = ("Dockerfile", "FROM scratch\nCOPY in /");

#[test]
fn several_outputs_at_once() {
    for engine in both_engines() {
        let tag = Tag::new(&engine);
        let definition = format!(
            "target \"default\" {{\n tags = [\"{}\"]\n output = [\"type=docker\", \"files\", \"type=tar,dest=deep/a.tar\", \"type=tar,dest=-\"]\n}}",
            tag.name
        );
        let project =
            project(&engine, &[("docker-bake.hcl", &definition), COPY, ("in/file", "SALT")]);
        let printed = project.run("bake --report report.json").ok().stdout;
        assert_eq!(tag.inspect()["RootFS"]["Layers"].as_array().unwrap().len(), 1);
        assert_eq!(project.read("files/file"), project.read("in/file"));
        assert!(printed.contains(&project.read("in/file")));
        assert_eq!(printed, project.read("deep/a.tar"));
        let report = project.last_report();
        let artifacts = report.step("default")["artifacts"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(artifacts.map(|artifact| &artifact["path"])),
            ["files/file", "deep/a.tar"]
        );
    }
}

#[test]
fn image_archives_hold_every_platform_and_load_elsewhere() {
    let tag = Tag::new(&Engine::machine());
    let definition = format!(
        r#"target "oci" {{
             platforms = ["linux/amd64", "linux/arm64"]
             output    = ["type=oci,dest=oci.tar"]
           }}
           target "docker" {{
             tags   = ["{}"]
             output = ["type=docker,dest=docker.tar"]
           }}"#,
        tag.name
    );
    let project =
        project(&Engine::modern(), &[("docker-bake.hcl", &definition), COPY, ("in/file", "SALT")]);
    project.run("bake oci docker --metadata-file metadata.json").ok();
    let digest = project.json("metadata.json")["oci"]["containerimage.digest"]
        .as_str()
        .unwrap()
        .replace(':', "/");
    Outcome::of(&mut project.program("tar", &format!("-xOf oci.tar blobs/{digest}")))
        .ok()
        .says("amd64")
        .says("arm64");
    Engine::machine()
        .docker(&format!("load -i {}", project.path("docker.tar").display()))
        .ok()
        .says(&tag.name);
    project
        .run("bake oci --set oci.output=type=docker,dest=two.tar")
        .exits(1)
        .says("cannot hold several platforms");
}

/// Reported of buildx: files of earlier builds stayed in the destination.
#[test]
fn delete_mode_leaves_only_this_builds_files() {
    for engine in both_engines() {
        let definition = r#"target "default" { output = ["type=local,dest=out,mode=delete"] }"#;
        let project = project(
            &engine,
            &[("docker-bake.hcl", definition), COPY, ("in/old.whl", "SALT"), ("in/a/b", "")],
        );
        project.run("bake").exits(2).says("--allow=buildx.local.delete");
        project.run("bake --allow buildx.local.delete").ok();
        std::fs::remove_dir_all(project.path("in")).unwrap();
        project.write("in/new.whl", "").write("in/a", "now a file");
        project.run("bake --set *.output=out").exits(1).says("a folder is in the way");
        project.run("bake --allow buildx.local.delete").ok();
        assert_eq!(names(&project.path("out")), "a new.whl");
    }
}

#[test]
fn a_link_from_an_earlier_export_is_not_followed() {
    let definition = r#"target "default" { output = ["out"] }"#;
    let project = project(
        &Engine::machine(),
        &[
            ("docker-bake.hcl", definition),
            COPY,
            ("in/folder/file", "SALT"),
            ("in/file", "new"),
            ("out/mine", ""),
            ("safe/file", "old"),
        ],
    );
    symlink("../safe", project.path("out/folder")).unwrap();
    symlink("../safe/file", project.path("out/file")).unwrap();
    let before = tree(&project.path("safe"));
    project.run("bake").ok();
    assert_eq!(tree(&project.path("safe")), before);
    assert_eq!(names(&project.path("out")), "file folder folder/file mine");
}

#[test]
fn two_targets_never_mix_their_bytes() {
    let definition = r#"
        variable "DEST" { default = "out" }
        variable "SHARED" { default = "same" }
        target "default" {
          name   = n
          matrix = { n = ["a", "b"] }
          args   = { N = n, SHARED = SHARED }
          output = [DEST]
        }"#;
    let dockerfile = "FROM scratch\nARG N\nARG SHARED\nCOPY $N /$N\nCOPY ${SHARED:-$N} /shared";
    let project = project(
        &Engine::machine(),
        &[
            ("docker-bake.hcl", definition),
            ("Dockerfile", dockerfile),
            ("a", "A"),
            ("b", "B"),
            ("same", "SALT"),
        ],
    );
    project.run("bake --var DEST=type=local,dest=out,mode=delete --allow buildx.local.delete").ok();
    assert_eq!(names(&project.path("out")), "a b shared");
    project
        .run("bake --var SHARED=")
        .exits(1)
        .says("both write `out/shared`, with different bytes");
    project
        .run("bake --var DEST=type=tar,dest=one.tar")
        .exits(2)
        .says("`a` and `b` would both write `one.tar`");
    assert!(!project.path("one.tar").exists());
}

#[test]
fn a_failed_build_leaves_its_outputs_and_the_others_metadata() {
    let definition = r#"
        target "good" {
          dockerfile-inline = "FROM scratch\nCOPY Dockerfile /"
          output = ["good"]
        }
        target "bad" { output = ["type=tar,dest=bad.tar"] }"#;
    let project = project(
        &Engine::machine(),
        &[
            ("docker-bake.hcl", definition),
            ("Dockerfile", &running("false")),
            ("bad.tar", "earlier"),
        ],
    );
    project.run("bake good bad --execution defer-error --metadata-file metadata.json").exits(1);
    assert_eq!(project.read("bad.tar"), "earlier");
    assert_eq!(Vec::from_iter(project.json("metadata.json").as_object().unwrap().keys()), ["good"]);
    assert!(!names(&project.root()).contains("draft"));
}

#[test]
fn a_local_cache_carries_a_build_to_another_engine() {
    let definition = r#"
        target "default" {
          cache-from = ["type=local,src=cache"]
          cache-to   = ["type=local,dest=cache,mode=max,reset=true"]
          output     = ["out"]
        }"#;
    let project = project(
        &Engine::modern(),
        &[
            ("docker-bake.hcl", definition),
            ("Dockerfile", &super::registries::random_on_pushed_base()),
        ],
    );
    project.write("cache/blobs/sha256/".to_owned() + &"0".repeat(64), "unused");
    project.run("bake").ok();
    assert!(!names(&project.path("cache")).contains(&"0".repeat(64)));
    let first = project.read("out/id");
    project.run(&format!("bake -H {}", crate::harness::bed("VBAKE_TEST_SECOND_ENGINE"))).ok();
    assert_eq!(project.read("out/id"), first);
}
