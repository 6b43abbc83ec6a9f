//! The copies of folders that a daemon keeps, and trusts by their files' sizes and times.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{both_engines, project};
use crate::harness::{Project, unique};

fn put(project: &Project, path: &str, content: &str) {
    project.write(path, content);
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    File::open(project.path(path)).unwrap().set_modified(time).unwrap();
}

#[test]
fn an_edit_that_keeps_size_and_time_arrives_whatever_the_store_knows() {
    for engine in both_engines() {
        let project = project(&engine, &[("vbake.hcl", r#"target "default" { output = ["o"] }"#)]);
        let dockerfile = |from| format!("FROM scratch\nCOPY {from} v2 /\n");
        put(&project, "v1", "1");
        fs::hard_link(project.path("v1"), project.path("v2")).unwrap();
        put(&project, "Dockerfile", &dockerfile("v1 v3"));
        project.run("bake").exits(1);
        put(&project, "Dockerfile", &dockerfile("v1 v1"));
        for version in ["2", "3", "4"] {
            put(&project, "v1", version);
            if version == "4" {
                fs::remove_dir_all(project.store()).unwrap();
            }
            project.run("bake").ok();
            assert_eq!([project.read("o/v1"), project.read("o/v2")], [version; 2]);
        }
    }
}

#[test]
fn a_file_that_is_sent_again_keeps_its_place_in_the_cache() {
    for engine in both_engines() {
        let dockerfile = "FROM BUSYBOX AS b\nCOPY v /\nRUN head -c 8 /dev/urandom | od >/r\nFROM scratch\nCOPY --from=b /r /";
        let definition = r#"target "default" { output = ["o"] }"#;
        let project = project(&engine, &[("vbake.hcl", definition), ("Dockerfile", dockerfile)]);
        put(&project, "v", &unique("v"));
        project.buildx("bake -f vbake.hcl").ok();
        let first = project.read("o/r");
        project.run("bake").ok();
        assert_eq!(project.read("o/r"), first);
    }
}

#[test]
fn a_child_is_built_again_when_two_contexts_of_its_parent_swap_contents() {
    let definition = r#"
        target "base" {
          contexts = { a = "a", b = "b" }
          dockerfile-inline = "FROM scratch\nCOPY --from=a v /a\nCOPY --from=b v /b"
        }
        target "default" {
          contexts = { base = "target:base" }
          dockerfile-inline = "FROM scratch\nCOPY --from=base /a /a"
          output = ["o"]
        }"#;
    let project = project(&both_engines()[1], &[("vbake.hcl", definition)]);
    for (a, b) in [("on", "off"), ("off", "on")] {
        project.write("a/v", a).write("b/v", b).run("matrix").ok();
        assert_eq!(project.read("o/a"), a);
    }
}

#[test]
fn targets_that_export_their_caches_to_one_place_get_a_warning() {
    let definition = r#"
        target "default" {
          name = "t${n}"
          matrix = { n = [1, 2] }
          dockerfile-inline = "FROM scratch"
          cache-to = ["type=local,dest=cache${n == 1 ? "" : "/."},tag=${APART ? n : 0}"]
        }
        variable "APART" { default = false }"#;
    let project = project(&both_engines()[1], &[("vbake.hcl", definition)]);
    project.run("bake --dry-run").ok().says("`t1` and `t2` export their caches to one place");
    project.run("bake --dry-run --var APART=true").ok().never_says("warning");
}
