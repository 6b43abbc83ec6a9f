//! `-v` and `RUST_LOG`: what the log shows, and the secrets that it does not.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use regex::Regex;

use super::job;
use crate::harness::{BUSYBOX, Engine, Namespace, Outcome, Project, Registry, Reply, WebServer};

/// Asks for all that any library has to say too.
fn logging_everything(project: Project) -> Project {
    project.env("RUST_LOG", "trace,h2=trace,hyper_util=trace,kube_client=trace,tungstenite=trace")
}

/// Each of `patterns` is in a line of the log, and that has only vbake's own lines.
#[track_caller]
fn logs(outcome: Outcome, patterns: &[&str]) -> Outcome {
    let is_log = |line: &&str| line.contains(" TRACE ") || line.contains(" DEBUG ");
    let lines: Vec<_> = outcome.stderr.lines().filter(is_log).collect();
    assert_eq!(lines.iter().find(|line| !line.contains(" vbake::")), None);
    for pattern in patterns.iter().map(|pattern| Regex::new(pattern).unwrap()) {
        assert!(lines.iter().any(|line| pattern.is_match(line)), "{pattern}\n{}", outcome.stderr);
    }
    outcome.never_says("hunter2")
}

#[test]
fn a_jobs_requests_are_logged_without_its_secrets_or_variables() {
    let attributes = r#"cpus = 0.1
        env = { PASSWORD = "hunter2-variable" }
        secret = [{ id = "token", env = "TOKEN" }]
        run = "test -s /run/secrets/token # hunter2-script""#;
    let project = logging_everything(job(BUSYBOX, attributes).beside_cluster());
    let project = project.env("TOKEN", "hunter2-secret");
    let on_docker = r"docker POST unix://\S+/containers/create: 201 Created in \d";
    logs(project.run("matrix").ok(), &[on_docker]);

    let namespace = Namespace::new();
    let cluster = namespace.address(&format!("registry={}", Registry::open().repository("log")));
    let on_cluster = [
        r"kubernetes POST https://\S+/jobs: 201 Created in \d",
        r"kubernetes GET https://\S+/exec: 101 Switching Protocols in \d",
    ];
    logs(project.run(&format!("matrix --rebuild j -H '{cluster}'")).ok(), &on_cluster);
}

#[test]
fn a_push_is_logged_without_the_login_or_the_build_arguments() {
    let registry = Registry::with_password();
    let name = registry.repository("log");
    let project = Project::with(format!(
        r#"target "t" {{
          dockerfile-inline = "FROM scratch\nARG KEY\nCOPY vbake.hcl /"
          args = {{ KEY = "hunter2-argument" }}
          tags = ["{name}"]
        }}"#
    ));
    let project = logging_everything(project.on(&Engine::modern()).logged_in(&registry));
    let login = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
    for (command, pattern) in [
        ("bake --push t", r"buildkit call /moby.buildkit.v1.Control/Solve: Ok in \d"),
        (&format!("imagetools inspect {name}"), r"registry GET \S+/manifests/latest: 200 OK in \d"),
    ] {
        let outcome = logs(project.run(command).ok(), &[pattern]);
        outcome.never_says(Registry::PASSWORD).never_says(&login);
    }
}

#[test]
fn each_v_adds_detail_and_rust_log_picks_a_part() {
    let server = WebServer::start();
    let (url, sha256) = server.serve("/file", "text");
    let url = url.replace("//", "//me:hunter2-password@") + "?signature=hunter2-query";
    let definition = format!("source \"s\" {{\n url = \"{url}\"\n sha256 = \"{sha256}\"\n}}");
    let run = |arguments: &str, directives: &str| {
        server.script("/file", [Reply::Status(503), Reply::File("text".into())]);
        Project::with(&definition).env("RUST_LOG", directives).run(arguments).ok()
    };
    let request = format!(r"download GET {}/file: 503 Service Unavailable in \d", server.origin);
    let retry = r"vbake::request: retry 1 of 6 in \d";

    run("bake s", "").never_says("vbake::");
    run("bake s", "other=trace,info").never_says("vbake::");
    logs(run("-v bake s", ""), &[retry]).never_says("download GET");
    logs(run("bake s -vv", ""), &[retry, &request]);
    logs(run("bake s", "vbake::request=trace"), &[&request]).never_says("vbake::cache");
    run("bake s", "a=b=c").never_says("RUST_LOG");
    logs(run("bake -v s", "a=b=c"), &[retry]).says("RUST_LOG is ignored");
}

#[test]
fn one_v_shows_each_cache_decision_and_the_steps_times() {
    let project = job(BUSYBOX, r#"run = "true""#);
    let matrix =
        format!("matrix -v --result-cache type=local,dir={}", project.outside("shared").display());
    let first = [
        r"step\{name=j\}: vbake::cache: miss for \w+ in the store, in \d",
        r"miss for \w+ in the result caches, in \d",
        "has to work: it has not been built here before",
        r"vbake::step: has its cores after \d",
        r"stored \w+",
        r"vbake::step: ends after \d",
    ];
    logs(project.run(&matrix).ok(), &first).never_says("TRACE");
    let again = [r"hit for \w+ in the store", "`j` is cached: nothing has changed"];
    logs(project.run(&matrix).ok(), &again).never_says("miss for");
    std::fs::remove_dir_all(project.store()).unwrap();
    logs(project.run(&matrix).ok(), &[r"hit for \w+ in the result caches"]);
}

#[test]
fn the_live_view_makes_way_for_each_line() {
    let project = job(BUSYBOX, r#"run = "sleep 1""#).env("TERM", "xterm").env("SHELL", "/bin/sh");
    let mut script = project.program("script", "--quiet --return /dev/null --command");
    script.arg(format!("stty rows 24 cols 200; {} matrix -vv", env!("CARGO_BIN_EXE_vbake")));
    let screen = Outcome::of(&mut script).ok().stdout;
    let (_, after_first_frame) = screen.split_once("0/1 done, 1 running").unwrap();
    let lines: Vec<_> = after_first_frame.lines().filter(|line| line.contains(" TRACE ")).collect();
    assert!(!lines.is_empty(), "{screen}");
    // Such a line follows the erasing of the frame, and never the frame's own last line.
    let is_clean = Regex::new(r"^(.*\x1b\[2K)?(\x1b\[\d+[AB]|\s)*[\d.]+s TRACE ").unwrap();
    assert_eq!(lines.iter().find(|line| !is_clean.is_match(line)), None);
}
