//! Compose files print as they do with buildx.

use serde_json::json;

use crate::harness::Project;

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

#[test]
fn an_error_shows_its_line() {
    for (line, cause) in [
        ("build: {dockerfil: x}", "did you mean `dockerfile`?"),
        ("image: ${NEEDED:?say which}", "say which"),
        ("extends: app", "there is a cycle"),
        ("build: {secrets: [key]}", "has no `key`"),
    ] {
        let project = Project::new();
        project.write("compose.yaml", format!("services:\n  app:\n    {line}\n"));
        project.run("bake --print").exits(2).says(cause).says("compose.yaml:3:");
    }
}
