//! Reading definitions: what is printed, what is refused, and how. None of it needs an engine.

mod access;
mod compose;
mod errors;
mod language;
mod limits;
mod steps;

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
