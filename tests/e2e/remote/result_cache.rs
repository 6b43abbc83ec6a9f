//! `--result-cache`: what one runner built, another does not.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::dead_address;
use super::gateway::{Verdict, registry_behind};
use crate::harness::{BUSYBOX, Engine, Project, Registry, unique};

/// A fresh checkout with an empty store. Its results differ each time that they are really built.
fn runner() -> Project {
    let project = Project::with(format!(
        r#"job "a" {{
          image = "{BUSYBOX}"
          inputs = ["a.c"]
          run = "head -c 300000 /dev/urandom >noise; cp noise twin; chmod +x twin"
          artifacts = ["noise", "twin"]
        }}
        job "b" {{
          image = "{BUSYBOX}"
          inputs = ["b.c"]
          needs = {{ "in" = "a" }}
          run = "sha256sum in/noise >sum"
          artifacts = ["sum"]
        }}"#
    ));
    project.write("a.c", "a").write("b.c", "b");
    project.on(&Engine::machine())
}

fn statuses(project: &Project, cache: &str) -> String {
    project.report(&format!("matrix --result-cache {cache}"), 0).statuses()
}

fn a_fresh_runner_builds_only_what_changed(cache: &str, runner: impl Fn() -> Project) {
    let (first, second, untrusted) = (runner(), runner(), runner());
    assert_eq!(statuses(&first, cache), "a=built b=built");
    untrusted.write("b.c", "changed");
    assert_eq!(statuses(&untrusted, &format!("{cache},mode=read")), "a=cached b=built");
    assert!(untrusted.last_report().reason("a").starts_with("it was in the result cache"));
    assert_eq!(untrusted.read("out/b/sum"), first.read("out/b/sum"));
    assert_eq!(
        untrusted.last_report().step("a")["artifacts"],
        first.last_report().step("a")["artifacts"]
    );
    second.write("b.c", "changed");
    assert_eq!(statuses(&second, cache), "a=cached b=built");
}

#[test]
fn through_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let cache = format!("type=local,dir={}/new", folder.path().display());
    a_fresh_runner_builds_only_what_changed(&cache, runner);
}

#[test]
fn through_a_registry_with_a_password() {
    let registry = Registry::with_password();
    let cache = format!("type=registry,ref={}:main", registry.repository("results"));
    a_fresh_runner_builds_only_what_changed(&cache, || runner().logged_in(&registry));
    let outcome = runner().run(&format!("matrix --result-cache {cache}")).ok();
    assert_eq!(outcome.says("401 Unauthorized").stderr.matches("warning:").count(), 1);
}

#[test]
fn damage_is_a_warning_and_is_mended() {
    let first = runner();
    first.run("matrix").ok();
    // What was built before there was a cache gets there too.
    let cache = format!("type=local,dir={}", first.path("shared").display());
    assert_eq!(statuses(&first, &cache), "a=cached b=cached");
    for entry in fs::read_dir(first.path("shared/v1")).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    let second = runner();
    second.run(&format!("matrix --result-cache {cache}")).ok().says("ignoring a damaged entry");
    assert_ne!(second.read("out/b/sum"), first.read("out/b/sum"));
    assert_eq!(statuses(&runner(), &cache), "a=cached b=cached");
}

#[test]
fn an_unreachable_cache_is_one_warning() {
    let (_held, address) = dead_address();
    let outcome =
        runner().run(&format!("matrix --result-cache type=registry,ref={address}/results"));
    let outcome = outcome.ok().says("going on without the result cache");
    assert_eq!(outcome.stderr.matches("warning:").count(), 1);
}

#[test]
fn a_broken_upload_starts_again_and_a_broken_download_resumes() {
    let (mut uploads, mut downloads, resumed) = (0, 0, Arc::new(AtomicUsize::new(0)));
    let counter = resumed.clone();
    let registry = registry_behind(move |request| {
        if request.starts_with("PUT") && request.len() > 100_000 {
            uploads += 1;
            return if uploads == 1 { Verdict::status(502) } else { Verdict::Pass };
        }
        counter.fetch_add(request.contains("range: bytes=").into(), Ordering::Relaxed);
        downloads += usize::from(request.starts_with("GET") && request.contains("/blobs/"));
        if downloads == 1 { Verdict::Cut(100_000) } else { Verdict::Pass }
    });
    let cache = format!("type=registry,ref={registry}/{}", unique("results"));
    assert_eq!(statuses(&runner(), &cache), "a=built b=built");
    assert_eq!(statuses(&runner(), &cache), "a=cached b=cached");
    assert_eq!(resumed.load(Ordering::Relaxed), 1);
}

