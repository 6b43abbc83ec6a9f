//! The same fixtures through vbake and through buildx.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Tag, both_engines, project, tree};
use crate::harness::{Engine, Project, Registry};

const NAMES: [&str; 9] = ["a", "b", "ab", "a.o", "a-b", ".h", "é", "a b", "c+d"];
const GLOBS: [&str; 8] = ["*", "**", "*.o", "a*", "?", "[a-b]", "**.o", ".*"];

fn path(random: &mut Rng, with_globs: bool) -> String {
    let part = |random: &mut Rng| match with_globs && random.bool() {
        true => random.choice(GLOBS).unwrap(),
        false => random.choice(NAMES).unwrap(),
    };
    Vec::from_iter((0..random.usize(1..4)).map(|_| part(random))).join("/")
}

fn grow(
    random: &mut Rng,
    folder: &std::path::Path,
    depth: u32,
    files: &mut Vec<std::path::PathBuf>,
) {
    fs::create_dir_all(folder).unwrap();
    for name in NAMES {
        let entry = folder.join(name);
        match random.u8(..10) {
            0..3 if depth < 3 => grow(random, &entry, depth + 1, files),
            3..6 => {
                fs::write(&entry, format!("{}", random.u64(..))).unwrap();
                let mode = random.choice([0o644, 0o755, 0o600, 0o444]).unwrap();
                fs::set_permissions(&entry, Permissions::from_mode(mode)).unwrap();
                files.push(entry);
            }
            6 => {
                let start = random.choice(["", "/", "../"]).unwrap();
                symlink(format!("{start}{}", path(random, false)), entry).unwrap();
            }
            7 if !files.is_empty() => {
                fs::hard_link(random.choice(&*files).unwrap(), entry).unwrap()
            }
            _ => {}
        }
    }
}

/// A target for each seed, with a tree and an ignore file of its own.
fn generated(engine: &Engine, seeds: std::ops::Range<u64>) -> Project {
    let project = project(engine, &[]);
    let mut targets = serde_json::Map::new();
    for seed in seeds {
        let mut random = Rng::with_seed(seed);
        grow(&mut random, &project.path(format!("trees/{seed}")), 0, &mut Vec::new());
        let rule = |_| {
            format!("{}{}\n", random.choice(["", "", "!", "/"]).unwrap(), path(&mut random, true))
        };
        project.write(
            format!("trees/{seed}/.dockerignore"),
            String::from_iter((0..seed % 7).map(rule)),
        );
        let dockerfile = "FROM scratch\nCOPY . /";
        let target = json!({"context": format!("trees/{seed}"), "dockerfile-inline": dockerfile, "output": [format!("${{OUT}}/{seed}")]});
        targets.insert(format!("seed{seed}"), target);
    }
    project
        .write("docker-bake.json", json!({"variable": {"OUT": {}}, "target": targets}).to_string());
    project
}

#[test]
fn generated_trees_and_ignore_files_give_the_same_files() {
    let count = std::env::var("VBAKE_TEST_SEEDS").map_or(12, |count| count.parse().unwrap());
    for (engine, first) in both_engines().iter().zip([0, count]) {
        for start in (first..first + count).step_by(12) {
            let project = generated(engine, start..start + 12);
            project.run("bake --var OUT=ours *").ok();
            project.buildx("bake --var OUT=theirs *").ok();
            assert!(tree(&project.path("ours")).len() > 100);
            for seed in start..start + 12 {
                let [ours, theirs] =
                    ["ours", "theirs"].map(|side| tree(&project.path(format!("{side}/{seed}"))));
                assert_eq!(
                    ours,
                    theirs,
                    "seed {seed} with\n{}",
                    project.read(format!("trees/{seed}/.dockerignore"))
                );
            }
        }
    }
}

#[test]
fn links_are_followed_as_buildx_follows_them() {
    let dockerfile = "FROM scratch\nCOPY chain /chain\nCOPY alias/inner/f* /globbed/\nCOPY rooted up /\nCOPY [\"odd name\", \"/odd/\"]";
    for engine in both_engines() {
        let definition = r#"target "default" { context = "in" }"#;
        let project = project(
            &engine,
            &[
                ("docker-bake.hcl", definition),
                ("in/Dockerfile", dockerfile),
                ("in/real/inner/file", "SALT"),
                ("in/real/other", "2"),
            ],
        );
        for (name, to) in [
            ("chain", "next"),
            ("next", "alias/other"),
            ("alias", "real"),
            ("rooted", "/real/other"),
            ("up", "../../real/other"),
        ] {
            symlink(to, project.path("in").join(name)).unwrap();
        }
        project.write("in/odd name/é\n\\*", "3");
        project.run("bake --set *.output=ours").ok();
        project.buildx("bake --set *.output=theirs").ok();
        assert_eq!(project.read("ours/chain"), "2");
        assert_eq!(tree(&project.path("ours")), tree(&project.path("theirs")));
    }
}

/// Metadata without what differs between any two builds.
pub fn steady(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields
            .retain(|key, _| !key.starts_with("local-sessionid") && !key.starts_with("sharedkey"));
        for (key, field) in fields {
            // A cache holds the times at which its entries were made.
            let varies = matches!(
                key.as_str(),
                "buildx.build.ref" | "cache.manifest" | "org.opencontainers.image.created"
            );
            *field = if varies { Value::Null } else { steady(field.take()) };
        }
    }
    value
}

