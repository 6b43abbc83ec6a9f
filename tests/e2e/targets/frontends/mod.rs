//! Images that take part in a build: frontends and SBOM scanners.

use super::unchanged::rebuilds;
use super::{Tag, both_engines, names, project};
use crate::harness::{Engine, Outcome, Project, Registry};

/// Copies `file` to the version of the frontend that read this.
const BY_VERSION: &str = "FROM scratch\nARG FRONTEND=built-in\nCOPY file /$FRONTEND";

/// The image of `frontend.rs`, which only a registry holds.
struct Frontend {
    source: Project,
    tag: Tag,
}

impl Frontend {
    fn new(repository: &str) -> Self {
        let name = format!("{}/{repository}:1", Registry::open().repository("frontend"));
        let tag = Tag::named(&Engine::machine(), name);
        let dockerfile = r#"FROM scratch
            LABEL moby.buildkit.frontend.network.none=true
            LABEL moby.buildkit.frontend.caps=moby.buildkit.frontend.inputs,moby.buildkit.frontend.contexts
            COPY frontend version /
            ENTRYPOINT ["/frontend"]"#;
        let source = super::registries::pushing(&tag, dockerfile);
        source.write("frontend.rs", include_str!("frontend.rs"));
        let flags = "--edition 2024 -C target-feature=+crt-static -C strip=symbols frontend.rs";
        Outcome::of(&mut source.program("rustc", flags)).ok();
        let frontend = Self { source, tag };
        frontend.release("one");
        frontend
    }

    fn release(&self, version: &str) {
        self.source.write("version", version).run("bake --push").ok();
        self.tag.remove();
    }

    fn directive(&self) -> String {
        format!("# syntax={}\n", self.tag.name)
    }
}

#[test]
fn the_directive_or_the_argument_chooses_the_frontend() {
    let frontend = Frontend::new("custom");
    let definition = r#"
        variable "SYNTAX" {}
        target "plain" { output = ["out/plain"] }
        target "argument" {
          args   = { BUILDKIT_SYNTAX = SYNTAX }
          output = ["out/argument"]
        }
        target "directive" {
          dockerfile = "docker/Dockerfile"
          output     = ["out/directive"]
        }"#;
    for engine in both_engines() {
        let files = [
            ("docker-bake.hcl", definition),
            ("Dockerfile", BY_VERSION),
            ("docker/Dockerfile", &(frontend.directive() + BY_VERSION)),
            ("file", "SALT"),
        ];
        let project = project(&engine, &files).env("SYNTAX", &frontend.tag.name);
        project.run("matrix plain argument directive").ok();
        assert_eq!(
            names(&project.path("out")),
            "argument argument/one directive directive/one plain plain/built-in"
        );
        let report = project.report("matrix plain argument directive", 0);
        assert_eq!(report.statuses(), "argument=built directive=built plain=cached");
        assert_eq!(report.reason("directive"), "its frontend may read anything");
    }
}

#[test]
fn a_target_is_skipped_until_dockers_frontend_has_a_new_release() {
    for engine in both_engines() {
        let frontend = Frontend::new("docker/dockerfile");
        let files = [
            ("docker-bake.hcl", r#"target "default" { output = ["out"] }"#),
            ("Dockerfile", &(frontend.directive() + BY_VERSION)),
            ("file", "SALT"),
        ];
        let project = project(&engine, &files);
        rebuilds(&project, "", "not been built");
        project.write("file", "edited");
        rebuilds(&project, "", "`file` changed");
        frontend.release("two");
        rebuilds(&project, "", &format!("`{}` has changed", frontend.tag.name));
        assert_eq!([project.read("out/one"), project.read("out/two")], ["edited"; 2]);
    }
}

/// On Docker 20.10 the test's frontend cannot do this, as it relies on the daemon's.
#[test]
fn a_frontend_is_handed_the_targets_that_it_builds_on() {
    let frontend = Frontend::new("docker/dockerfile");
    let definition = r#"
        target "parent" {}
        target "default" {
          dockerfile = "child"
          contexts   = { base = "target:parent" }
          output     = ["out"]
        }"#;
    let files = [
        ("docker-bake.hcl", definition),
        ("Dockerfile", &(frontend.directive() + BY_VERSION)),
        ("child", &(frontend.directive() + "FROM base\nCOPY child /")),
        ("file", "SALT"),
    ];
    let project = project(&Engine::modern(), &files);
    rebuilds(&project, "", "not been built");
    project.write("file", "edited");
    rebuilds(&project, "", "the context `base` changed");
    assert_eq!(names(&project.path("out")), "child one");
    assert_eq!(project.read("out/one"), "edited");
}

#[test]
fn a_scanners_sbom_is_exported_as_buildx_exports_it() {
    let scan = r#"
        cat >$BUILDKIT_SCAN_DESTINATION/$(basename $BUILDKIT_SCAN_SOURCE).spdx.json <<END
        {"_type": "https://in-toto.io/Statement/v0.1", "predicateType": "https://spdx.dev/Document",
         "predicate": {"spdxVersion": "SPDX-2.3", "name": "$(ls $BUILDKIT_SCAN_SOURCE)"}}
END"#;
    let scanner = Tag::named(&Engine::modern(), Registry::open().repository("scanner") + ":1");
    let source =
        super::registries::pushing(&scanner, "FROM BUSYBOX\nCOPY scan /\nCMD [\"sh\", \"/scan\"]");
    source.write("scan", scan).run("bake --push").ok();
    let definition =
        format!(r#"target "default" {{ attest = ["type=sbom,generator={}"] }}"#, scanner.name);
    let files = [("docker-bake.hcl", &*definition), ("Dockerfile", BY_VERSION), ("file", "SALT")];
    let project = project(&scanner.engine, &files);
    project.run("matrix --set *.output=ours").ok();
    project.buildx("bake --set *.output=theirs").ok();
    assert_eq!(project.json("ours/sbom.spdx.json")["predicate"]["name"], "built-in");
    assert_eq!(super::tree(&project.path("ours")), super::tree(&project.path("theirs")));
    let report = project.report("matrix --set *.output=ours", 0);
    assert_eq!(report.reason("default"), "its SBOM scanner may change");
}
