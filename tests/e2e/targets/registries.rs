//! Pushing, logging in, and caches that live elsewhere.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::window::Window;
use super::{Tag, both_engines, project, running};
use crate::harness::{Engine, Project, Registry, bed, unique};

/// A Dockerfile that makes a random `/id`, from a base that is the same image on every engine.
pub fn random_on_pushed_base() -> String {
    static BASE: OnceLock<String> = OnceLock::new();
    let base = BASE.get_or_init(|| {
        let tag = Tag::named(&Engine::machine(), Registry::open().repository("base") + ":1");
        pushing(&tag, "FROM BUSYBOX").run("bake --push").ok();
        tag.name.clone()
    });
    running("cat /proc/sys/kernel/random/uuid > id").replace("BUSYBOX", base)
}

pub fn pushing(tag: &Tag, dockerfile: &str) -> Project {
    let definition = format!("target \"default\" {{ tags = [\"{}\"] }}", tag.name);
    project(&tag.engine, &[("docker-bake.hcl", &definition), ("Dockerfile", dockerfile)])
}

fn is_pushed(project: &Project, name: &str) -> bool {
    project.buildx(&format!("imagetools inspect --raw {name}")).code == Some(0)
}

#[test]
fn a_login_serves_to_push_and_to_pull() {
    let registry = Registry::with_password();
    for engine in both_engines() {
        let tag = Tag::named(&engine, registry.repository("login") + ":1");
        let project = pushing(&tag, "FROM scratch\nCOPY Dockerfile /SALT");
        project.run("bake --push").exits(1).says("docker login");
        let project = project.logged_in(&registry);
        project.run("bake --push --metadata-file metadata.json").ok();
        let digest = project.json("metadata.json")["default"]["containerimage.digest"].take();
        project
            .buildx(&format!("imagetools inspect {}", tag.name))
            .ok()
            .says(digest.as_str().unwrap());
        tag.remove();
        project.write("Dockerfile", format!("FROM {}", tag.name));
        project.run("bake --pull --set *.output=out").ok();
        assert!(super::names(&project.path("out")).contains("salt"));
    }
}

/// Reported of buildx: a registry's passing fault failed the push, and looked like a build error.
#[test]
fn a_push_outlasts_twelve_seconds_of_503_without_building_again() {
    let first_tries = Mutex::new(std::collections::HashMap::new());
    let window = Window::http(&Registry::open().address, move |head, _| {
        let line = head
            .lines()
            .next()
            .filter(|line| line.starts_with("PUT") && line.contains("/manifests/"))?;
        let repository = line.split('/').nth(2)?.to_owned();
        let since =
            first_tries.lock().unwrap().entry(repository).or_insert_with(Instant::now).elapsed();
        (since < Duration::from_secs(12)).then(|| ("503 Service Unavailable", Vec::new()))
    });
    let push = |engine: Engine| {
        let tag = Tag::named(&engine, format!("{}/{}:1", window.address, unique("busy")));
        let project = pushing(&tag, &running("echo compil''ing | tee file"));
        let said = project.run("bake --push --no-cache").ok().says("trying again").stderr;
        assert_eq!(said.matches("compiling").count(), 1, "{said}");
        assert!(is_pushed(&project, &tag.name));
    };
    std::thread::scope(|scope| {
        both_engines()
            .map(|engine| scope.spawn(|| push(engine)))
            .map(|thread| thread.join().unwrap())
    });
}

#[test]
fn a_forbidden_push_fails_at_once_and_is_told_from_a_failed_build() {
    let window = Window::http(&Registry::open().address, |head, _| {
        let denial = br#"{"errors": [{"code": "DENIED", "message": "not yours"}]}"#;
        (head.starts_with("PUT") && head.contains("/manifests/"))
            .then(|| ("403 Forbidden", denial.into()))
    });
    for engine in both_engines() {
        let tag = Tag::named(&engine, format!("{}/{}:1", window.address, unique("forbidden")));
        let project = pushing(&tag, "FROM scratch\nCOPY Dockerfile /SALT");
        project.run("bake --push --report report.json").exits(1).never_says("trying again");
        assert_eq!(project.last_report().step("default")["failure"]["stage"], "push");
        project.write("Dockerfile", "FROM scratch\nCOPY absent /");
        assert_eq!(project.report("bake --push", 1).step("default")["failure"]["stage"], "build");
    }
}

