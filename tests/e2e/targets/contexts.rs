//! What a build can read: folders, images, layouts and other steps.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{both_engines, names, project, running};
use crate::harness::Engine;

#[test]
fn named_contexts_of_every_local_kind() {
    let definition = r#"
        target "parent" {
          dockerfile-inline = "FROM BUSYBOX\nENV FROM_PARENT=yes\nRUN cat /proc/sys/kernel/random/uuid > /id"
          no-cache          = true
          output            = ["type=tar,dest=parent.tar"]
        }
        job "plugin" {
          image     = "BUSYBOX"
          inputs    = ["version"]
          run       = "mkdir -p made/deep && cp version made/deep/ && chmod +x made/deep/version"
          artifacts = ["made"]
        }
        target "child" {
          contexts = { base = "target:parent", plugins = "job:plugin", docs = "docs", tools = "docker-image://BUSYBOX" }
          output   = ["child"]
        }"#;
    let dockerfile = "FROM base AS work\nRUN echo $FROM_PARENT > /env\nFROM scratch\nCOPY --from=work /env /id /\n\
                      COPY --from=plugins / /\nCOPY --from=docs / /docs\nCOPY --from=tools /bin/busybox /";
    for engine in both_engines() {
        let files = [
            ("vbake.hcl", definition),
            ("Dockerfile", dockerfile),
            ("version", "1"),
            ("docs/kept", "SALT"),
            ("docs/lost", ""),
            ("docs/.dockerignore", "lost\n.*"),
        ];
        let project = project(&engine, &files);
        project.run("bake -j1 parent child").ok();
        assert_eq!(
            names(&project.path("child")),
            "busybox docs docs/kept env id made made/deep made/deep/version"
        );
        assert_eq!(project.read("child/env"), "yes\n");
        let parents_id =
            crate::harness::Outcome::of(&mut project.program("tar", "-xOf parent.tar id"))
                .ok()
                .stdout;
        assert_eq!(project.read("child/id"), parents_id);

        // A stored file's time never changes, and here neither does its size.
        project.write("version", "2");
        project.run("bake child").ok();
        assert_eq!(project.read("child/made/deep/version"), "2");
    }
}

#[test]
fn a_job_runs_in_a_target_and_takes_the_files_of_another() {
    let definition = r#"
        target "env" { dockerfile-inline = "FROM BUSYBOX\nENV WHERE=here\nRUN echo SALT > /salt" }
        target "tools" {}
        job "default" {
          image     = "target:env"
          inputs    = []
          needs     = { tools = "tools" }
          run       = "sh -c tools/link > said; test -f /salt"
          artifacts = ["said"]
        }"#;
    for engine in both_engines() {
        let dockerfile = running(
            "echo 'echo $WHERE' > tool && chmod +x tool && ln tool twin && ln -s twin link",
        );
        let project = project(&engine, &[("vbake.hcl", definition), ("Dockerfile", &dockerfile)]);
        assert_eq!(project.report("matrix", 0).statuses(), "default=built env=built tools=built");
        assert_eq!(project.read("out/default/said"), "here\n");
        assert_eq!(
            project.report("matrix", 0).statuses(),
            "default=cached env=cached tools=cached"
        );
        assert_eq!(project.report("bake", 0).statuses(), "default=cached env=built tools=built");
    }
}

/// A definition that loses its empty map values on the way crashes the daemon.
#[test]
fn forwarded_definitions_leave_the_daemon_standing() {
    let definition = r#"
        target "_both" { platforms = ["linux/amd64", "linux/arm64"] }
        target "empty" { dockerfile-inline = "FROM scratch\nENV A=b" }
        target "on-empty" {
          contexts = { base = "target:empty" }
          dockerfile-inline = "FROM base\nCOPY file /$A"
          output = ["single"]
        }
        target "parent" {
          inherits = ["_both"]
          dockerfile-inline = "FROM scratch\nARG TARGETARCH\nCOPY file /$TARGETARCH"
        }
        target "child" {
          inherits = ["_both"]
          contexts = { base = "target:parent" }
          dockerfile-inline = "FROM base"
          output = ["both"]
        }"#;
    let project = project(&Engine::modern(), &[("docker-bake.hcl", definition), ("file", "SALT")]);
    project.run("bake on-empty child").ok();
    assert_eq!(names(&project.path("single")), "b");
    assert_eq!(
        names(&project.path("both")),
        "linux_amd64 linux_amd64/amd64 linux_arm64 linux_arm64/arm64"
    );
}

