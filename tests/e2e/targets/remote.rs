//! Contexts, Dockerfiles and definitions at an address.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::window::{Answer, Window};
use super::{both_engines, names, piped, project};
use crate::harness::{Engine, Outcome, Project, unique};

const DEFINITION: &str = r#"
    target "default" { output = ["top"] }
    target "nested" {
      context  = "app"
      output   = ["nested"]
    }"#;

/// Commits all of `folder`, and gives the commit.
pub fn commit(folder: &Path) -> String {
    let script = "git init -q -b main && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm test && git rev-parse HEAD";
    Outcome::of(Command::new("sh").args(["-ec", script]).current_dir(folder))
        .ok()
        .stdout
        .trim()
        .into()
}

fn origin() -> Project {
    let files = [
        ("docker-bake.hcl", DEFINITION),
        ("Dockerfile", "FROM scratch\nCOPY outer /"),
        ("outer", "SALT"),
        ("app/Dockerfile", "FROM scratch\nCOPY inner /"),
        ("app/inner", "SALT"),
    ];
    project(&Engine::machine(), &files)
}

fn serve_git(origin: &Project) -> (Window, String) {
    let base = origin.outside("");
    std::os::unix::fs::symlink("project/.git", origin.outside("a.git")).unwrap();
    let window = Window::serve(move |stream| {
        let [input, output] = [stream.try_clone().unwrap(), stream].map(OwnedFd::from);
        let mut daemon = Command::new("git");
        daemon
            .args(["daemon", "--inetd", "--export-all"])
            .arg(format!("--base-path={}", base.display()));
        daemon.stdin(input).stdout(output).status().unwrap();
    });
    let url = format!("git://{}/a.git", window.address);
    (window, url)
}

fn builds_both_targets(url: &str) {
    for engine in both_engines() {
        let project =
            project(&engine, &[("local.hcl", r#"target "default" { output = ["moved"] }"#)]);
        project.run(&format!("bake {url} default nested")).ok();
        assert_eq!(
            [names(&project.path("top")), names(&project.path("nested"))],
            ["outer", "inner"]
        );
        project.run(&format!("bake -f docker-bake.hcl -f cwd://local.hcl {url}")).ok();
        assert_eq!(names(&project.path("moved")), "outer");
        project
            .run(&format!("bake -f absent.hcl {url}"))
            .exits(2)
            .says("there is no `absent.hcl` at that address");
    }
}

#[test]
fn a_definition_in_a_repository() {
    let origin = origin();
    commit(&origin.root());
    let (_window, url) = serve_git(&origin);
    builds_both_targets(&format!("{url}#main"));
}

#[test]
fn a_private_repository_takes_a_token_or_a_header() {
    let origin = origin();
    commit(&origin.root());
    let (folder, login) = (origin.root(), BASE64_STANDARD.encode("x-access-token:swordfish"));
    let header = format!("basic {login}");
    let window = Window::http("", move |head, body| {
        Some(match head.contains(&login) {
            true => upload_pack(&folder, head, body),
            false => ("403 Forbidden", Vec::new()),
        })
    });
    let bake = format!("bake http://{}/{}.git#main default nested", window.address, unique("a"));
    for engine in both_engines() {
        project(&engine, &[]).run(&bake).exits(3).says("cannot fetch the definition");
        for (variable, value) in [("TOKEN", "swordfish"), ("HEADER", &header)] {
            let project =
                project(&engine, &[]).env(&format!("BUILDX_BAKE_GIT_AUTH_{variable}"), value);
            project.run(&bake).ok().never_says(value);
            assert_eq!(project.read("top/outer"), origin.read("outer"));
            assert_eq!(project.read("nested/inner"), origin.read("app/inner"));
        }
    }
}

/// Git's answer to one request of a fetch over HTTP.
fn upload_pack(repository: &Path, head: &str, body: &[u8]) -> Answer {
    let mut git = Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"]).arg(repository);
    if head.starts_with("GET") {
        let refs = git.arg("--advertise-refs").output().unwrap().stdout;
        let status = "200 OK\r\nContent-Type: application/x-git-upload-pack-advertisement";
        return (status, [b"001e# service=git-upload-pack\n0000", &refs[..]].concat());
    }
    ("200 OK", piped(&mut git, body))
}

#[test]
fn a_definition_in_an_archive_or_alone() {
    let origin = origin();
    Outcome::of(&mut origin.program("tar", "-czf ../a.tgz .")).ok();
    let archive = std::fs::read(origin.outside("a.tgz")).unwrap();
    let window = Window::http("", move |head, _| match head.split(' ').nth(1)? {
        "/a.tgz" => Some(("200 OK", archive.clone())),
        "/bake.hcl" => Some(("200 OK", DEFINITION.into())),
        "/app.df" => Some(("200 OK", "FROM scratch\nCOPY outer /renamed".into())),
        _ => Some(("404 Not Found", Vec::new())),
    });
    let url = format!("http://{}", window.address);
    builds_both_targets(&format!("{url}/a.tgz"));
    origin.run(&format!("bake {url}/bake.hcl --set *.dockerfile={url}/app.df")).ok();
    assert_eq!(names(&origin.path("top")), "renamed");
    origin.run(&format!("bake {url}/absent.hcl")).exits(3).says("404");
}

#[test]
fn only_a_pinned_repository_is_skipped_and_its_policy_is_not_ignored() {
    let origin = origin();
    origin
        .write("guarded/Dockerfile", "FROM scratch")
        .write("guarded/Dockerfile.rego", "package docker");
    let commit = commit(&origin.root());
    let (_window, url) = serve_git(&origin);
    let definition = r#"
        variable "URL" {}
        target "default" {
          contexts = { code = URL }
          dockerfile-inline = "FROM scratch\nCOPY --from=code inner /"
          output = ["out"]
        }
        target "guarded" { context = URL }"#;
    for engine in both_engines() {
        let project = project(&engine, &[("docker-bake.hcl", definition)]);
        for (revision, second) in [("main", "default=built"), (&commit, "default=cached")] {
            let arguments = format!("matrix --var URL={url}#{revision}:app");
            project.run(&arguments).ok();
            assert_eq!(project.report(&arguments, 0).statuses(), second);
        }
        assert_eq!(project.read("out/inner"), origin.read("app/inner"));
        project
            .run(&format!("bake guarded --var URL={url}#main:guarded"))
            .exits(2)
            .says("has the policy `Dockerfile.rego`");
    }
}