/// Reported of buildx: fast targets were tagged although a slower one failed.
#[test]
fn deferred_outputs_push_all_or_nothing() {
    let definition = r#"
        variable "REPOSITORY" {}
        variable "CODE" {}
        target "default" {
          name   = it.name
          matrix = { it = [{ name = "foo", run = "true" }, { name = "bar", run = "sleep 3 && exit ${CODE}" }] }
          tags   = ["${REPOSITORY}:${it.name}"]
          output = ["type=registry", "out/${it.name}"]
          dockerfile-inline = "FROM BUSYBOX AS work\nRUN echo SALT > /file && ${it.run}\nFROM scratch\nCOPY --from=work /file /"
        }"#;
    let (engine, repository) = (Engine::machine(), Registry::open().repository("release"));
    let tags = ["foo", "bar"].map(|name| Tag::named(&engine, format!("{repository}:{name}")));
    let project =
        project(&engine, &[("docker-bake.hcl", definition)]).env("REPOSITORY", &repository);
    project.run("bake --execution defer-output --var CODE=1").exits(1);
    assert!(
        tags.iter().all(|tag| !is_pushed(&project, &tag.name)) && !project.path("out").exists()
    );
    project.run("bake --execution defer-output --var CODE=0").ok();
    assert!(
        tags.iter().all(|tag| is_pushed(&project, &tag.name))
            && project.path("out/bar/file").exists()
    );
}

/// Reported of buildx: targets that hit a registry cache alone missed it together.
#[test]
fn targets_that_share_a_stage_all_hit_the_registry_cache() {
    let definition = r#"
        variable "REPOSITORY" {}
        variable "SIDE" {}
        target "default" {
          name       = "${leaf}${round}"
          matrix     = { round = range(10), leaf = ["a", "b"] }
          args       = { salt = "SALT${round}", LEAF = leaf }
          cache-from = SIDE == "reader" ? ["type=registry,ref=${REPOSITORY}:${leaf}${round}"] : []
          cache-to   = SIDE == "writer" ? ["type=registry,ref=${REPOSITORY}:${leaf}${round},mode=max"] : []
          output     = ["${SIDE}/${round}"]
        }"#;
    let dockerfile = random_on_pushed_base()
        .replace("COPY --from=work /out /", "ARG LEAF\nCOPY --from=work /out/id /$LEAF");
    let project =
        project(&Engine::modern(), &[("docker-bake.hcl", definition), ("Dockerfile", &dockerfile)]);
    let project = project.env("REPOSITORY", Registry::open().repository("cache"));
    project.run("bake --var SIDE=writer").ok();
    project.run(&format!("bake --var SIDE=reader -H {}", bed("VBAKE_TEST_SECOND_ENGINE"))).ok();
    assert_eq!(project.read("writer/0/a"), project.read("writer/0/b"));
    assert_eq!(super::tree(&project.path("reader")), super::tree(&project.path("writer")));
}

#[test]
fn an_inline_cache_carries_a_build_to_another_engine() {
    let tag = Tag::named(&Engine::modern(), Registry::open().repository("inline") + ":1");
    let project = pushing(&tag, &random_on_pushed_base());
    project
        .run("bake --set *.cache-to=type=inline --set *.output=type=registry --set *.output=first")
        .ok();
    project
        .run(&format!(
            "bake --set *.cache-from={} --set *.output=second -H {}",
            tag.name,
            bed("VBAKE_TEST_SECOND_ENGINE")
        ))
        .ok();
    assert_eq!(project.read("second/id"), project.read("first/id"));
}

#[test]
fn no_engine_has_the_caches_of_clouds() {
    let files = [
        ("docker-bake.hcl", r#"target "default" { output = ["out"] }"#),
        ("Dockerfile", "FROM scratch\nCOPY Dockerfile /"),
    ];
    let project = project(&Engine::modern(), &files);
    for kind in ["s3", "azblob"] {
        let lack = format!("does not support caches of type `{kind}`");
        let export = format!("bake --set *.cache-to=type={kind}");
        project.run(&export).exits(1).says(&lack).says("vbake builder create");
        project.run(&format!("bake --set *.cache-from=type={kind}")).ok().says(&lack);
    }
}

#[test]
fn a_workflows_cache_gets_the_runners_token() {
    let claims =
        r#"{"ac": "[{\"Scope\": \"main\", \"Permission\": 3}]", "nbf": 1, "exp": 4000000000}"#;
    let token = [r#"{"alg": "HS256"}"#, claims, "signed"]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".");
    let (asked, expected) = (Arc::new(AtomicUsize::new(0)), format!("Bearer {token}"));
    let counted = asked.clone();
    let window = Window::http("", move |head, _| {
        counted.fetch_add(head.contains(&expected).into(), Ordering::Relaxed);
        Some(("204 No Content", Vec::new()))
    });
    let definition = "target \"default\" {\n cache-from = [\"type=gha\"]\n output = [\"out\"]\n}";
    let project = project(
        &Engine::modern(),
        &[("docker-bake.hcl", definition), ("Dockerfile", "FROM scratch\nCOPY Dockerfile /SALT")],
    );
    project.run("bake").ok().says("the `gha` cache is left out");
    let project = project
        .env("ACTIONS_RUNTIME_TOKEN", &token)
        .env("ACTIONS_CACHE_URL", format!("http://{}/", window.address));
    project.run("bake").ok().never_says(&token);
    assert!(asked.load(Ordering::Relaxed) > 0);
}
