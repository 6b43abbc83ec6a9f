//! The real `docker` and Compose, first with vbake as their buildx and then with the real one.

mod build;
mod builders;

use rustix::process::Signal;
use serde_json::Value;

use super::differential::steady;
use super::{Tag, project, running};
use crate::harness::{Engine, Project, Registry};

const IMAGE: &str = "FROM BUSYBOX\nARG WHO\nRUN echo $WHO SALT >/who\nCOPY file /\n";

fn manifest(project: &Project, name: &str) -> Value {
    project.buildx(&format!("imagetools inspect --raw {name}")).ok().json()
}

#[test]
fn docker_buildx_bake_pushes_the_same_image() {
    let (engine, registry) = (Engine::modern(), Registry::with_password());
    let tag = Tag::named(&engine, registry.repository("bake"));
    let definition = format!(r#"target "default" {{ tags = ["{}"] }}"#, tag.name);
    let files = [("docker-bake.hcl", &*definition), ("Dockerfile", IMAGE), ("file", "SALT")];
    let project = project(&engine, &files).logged_in(&registry).with_plugin();
    project.docker("buildx version").ok().says("this is vbake");
    project.as_with_buildx(|| {
        project.docker("buildx bake --push=1 --provenance false --metadata-file m.json").ok();
        (manifest(&project, &tag.name), steady(project.json("m.json")))
    });
}

#[test]
fn docker_compose_builds_and_pushes_the_same_images() {
    let (engine, registry) = (Engine::modern(), Registry::with_password());
    let [base, app] = ["base", "app"].map(|name| Tag::named(&engine, registry.repository(name)));
    let services = format!(
        "services:
  base:
    image: {}
    build: {{context: ., args: {{WHO: 'a $${{b}}'}}}}
  app:
    image: {}
    build:
      dockerfile_inline: \"FROM base\\nARG CODE=0\\nRUN echo the-cause; exit $$CODE\"
      additional_contexts: {{base: 'service:base'}}",
        base.name, app.name
    );
    let files = [("compose.yaml", &*services), ("Dockerfile", IMAGE), ("file", "SALT")];
    let project = project(&engine, &files).logged_in(&registry).with_plugin();
    let project = project.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
    project.docker("compose build").ok().says("RUN echo the-cause");
    project.run("logs app").ok().says("the-cause");
    project.as_with_buildx(|| {
        project.docker("compose build -q --push").ok();
        let failed = project.docker("compose build --build-arg CODE=3").says("exit code: 3");
        (failed.code, manifest(&project, &base.name), manifest(&project, &app.name))
    });
}

#[test]
fn exit_codes_are_the_same() {
    let files = [("Dockerfile", &*running("exit 3")), ("docker-bake.hcl", "target {")];
    let project = project(&Engine::modern(), &files).with_plugin();
    let no_engine = format!("-H unix://{} buildx build .", project.outside("none").display());
    let codes = project.as_with_buildx(|| {
        [
            "buildx",
            "buildx imagetools",
            "build .",
            "build absent",
            "build",
            "buildx bake",
            "buildx absent",
            "buildx inspect absent",
            "buildx use absent",
            &no_engine,
            "buildx build --absent .",
            "buildx bake --print=maybe",
        ]
        .map(|arguments| project.docker(arguments).code.unwrap())
    });
    assert_eq!(codes, [0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 125, 125]);
}

#[test]
fn a_signal_to_docker_alone_stops_the_build() {
    let files = [("Dockerfile", &*running("echo at''work; sleep 600"))];
    let project = project(&Engine::modern(), &files).with_plugin();
    let build = project.start_command(project.docker_command("build .")).until("atwork");
    build.signal(Signal::TERM).finish().exits(130).says("interrupted by docker");
}
