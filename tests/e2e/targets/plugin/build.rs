//! `docker build` and `docker buildx build`.

use std::fs::{self, File};

use super::super::differential::steady;
use super::super::{Tag, both_engines, names, project, running, tree};
use super::{IMAGE, manifest};
use crate::harness::{Engine, Outcome, Registry};

#[test]
fn the_image_its_id_and_its_metadata_are_the_same() {
    for engine in both_engines() {
        let tag = Tag::new(&engine);
        let files = [("docker/app.Dockerfile", IMAGE), ("in/file", "SALT")];
        let project = project(&engine, &files).with_plugin().env("WHO", "é ${x} %{y}");
        let flags = "-f docker/app.Dockerfile --build-arg WHO --build-arg UNSET --label a=b,c \
            --label bare --provenance=false --rm --force-rm --iidfile id --metadata-file m.json";
        let (printed, id, image, _) = project.as_with_buildx(|| {
            let built = project.docker(&format!("build -q -t {} {flags} in", tag.name)).ok();
            let image = ["Id", "Config", "RootFS"].map(|field| tag.inspect()[field].take());
            (built.stdout, project.read("id"), image, steady(project.json("m.json")))
        });
        assert!(printed.trim() == id && id.starts_with("sha256:"), "{printed} {id}");
        // With the containerd store, both tools write another digest than the image's id.
        if engine.host == Engine::machine().host {
            assert_eq!(image[0], id);
        }
        assert_eq!(image[1]["Labels"]["a"], "b,c");

        project.docker("build --iidfile id --target absent -f docker/app.Dockerfile in").exits(1);
        assert!(!project.path("id").exists());
    }
}

#[test]
fn a_push_gives_the_same_manifest_id_and_metadata() {
    let registry = Registry::with_password();
    for engine in both_engines() {
        let tag = Tag::named(&engine, registry.repository("build"));
        let files = [("Dockerfile", IMAGE), ("file", "SALT")];
        let project = project(&engine, &files).logged_in(&registry).with_plugin();
        let flags = "--push --provenance false --iidfile id --metadata-file m.json";
        project.as_with_buildx(|| {
            project.docker(&format!("buildx build -t {} {flags} .", tag.name)).ok();
            (manifest(&project, &tag.name), project.read("id"), steady(project.json("m.json")))
        });
    }
}

#[test]
fn the_flags_for_run_reach_it() {
    let script = "--mount=type=secret,id=key --mount=from=more,target=/more \
        (wc -c /run/secrets/key; cat /more/file; grep -w db /etc/hosts; ulimit -n; \
        df /dev/shm | grep -o 2048 | head -1; ls /sys/class/net | grep -c eth || true) >seen";
    let files =
        [("Dockerfile", &*running(script)), ("../key", "12345"), ("../more/file", "more\n")];
    let project = project(&Engine::modern(), &files).with_plugin();
    let flags = "--secret id=key,src=../key --build-context docker.io/library/more:latest=../more \
        --add-host db:10.0.0.1,db=::1 --ulimit nofile=77 --shm-size 2m --network none --no-cache";
    let seen = project.as_with_buildx(|| {
        project.docker(&format!("build {flags} -o ../out .")).ok();
        project.read("../out/seen")
    });
    assert_eq!(seen, "5 /run/secrets/key\nmore\n10.0.0.1\tdb\n::1\tdb\n77\n2048\n0\n");
}

#[test]
fn standard_input_is_a_dockerfile_or_an_archive() {
    let files = [
        ("in/sub/Other", "FROM scratch\nCOPY . /"),
        ("in/.dockerignore", "ignored"),
        ("in/ignored", "SALT"),
    ];
    for engine in both_engines() {
        let project = project(&engine, &files).with_plugin();
        let pack = "-c 'chmod 751 in/ignored; tar -C in -cf in.tar .; gzip -k in.tar'";
        Outcome::of(&mut project.program("sh", pack)).ok();
        project
            .write("alone", running("echo 1 >alone").replace("BUSYBOX", crate::harness::BUSYBOX));
        for (input, arguments, expected) in [
            ("in/sub/Other", "-f - in", ".dockerignore sub sub/Other"),
            ("alone", "-", "alone"),
            ("in.tar", "-f sub/Other -", ".dockerignore ignored sub sub/Other"),
            ("in.tar.gz", "-f sub/Other -", ".dockerignore ignored sub sub/Other"),
        ] {
            project.as_with_buildx(|| {
                let mut build = project.docker_command(&format!("build -o out {arguments}"));
                Outcome::of(build.stdin(File::open(project.path(input)).unwrap())).ok();
                assert_eq!(names(&project.path("out")), expected);
                let found = tree(&project.path("out"));
                fs::remove_dir_all(project.path("out")).unwrap();
                found
            });
        }
    }
}

#[test]
fn answers_and_archives_go_to_standard_output() {
    let dockerfile =
        "# WHO is greeted\nARG WHO=world\nFROM scratch AS one\nARG WHO\nCOPY file /$WHO";
    let files = [("Dockerfile", dockerfile), ("file", "SALT")];
    let project = project(&Engine::modern(), &files).with_plugin();
    let (outline, ..) = project.as_with_buildx(|| {
        let build = |flags| project.docker(&format!("build {flags} .")).ok();
        let json = build("--call targets,format=json").json();
        (build("--call outline").stdout, json, build("-o -").says("world").stdout.len())
    });
    assert!(outline.contains("is greeted"));
}
