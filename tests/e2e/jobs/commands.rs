//! The summary, the reports, and the commands around a build.

use std::io::Write;
use std::process::Stdio;

use super::{job, project};
use crate::harness::{Engine, Outcome, Project};

const MIXED: &str = r#"
job "good" {
  image     = IMAGE
  inputs    = []
  variant   = { flavour = "<b>|x" }
  run       = "echo sibling; printf 1234 >lib"
  artifacts = ["lib"]
}
job "bad" {
  image  = IMAGE
  inputs = ["src"]
  env    = { WHO = "bad" }
  run    = "printf '<script>&]]>\\033[31m\\001\\n'; exit 7"
}"#;

fn mixed() -> Project {
    let project = project(MIXED);
    project.write("src/a", "input\n");
    project
}

#[test]
fn a_compilers_error_is_shown_although_a_traceback_follows_it() {
    let project = project(
        r#"job "a" {
             image = IMAGE
             inputs = []
             run = "echo 'op.cpp:1:2: error: no such type'; seq 100; exit 1"
           }"#,
    );
    project.run("matrix").exits(1).says("| op.cpp:1:2: error: no such type\n| ...\n| 81\n");
}

#[test]
fn a_run_ends_with_the_grid_and_then_each_failure() {
    let said = mixed().run("matrix").exits(1).says("[good] sibling\n").stderr;
    let time = regex::Regex::new(r" +(TIME|\d+\.\ds|\d+m\d\ds)").unwrap();
    assert_eq!(
        time.replace_all(&said[said.find("STEP").unwrap()..], " T"),
        "STEP  VARIANT        STATUS T  SIZE\n\
         good  flavour=<b>|x  built T   4 B\n\
         bad                  failed T\n\
         \n\
         1 built, 1 failed in T\n\
         \n\
         The end of `vbake logs bad`:\n\
         | <script>&]]>\n\
         error: bad: its script ended with exit code 7\n \
           |\n \
           = hint: `vbake shell bad` opens its container, with the inputs in place\n\
         ERROR: bad: its script ended with exit code 7\n"
    );
}

#[test]
fn every_report_keeps_a_jobs_text_as_text() {
    let project = mixed();
    let report = project.report("matrix --junit j.xml --markdown m.md --timeline t.html", 1);
    assert_eq!(report.0["version"], 1);
    let good = report.step("good");
    assert_eq!((&good["kind"], &good["host"]), (&"job".into(), &Engine::modern().host.into()));
    assert_eq!(project.read(good["log"].as_str().unwrap()), "sibling\n");
    let sha256 = "03ac674216f3e15c761ee1a5e255f067953623c8b388b4459e13f978d7c846f4";
    assert_eq!(
        good["artifacts"],
        serde_json::json!([{"path": "out/good/lib", "sha256": sha256, "size": 4}])
    );

    let read = "import xml.etree.ElementTree as x; print(x.parse('j.xml').find('.//testcase[@name=\"bad\"]/failure').text)";
    assert_eq!(
        Outcome::of(project.program("python3", "-c").arg(read)).ok().stdout,
        "<script>&]]>\n"
    );
    assert!(project.read("m.md").contains(r"| good | flavour=\<b\>\|x | built |"));
    let page = project.read("t.html");
    assert!(page.contains("critical") && !page.contains("<script") && !page.contains("http"));
}

#[test]
fn a_report_can_go_down_a_pipe() {
    assert_eq!(
        mixed().run("matrix good --report /dev/fd/1").ok().json()["steps"]["good"]["status"],
        "built"
    );
}

#[test]
fn a_shell_has_the_jobs_inputs_and_passes_its_exit_code_on() {
    let project = mixed();
    let mut command = project.command("shell bad");
    let mut shell =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let typed = br#"cat src/a; echo $WHO; sh -ec "$VBAKE_RUN" >/dev/null"#;
    shell.stdin.take().unwrap().write_all(typed).unwrap();
    assert_eq!(Outcome::from(shell.wait_with_output().unwrap()).exits(7).stdout, "input\nbad\n");
    assert_eq!(project.run("shell bad -- pwd").ok().stdout, "/src\n");
    project.run("why bad").ok().says("it has not been built here before");
}

#[test]
fn logs_says_why_there_is_none() {
    mixed().run("logs good").exits(1).says("good has left no log in this folder");
    mixed().run("logs goood").exits(2).says("did you mean `good`?");
}

#[test]
fn doctor_passes_a_working_engine_and_fails_a_missing_one() {
    let project = mixed();
    project.run("doctor").ok().says("engine    Docker ").says("format 1, 0 results");
    let socket = project.outside("none.sock");
    project.run(&format!("doctor -H unix://{}", socket.display())).exits(3).says("fail  engine");
}

#[test]
fn a_terminal_gets_the_live_view_and_colour_unless_it_declines() {
    let on_terminal = |no_color: &str| {
        let project = job(r#"run = "echo compiling; sleep 2""#);
        let project =
            project.env("NO_COLOR", no_color).env("TERM", "xterm").env("SHELL", "/bin/sh");
        let mut script = project.program("script", "--quiet --return /dev/null --command");
        if no_color.is_empty() {
            script.env_remove("NO_COLOR");
        }
        script.arg(format!("stty rows 24 cols 80; {} matrix", env!("CARGO_BIN_EXE_vbake")));
        Outcome::of(&mut script).ok()
    };
    on_terminal("").says("0/1 done, 1 running").says("\x1b[32mbuilt").never_says("[j]");
    on_terminal("1").says("compiling").never_says("\x1b[32m");
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let project = Project::new();
    project.write("vbake.bash", project.run("completions bash").ok().says("--rebuild").stdout);
    Outcome::of(&mut project.program("bash", "-n vbake.bash")).ok();
    project.run("man").ok().says(".TH vbake 1");
    project.run("man pages").ok();
    assert!(project.read("pages/vbake-matrix.1").contains(r"\-\-dry\-run"));
}