#[test]
fn an_exported_layout_is_a_context() {
    let definition = r#"
        target "first" {
          dockerfile-inline = "FROM scratch\nCOPY file /"
          tags   = ["localhost/first:v1"]
          output = ["type=oci,dest=layout,tar=false"]
        }
        target "second" {
          dockerfile-inline = "FROM base"
          contexts = { base = "oci-layout://layout:v1" }
          output   = ["out"]
        }"#;
    let project = project(&Engine::modern(), &[("docker-bake.hcl", definition), ("file", "SALT")]);
    project
        .run("bake second")
        .exits(2)
        .says("there is no OCI layout with an image `v1` in `layout`");
    project.run("bake first").ok();
    project.run("bake second").ok();
    assert_eq!(project.read("out/file"), project.read("file"));
}

#[test]
fn ignore_files_as_users_save_them() {
    let long = String::from_iter(
        (0..2000).map(|number| format!("some/long/path/number/{number}/**/*.tmp\r\n")),
    );
    let definition = "target \"default\" {\n context = \"in\"\n dockerfile = \"../app.df\"\n output = [\"type=local,dest=out,mode=delete\"]\n}";
    for engine in both_engines() {
        let files = [
            ("docker-bake.hcl", definition),
            ("app.df", "\u{feff}FROM scratch\r\nCOPY . /"),
            ("in/café", ""),
            ("in/kept", "SALT"),
            ("in/own", ""),
        ];
        let project = project(&engine, &files);
        let bake = || project.run("bake --allow buildx.local.delete");
        project.write("in/.dockerignore", format!("\u{feff}café\r\n{long}\t.dockerignore "));
        bake().ok();
        assert_eq!(names(&project.path("out")), "kept own");
        project.write("app.df.dockerignore", "own\n.*\nc*");
        bake().ok();
        assert_eq!(names(&project.path("out")), "kept");
        project.write("app.df.dockerignore", b"\xff\xfeo\0w\0n\0");
        bake().exits(2).says("cannot use `app.df.dockerignore`: the patterns are not UTF-8 text");
    }
}

#[test]
fn a_name_need_not_be_utf8_on_the_oldest_engine() {
    let definition = r#"target "default" { output = ["out"] }"#;
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", definition), ("Dockerfile", "FROM scratch\nCOPY in /")],
    );
    project.write(OsStr::from_bytes(b"in/caf\xe9"), "latin");
    project.run("matrix").ok();
    assert_eq!(project.read(OsStr::from_bytes(b"out/caf\xe9")), "latin");
}

#[test]
fn what_is_missing_is_named_with_its_line() {
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", "target \"default\" {\n  context = \"app\"\n}")],
    );
    project
        .run("bake")
        .exits(2)
        .says("the context `app` is not a folder")
        .says("docker-bake.hcl:2");
    project.write("app/other", "");
    project.run("bake").exits(2).says("there is no Dockerfile at `app/Dockerfile`");
    project.write("app/Dockerfile", "FROM scratch\nCOPY absent /");
    project.run("bake").exits(1).says("absent").says("not found");
    project.run("bake -H unix:///nowhere").exits(3).says("unix:///nowhere");
}

/// Reported of buildx: a context that 40 targets shared was sent 40 times.
#[test]
fn a_shared_context_is_sent_once_and_then_not_again() {
    const SIZE: usize = 20 << 20;
    let definition = r#"
        target "default" {
          name   = "t${n}"
          matrix = { n = range(20) }
          args   = { N = n }
          output = ["out/${n}"]
        }"#;
    let dockerfile =
        "FROM scratch AS all\nCOPY large small /\nFROM scratch\nARG N\nCOPY --from=all /small /$N";
    for engine in both_engines() {
        let project = project(
            &engine,
            &[("docker-bake.hcl", definition), ("Dockerfile", dockerfile), ("small", "SALT")],
        );
        project.write("large", vec![7; SIZE]);
        let bytes_sent = || {
            let mut transfers = std::collections::BTreeMap::new();
            for line in project.run("bake --progress rawjson").ok().stderr.lines() {
                let status: serde_json::Value = serde_json::from_str(line).unwrap();
                let all = status["statuses"].as_array().into_iter().flatten();
                for transfer in all.filter(|transfer| transfer["id"] == "transferring context:") {
                    let sent = transfers
                        .entry(format!("{}{}", transfer["vertex"], transfer["started"]))
                        .or_insert(0);
                    *sent = transfer["current"].as_u64().unwrap().max(*sent);
                }
            }
            transfers.values().sum::<u64>() as usize
        };
        let first = bytes_sent();
        assert!((SIZE..SIZE + SIZE / 10).contains(&first), "{first}");
        assert!(bytes_sent() < SIZE / 100);
    }
}