#[test]
fn a_repository_that_denies_reading_until_it_exists_is_filled() {
    let cache = |ever_allows: bool| {
        let mut exists = false;
        let registry = registry_behind(move |request| {
            exists |= request.starts_with("POST") && ever_allows;
            let is_read = request.starts_with("GET") && request.contains("/manifests/");
            if is_read && !exists { Verdict::status(401) } else { Verdict::Pass }
        });
        format!("type=registry,ref={registry}/{}", unique("results"))
    };
    let new = cache(true);
    runner().run(&format!("matrix --result-cache {new}")).ok().never_says("warning");
    assert_eq!(statuses(&runner(), &new), "a=cached b=cached");
    runner().run(&format!("matrix --result-cache {}", cache(false))).ok().says("401 Unauthorized");
}

#[test]
fn a_wrong_spec_is_refused() {
    for (spec, cause) in [
        ("shared", "shared"),
        ("type=s3", "its `type` is missing or unknown"),
        ("type=local,dir=d,mode=max", "`mode` is `read` or `write`"),
        ("type=local,dir=d,mdoe=read", "`mdoe` is not one of its keys"),
    ] {
        runner().run(&format!("matrix --result-cache {spec}")).exits(2).says(cause);
    }
}

#[test]
fn an_empty_variable_is_no_cache_and_a_wrong_one_is_named() {
    runner().env("VBAKE_RESULT_CACHE", "").run("matrix").ok();
    let wrong = runner().env("VBAKE_RESULT_CACHE", "type=s3");
    wrong.run("matrix").exits(2).says("in VBAKE_RESULT_CACHE: its `type` is missing or unknown");
}

/// Two jobs in an image that is two targets deep, and that differs each time it is really built.
fn runner_with_images(cache: &std::path::Path) -> Project {
    let project = Project::with(format!(
        r#"target "base" {{ dockerfile-inline = "FROM {BUSYBOX}\nCOPY packages /" }}
        target "env" {{
          contexts = {{ base = "target:base" }}
          dockerfile-inline = "FROM base\nRUN head -c 9 /dev/urandom | od -x >/build-id"
        }}
        job "j" {{
          name = n
          matrix = {{ n = ["a", "b"] }}
          image = "target:env"
          inputs = ["${{n}}.c"]
          run = "cp /packages /build-id ."
          artifacts = ["packages", "build-id"]
        }}"#
    ));
    project.write("a.c", "a").write("b.c", "b").write("packages", cache.to_str().unwrap());
    let cache = format!("type=local,dir={}", cache.display());
    project.on(&Engine::modern()).env("VBAKE_RESULT_CACHE", cache)
}

#[test]
fn a_fresh_runner_builds_an_image_only_if_a_job_has_to_run() {
    let cache = tempfile::tempdir().unwrap();
    let run = |change: &dyn Fn(&Project)| {
        let project = runner_with_images(cache.path());
        change(&project);
        let outcome = project.run("matrix --progress plain --report report.json").ok();
        (project.last_report().statuses(), outcome.stderr.contains("RUN head"), project)
    };
    let (statuses, has_built, first) = run(&|_| {});
    assert_eq!((&*statuses, has_built), ("a=built b=built base=built env=built", true));

    let (statuses, has_built, second) = run(&|project| _ = project.write("README", "not read"));
    assert_eq!((&*statuses, has_built), ("a=cached b=cached base=cached env=cached", false));
    assert_eq!(second.read("out/a/build-id"), first.read("out/a/build-id"));

    let edit = |project: &Project| _ = project.write("a.c", "edited");
    let (statuses, has_built, _) = run(&edit);
    assert_eq!((&*statuses, has_built), ("a=built b=cached base=cached env=cached", true));

    let (statuses, _, other) = run(&|project| _ = project.write("packages", unique("packages")));
    assert_eq!(statuses, "a=built b=built base=built env=built");
    assert_eq!(other.read("out/b/packages"), other.read("packages"));
    let (statuses, has_built, _) = run(&edit);
    assert_eq!((&*statuses, has_built), ("a=cached b=cached base=cached env=cached", false));
}