#[test]
fn an_image_and_its_metadata_are_the_same() {
    let dockerfile = "FROM BUSYBOX AS first\nARG WHO\nRUN echo $WHO SALT > /who\nENV WHO=$WHO\nCOPY file /\nUSER 7\nCMD [\"sh\"]\nFROM scratch AS last";
    for engine in both_engines() {
        let tag = Tag::new(&engine);
        let definition = format!(
            r#"target "default" {{
              target = "first"
              args   = {{ WHO = "é = $${{x}}", UNUSED = null }}
              labels = {{ "a.b" = "c d" }}
              tags   = ["{}"]
              attest = ["type=provenance,disabled=true"]
            }}"#,
            tag.name
        );
        let project = project(
            &engine,
            &[("docker-bake.hcl", &definition), ("Dockerfile", dockerfile), ("file", "SALT")],
        );
        project.run("bake --metadata-file ours.json").ok();
        let ours = tag.inspect();
        project.buildx("bake --metadata-file theirs.json").ok();
        let theirs = tag.inspect();
        for field in ["Id", "Config", "RootFS"] {
            assert_eq!(ours[field], theirs[field]);
        }
        assert_eq!(ours["Config"]["Labels"]["a.b"], "c d");
        assert_eq!(steady(project.json("ours.json")), steady(project.json("theirs.json")));
    }
}

const PIPELINE: &str = r#"
variable "REPOSITORY" {}
variable "ARCH" { default = "gfx90a;gfx942" }
target "_common" {
  dockerfile = "docker/Dockerfile.rocm"
  args       = { ARCH = ARCH }
}
target "_labels" {
  labels      = { "org.opencontainers.image.title" = "demo" }
  annotations = ["index,manifest:org.opencontainers.image.revision=abc"]
}
target "test" {
  inherits = ["_common", "_labels"]
  target   = "test"
}
target "wheel" {
  inherits = ["_common"]
  target   = "export"
  output   = ["type=local,dest=wheel-export"]
}
group "default" { targets = ["test", "wheel"] }
"#;

const OVERLAY: &str = r#"
target "test" {
  tags       = ["${REPOSITORY}:commit", "${REPOSITORY}:branch"]
  output     = ["type=registry"]
  cache-from = [for name in ["absent", "cache"] : "type=registry,ref=${REPOSITORY}:${name}"]
  cache-to   = ["type=registry,ref=${REPOSITORY}:cache,mode=max,ignore-error=true"]
}
"#;

const STAGES: &str = "FROM BUSYBOX AS base\nENV WHERE=SALT\n\
FROM base AS build\nARG ARCH\nCOPY csrc /src\nRUN mkdir /dist && echo \"$ARCH\" | cat - /src/* > /dist/demo.whl\n\
FROM scratch AS export\nCOPY --from=build /dist/*.whl /\n\
FROM base AS test\nRUN --mount=from=export,target=/wheels cp /wheels/demo.whl /opt.whl\n";

#[test]
fn a_rocm_pipeline_pushes_the_same_image_and_exports_the_same_wheel() {
    let registry = Registry::with_password();
    let repository = registry.repository("pipeline");
    let files = [
        ("docker-bake.hcl", PIPELINE),
        ("ci.hcl", OVERLAY),
        ("docker/Dockerfile.rocm", STAGES),
        ("csrc/op.cu", "SALT"),
    ];
    let engine = Engine::modern();
    let project = project(&engine, &files).logged_in(&registry).env("REPOSITORY", &repository);
    let _tags = ["commit", "branch"].map(|tag| Tag::named(&engine, format!("{repository}:{tag}")));
    let arguments =
        "bake -f docker-bake.hcl -f ci.hcl --progress plain --metadata-file metadata.json";
    let observe = || {
        let mut index =
            project.buildx(&format!("imagetools inspect --raw {repository}:branch")).ok().json();
        // The attestation holds the time of the build.
        index["manifests"][1]["digest"].take();
        index["manifests"][1]["size"].take();
        let mut metadata = steady(project.json("metadata.json"));
        let digest = metadata["test"]["containerimage.digest"].take();
        assert_eq!(metadata["test"]["containerimage.descriptor"]["digest"].take(), digest);
        let wheel = tree(&project.path("wheel-export"));
        fs::remove_dir_all(project.path("wheel-export")).unwrap();
        (index, metadata, wheel)
    };
    project.run(arguments).ok();
    let ours = observe();
    project
        .buildx(&format!("imagetools inspect --raw {repository}:cache"))
        .ok()
        .says("cacheconfig");
    project.buildx(arguments).ok();
    assert_eq!(ours, observe());
    assert_eq!(ours.0["annotations"]["org.opencontainers.image.revision"], "abc");
    assert_eq!(
        ours.0["manifests"][1]["annotations"]["vnd.docker.reference.type"],
        "attestation-manifest"
    );
    assert!(ours.2["demo.whl"].contains("gfx90a;gfx942"));
}

#[test]
fn calls_print_the_same_answers() {
    let dockerfile = "# WHO is greeted\nARG WHO=world\nFROM BUSYBOX AS one\n# two greets\nFROM one AS two\nARG WHO\nRUN echo $WHO";
    let definition = r#"target "default" { description = "Greets" }"#;
    let project =
        project(&Engine::modern(), &[("docker-bake.hcl", definition), ("Dockerfile", dockerfile)]);
    for call in ["outline", "targets"] {
        let arguments = format!("bake --call {call}");
        assert_eq!(
            project.run(&arguments).ok().says("two").stdout,
            project.buildx(&arguments).ok().stdout
        );
        let arguments = format!("{arguments},format=json");
        assert_eq!(project.run(&arguments).ok().json(), project.buildx(&arguments).ok().json());
    }
}
