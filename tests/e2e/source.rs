//! `source` blocks: downloads from loopback, local files, unpacking and patches.

use crate::harness::{BUSYBOX, Engine, Outcome, Project, Reply, WebServer};

const PATCH: &str = "--- a/text\n+++ b/text\n@@ -1 +1 @@\n-upstream\n+patched\n";

/// Makes the source `dep` from `attributes`, and a job that lists its files into `out/list/seen`.
fn define(project: &Project, attributes: &[String]) {
    let attributes = attributes.join("\n");
    let definition = format!(
        r#"source "dep" {{
          {attributes}
        }}
        job "list" {{
          image     = "{BUSYBOX}"
          inputs    = []
          needs     = {{ dep = "dep" }}
          run       = "cd dep; for f in $(find * -type f | sort); do echo $f $(stat -c %a $f) $(cat $f); done >../seen"
          artifacts = ["seen"]
        }}"#
    );
    project.write("vbake.hcl", definition);
}

fn project(attributes: &[String]) -> Project {
    let project = Project::new().on(&Engine::machine());
    define(&project, attributes);
    project
}

fn set(name: &str, value: impl serde::Serialize) -> String {
    format!("{name} = {}", serde_json::json!(value))
}

#[track_caller]
fn seen(project: &Project) -> String {
    project.run("bake list").ok();
    project.read("out/list/seen")
}

fn release() -> Vec<u8> {
    let upstream = Project::new();
    upstream.write("lib-1.0/text", "upstream\n").write("lib-1.0/bin/tool", "run\n");
    let pack = "-ec 'chmod +x lib-1.0/bin/tool; tar -czf lib.tgz lib-1.0'";
    Outcome::of(&mut upstream.program("sh", pack)).ok();
    std::fs::read(upstream.path("lib.tgz")).unwrap()
}

#[test]
fn a_pinned_archive_is_fetched_once_however_its_patches_change() {
    let server = WebServer::start();
    let (url, sha256) = server.serve("/lib.tar.gz", release());
    let patches = set("patches", ["patches/*.patch"]);
    let project = project(&[set("url", url), set("sha256", sha256), set("strip", 1), patches]);
    project.write("patches/10-first.patch", PATCH);
    assert_eq!(seen(&project), "bin/tool 755 run\ntext 644 patched\n");

    let second = PATCH.replace("+patched", "+twice").replace("-upstream", "-patched");
    project.write("patches/20-second.patch", second);
    project.run("why dep").ok().says("patches/20-second.patch");
    assert_eq!(seen(&project), "bin/tool 755 run\ntext 644 twice\n");
    assert_eq!(server.requests(), ["/lib.tar.gz 200"]);

    project.write("patches/30-stale.patch", PATCH);
    project.run("bake dep").exits(1).says("fits nowhere in `text`").says("30-stale.patch:3");
}

#[test]
fn a_single_file_gets_its_name_and_mode() {
    let server = WebServer::start();
    let (url, sha256) = server.serve("/tool%201.0", "binary");
    let redirect = server.script("/latest", [Reply::Redirect(url)]);
    let pinned = [set("url", redirect), set("sha256", sha256)];
    let project = project(&pinned);
    assert_eq!(seen(&project), "latest 644 binary\n");
    define(
        &project,
        &[&pinned[..], &[set("filename", "bin/tool"), set("executable", true)]].concat(),
    );
    assert_eq!(seen(&project), "bin/tool 755 binary\n");
}

#[test]
fn an_unpinned_address_is_checked_on_each_run_and_its_digest_is_offered() {
    let server = WebServer::start();
    let (url, sha256) = server.serve("/data", "one");
    let project = project(&[set("url", url)]);
    project.run("bake --dry-run dep").ok();
    project.run("bake dep").ok().says(&format!("sha256 = \"{sha256}\""));
    assert_eq!(seen(&project), "data 644 one\n");
    server.serve("/data", "two");
    assert_eq!(seen(&project), "data 644 two\n");
    assert_eq!(server.requests(), ["/data 200", "/data 304", "/data 200"]);
}

