//! Compose files print as they do with buildx.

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
