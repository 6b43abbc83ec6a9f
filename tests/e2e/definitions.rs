//! Definitions print as they do with the real buildx.

use serde_json::json;

use crate::harness::{Outcome, Project, tool};

#[test]
fn generated_definitions_print_as_with_buildx() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/definitions/compare.py");
    let project = Project::new();
    for language in ["hcl", "compose"] {
        let mut compare = project.program("python3", "-B");
        compare.args([script, env!("CARGO_BIN_EXE_vbake")]).arg(tool("docker-buildx"));
        Outcome::of(compare.args(["--runs=100", "--language", language])).ok().says(" 0 different");
    }
}

#[test]
fn lists_are_those_of_buildx() {
    let project = Project::with(
        r#"
        variable "PLAIN" { default = 1.5 }
        variable "A_LONG_NAME_FOR_A_LIST" {
          type        = list(string)
          default     = ["a", "b"]
          description = "Some letters"
        }
        variable "NONE" { type = bool }
        group "all" { targets = ["grid", "app"] }
        target "_base" {}
        target "app" { description = "The <app>" }
        target "grid" {
          name   = "grid-${n}"
          matrix = { n = [1, 2] }
        }
        "#,
    );
    for what in ["targets", "variables", "type=targets,format=json", "type=variables,format=json"] {
        let arguments = format!("bake -f vbake.hcl --list={what}");
        assert_eq!(project.run(&arguments).ok().stdout, project.buildx(&arguments).ok().stdout);
    }
}

#[test]
fn a_traversal_has_the_type_that_buildx_gives_it_without_a_value() {
    let project = Project::with(
        r#"variable "NONE" {
          type    = list(object({ a = string }))
          default = []
        }
        target "default" {
          args = {
            SPLAT = try(jsonencode(false ? [{}, 1][*].a : "a"), "no shared type")
            MIXED = try(jsonencode(false ? ["a", null] : chunklist(["b"], 1)), "no shared type")
            INDEX = jsonencode(false ? ["a", 1 - []][0] : 2)
            FIELD = jsonencode(false ? { a = "a", b = 1 - [] }.a : 2)
            EMPTY = jsonencode(concat(NONE[*].a, range(1)))
          }
        }"#,
    );
    let arguments = "bake -f vbake.hcl --print";
    let printed = project.run(arguments).ok().json();
    assert_eq!(printed["target"]["default"]["args"]["SPLAT"], "no shared type");
    assert_eq!(printed, project.buildx(arguments).ok().json());
}

#[test]
fn a_project_of_several_files_prints_as_with_buildx() {
    let project = Project::new().env("FROM_ENV", "outer");
    project.write(
        ".env",
        "# versions\nexport TAG=1.0 # now\nQUOTED=\"a\\tb ${TAG}\"\nFROM_ENV=file\n",
    );
    project.write(
        "lib/base.yaml",
        "services:\n  base:\n    build: {context: ./ctx, args: [BASE=1], tags: [old]}\n",
    );
    project
        .write("lib/more.yaml", "services:\n  tool.v2:\n    build: ./tool\n    profiles: [dev]\n");
    project.write(
        "compose.yaml",
        r#"
include: [lib/more.yaml]
x-shared: &shared
  platforms: [linux/amd64]
  shm_size: 1536m
services:
  db: {image: postgres}
  app:
    extends: {file: lib/base.yaml, service: base}
    image: app:${TAG}
    environment: {OWN: service}
    build:
      <<: *shared
      args: {OWN: , FROM_ENV: , QUOTED: , UNSET: , N: 1.10, D: "${NO:-${TAG}}$$x"}
      labels: [a=b]
      additional_contexts: {tool: "service:tool.v2"}
      extra_hosts: ["h:10.0.0.1"]
      secrets: [token]
      x-bake: {output: type=docker, pull: true}
secrets:
  token: {environment: TOKEN}
"#,
    );
    project.write(
        "over.yaml",
        "services:\n  app:\n    build:\n      tags: !reset []\n      labels: !override {c: d}\n",
    );
    for arguments in ["bake --print", "bake --print -f compose.yaml -f over.yaml app"] {
        assert_eq!(project.run(arguments).ok().json(), project.buildx(arguments).ok().json());
    }
}

#[test]
fn an_argument_without_a_value_finds_the_one_that_buildx_finds() {
    let project = Project::new();
    project.write("own.env", "EARLY=${LATE}\nLATE=late\nSEEN=${OWN}\n");
    project.write("lib/.env", "INNER=included\n");
    project
        .write("lib/more.yaml", "services: {more: {environment: [INNER], build: {args: [INNER]}}}");
    project.write(
        "compose.yaml",
        "include: [lib/more.yaml]
services:
  base: {env_file: own.env, build: {args: [EARLY, SEEN]}}
  app: {extends: base, env_file: own.env, environment: {OWN: service}}",
    );
    let printed = project.run("bake --print").ok().json();
    assert_eq!(printed["target"]["app"]["args"], json!({"EARLY": "", "SEEN": "service"}));
    assert_eq!(printed["target"]["more"]["args"], json!({"INNER": "included"}));
    assert_eq!(printed["target"], project.buildx("bake --print").ok().json()["target"]);
}
