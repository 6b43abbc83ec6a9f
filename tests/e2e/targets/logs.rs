//! What a CI log shows of targets.

use regex::Regex;

use super::{both_engines, project};
use crate::harness::Engine;

const THREE_TARGETS: &str = r#"
    target "default" {
      name   = "t${n}"
      matrix = { n = [1, 2, 3] }
      args   = { n = n }
      output = ["type=cacheonly"]
    }"#;

#[test]
fn a_shared_stage_is_shown_once_with_times_and_is_in_every_log() {
    let dockerfile = "FROM BUSYBOX AS base\nCOPY file /\nRUN sleep 1; echo sha''red SALT\n\
                      FROM base\nARG n\nRUN echo ow''n $n\n";
    for engine in both_engines() {
        let files = [("vbake.hcl", THREE_TARGETS), ("Dockerfile", dockerfile), ("file", "SALT")];
        let project = project(&engine, &files);
        let log = project.run("bake -j3 --progress plain").ok().stderr;
        let count = |pattern| Regex::new(pattern).unwrap().find_iter(&log).count();
        assert_eq!(count("RUN sleep 1"), 1, "{log}");
        assert_eq!(count("shared vbake"), 1, "{log}");
        assert_eq!(count(r"(?m)^\[t\d\] #\d+ [1-9][0-9.]{4} shared vbake"), 1, "{log}");
        assert_eq!(count(r"(?m)^\[t\d\] #\d+ [0-9.]{5} own \d$"), 3, "{log}");
        for name in ["t1", "t2", "t3"] {
            project.run(&format!("logs {name}")).ok().says("RUN sleep 1");
        }
    }
}

#[test]
fn a_warning_about_a_shared_dockerfile_counts_once() {
    let files = [("vbake.hcl", THREE_TARGETS), ("Dockerfile", "FROM BUSYBOX\nENV a=\\\n\nb\n")];
    let project = project(&Engine::modern(), &files).env("BUILDX_METADATA_WARNINGS", "1");
    let log = project.run("bake --progress plain --metadata-file m.json").ok().stderr;
    assert_eq!(log.matches("WARN: ").count(), 1, "{log}");
    assert_eq!(project.json("m.json")["buildx.build.warnings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_shared_failure_is_reported_once_and_its_cause_is_the_last_line() {
    let dockerfile =
        "FROM BUSYBOX AS base\nRUN sleep 3; echo SALT; exit 7\nFROM base\nARG n\nRUN true\n";
    let project =
        project(&Engine::modern(), &[("vbake.hcl", THREE_TARGETS), ("Dockerfile", dockerfile)]);
    let log = project.run("bake -j3 --execution defer-error").exits(1).says("^^^").stderr;
    assert_eq!(log.matches("The end of `vbake logs").count(), 1, "{log}");
    let last = log.lines().last().unwrap();
    assert!(last.starts_with("ERROR: t1, t2, t3: ") && last.ends_with("exit code: 7"), "{log}");
}
