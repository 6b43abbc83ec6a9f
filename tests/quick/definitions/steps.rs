//! `source`, `job` and `wheel` blocks go through the same machinery as targets.

use serde_json::json;

use crate::harness::Project;

const DEFINITION: &str = r#"
target "env" {}
source "lib" { url = "https://example.test/lib.tar.gz" }
job "_base" {
  image = "target:env"
  env   = { A = "1", B = "2" }
  run   = "echo $${A}"
}
job "ops" {
  name     = "ops${sanitize(torch)}"
  matrix   = { torch = ["2.9", "2.10"] }
  inherits = ["_base"]
  variant  = { torch = torch }
  needs    = { "./third_party/" = "lib" }
  env      = { B = job._base.env.A }
}
job "off" {
  when  = false
  image = "target:absent"
  run   = "true"
}
wheel "demo" { plugins = { "demo/plugin" = "ops" } }
"#;

#[test]
fn a_wheel_is_printed_with_all_that_it_reaches() {
    let printed = Project::with(DEFINITION)
        .run("bake --print demo --set *.env.C=3 --set ops.retries=2")
        .ok()
        .json();
    let job = json!({
        "image": "target:env",
        "needs": {"third_party": "lib"},
        "run": "echo $${A}",
        "env": {"A": "1", "B": "1", "C": "3"},
        "variant": {"torch": "2.9"},
        "retries": 2,
        "dest": "out/ops2_9",
    });
    assert_eq!(printed["job"]["ops2_9"], job);
    assert_eq!(printed["group"]["ops"]["targets"], json!(["ops2_9", "ops2_10"]));
    assert_eq!(printed["target"]["env"]["output"], json!([{"type": "cacheonly"}]));
    assert_eq!(printed["source"]["lib"]["url"], json!(["https://example.test/lib.tar.gz"]));
    assert_eq!(printed["job"]["off"], json!(null));
}

#[test]
fn what_is_printed_is_a_definition_that_prints_the_same() {
    let project = Project::with(DEFINITION);
    let printed = project.run("bake --print demo").ok().stdout;
    assert_eq!(
        project.write("again.json", &printed).run("bake --print -f again.json demo").ok().stdout,
        printed
    );
}

#[test]
fn a_skipped_step_reaches_nothing() {
    assert_eq!(Project::with(DEFINITION).run("bake --print off").ok().json()["target"], json!({}));
}

#[test]
fn later_files_add_to_a_job() {
    let project = Project::with(r#"job "a" { env = { B = "2" } }"#);
    project.write(
        "docker-bake.hcl",
        "job \"a\" {\n image = \"x\"\n run = \"y\"\n env = { A = \"1\" }\n}",
    );
    assert_eq!(
        project.run("bake --print a").ok().json()["job"]["a"]["env"],
        json!({"A": "1", "B": "2"})
    );
}

#[test]
fn the_new_keywords_are_still_free_as_names_of_variables() {
    let project =
        Project::with("variable \"source\" { default = \"s\" }\ntarget \"a\" { target = source }");
    assert_eq!(project.run("bake --print a").ok().json()["target"]["a"]["target"], "s");
}