#[test]
fn a_wrong_digest_shows_both_values_and_keeps_nothing() {
    let server = WebServer::start();
    let (_, expected) = server.serve("/data", "right");
    let (url, found) = server.serve("/data", "wrong");
    let url = url.replace("//", "//user:hunter2@") + "?token=hunter2";
    let project = project(&[set("url", "${URL}"), set("sha256", &expected)]).env("URL", url);
    project.write("docker-bake.hcl", "variable \"URL\" {}");
    let outcome = project.run("bake dep").exits(1).never_says("hunter2");
    outcome.says(&format!("expected {expected}, found {found}"));
    assert!(!project.store().join("blobs").exists());
}

#[test]
fn passing_faults_are_retried_and_bad_mirrors_are_left() {
    let server = WebServer::start();
    let (_, sha256) = server.serve("/flaky", "content");
    let file = || b"content".to_vec();
    let mirrors = [
        format!("{}/data", server.origin),
        server.serve("/stale", "other").0,
        server.script("/flaky", [Reply::Status(503), Reply::Half(file()), Reply::File(file())]),
    ];
    let project = project(&[set("url", mirrors), set("sha256", sha256)]);
    assert_eq!(seen(&project), "data 644 content\n");
    assert_eq!(
        server.requests(),
        ["/data 404", "/stale 200", "/flaky 503", "/flaky 200", "/flaky 200"]
    );
}

#[test]
fn a_download_that_is_out_of_reach_exits_with_3() {
    let server = WebServer::start();
    let project = project(&[set("url", format!("{}/gone", server.origin))]);
    project.run("bake dep").exits(3).says("/gone` answers 404 Not Found").says("vbake.hcl:2");
    assert_eq!(server.requests(), ["/gone 404"]);
}

#[test]
fn the_proxy_variables_are_obeyed() {
    let proxy = WebServer::start();
    let url = "http://0.0.0.0:1/data";
    let (_, sha256) = proxy.serve(url, "by proxy");
    let project =
        project(&[set("url", url), set("sha256", sha256)]).env("HTTP_PROXY", &proxy.origin);
    assert_eq!(seen(&project), "data 644 by proxy\n");
}

#[test]
fn a_local_folder_is_patched_in_the_store_and_its_edits_are_seen() {
    let project = project(&[set("path", "vendor"), set("patches", ["fix.patch"])]);
    project
        .write("vendor/text", "upstream\n")
        .write("vendor/.git/HEAD", "")
        .write("fix.patch", PATCH);
    assert_eq!(seen(&project), "text 644 patched\n");
    assert_eq!(project.read("vendor/text"), "upstream\n");
    project.write("vendor/more", "new");
    assert_eq!(seen(&project), "more 644 new\ntext 644 patched\n");
}

#[test]
fn a_local_archive_is_unpacked_by_its_extension_unless_told_not_to() {
    let project = project(&[set("path", "lib.tgz")]);
    project.write("lib.tgz", release());
    assert_eq!(seen(&project), "lib-1.0/bin/tool 755 run\nlib-1.0/text 644 upstream\n");
    project.write("lib.tgz", "<html>");
    project.run("bake dep").exits(1).says("it is not a whole tar or zip archive");
    define(&project, &[set("path", "lib.tgz"), set("extract", false)]);
    assert_eq!(seen(&project), "lib.tgz 644 <html>\n");
}

#[test]
fn a_source_that_cannot_be_meant_is_refused_at_its_line() {
    let project = project(&[]);
    project.write("lib.tgz", release()).write("folder/file", "");
    std::fs::write(project.outside("outside.patch"), PATCH).unwrap();
    for (path, attribute, code, message) in [
        ("lib.tgz", set("strip", 3), 1, "no file lies 3 folders deep"),
        ("lib.tgz", set("sha256", "0".repeat(64)), 1, "`lib.tgz` has the wrong sha256"),
        ("lib.tgz", set("executable", true), 2, "does not apply to an archive that is unpacked"),
        ("folder", set("filename", "x"), 2, "`filename` does not apply to a folder"),
        ("folder", set("patches", ["*.diff"]), 2, "no patch matches `*.diff`"),
        ("folder", set("patches", ["../outside.patch"]), 2, "--allow"),
    ] {
        define(&project, &[set("path", path), attribute]);
        project.run("bake dep").exits(code).says(message).says("vbake.hcl:3");
    }
}
