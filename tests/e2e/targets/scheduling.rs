//! Many targets at once, and what one's failure does to the others.

use rustix::process::Signal;

use super::{both_engines, project, running};
use crate::harness::Engine;

/// Reported of buildx: there was no limit on how many targets ran at once.
#[test]
fn no_more_targets_run_at_once_than_allowed() {
    let definition = r#"
        target "default" {
          name   = "t${n}"
          matrix = { n = range(6) }
          args   = { salt = "SALT${n}" }
          output = ["out/${n}"]
        }"#;
    let dockerfile =
        running("cut -d' ' -f1 /proc/uptime > times; sleep 3; cut -d' ' -f1 /proc/uptime >> times");
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", definition), ("Dockerfile", &dockerfile)],
    );
    project.run("bake -j2").ok();
    let span = |n| {
        Vec::from_iter(
            project.read(format!("out/{n}/times")).lines().map(|time| time.parse::<f64>().unwrap()),
        )
    };
    let spans = Vec::from_iter((0..6).map(span));
    let running_at =
        |time: f64| spans.iter().filter(|span| (span[0]..span[1]).contains(&time)).count();
    assert_eq!(spans.iter().map(|span| running_at(span[0])).max(), Some(2));
}

#[test]
fn no_more_new_targets_run_commands_at_once_than_the_engine_has_cores() {
    let engine = Engine::modern();
    let cores: usize =
        engine.docker("info --format '{{.NCPU}}'").ok().stdout.trim().parse().unwrap();
    let definition = format!(
        "target \"default\" {{\nname = \"t${{n}}\"\nmatrix = {{ n = range({cores} + 1) }}\n}}"
    );
    let dockerfile = running("echo under''way; sleep 600");
    let project = project(&engine, &[("vbake.hcl", &definition), ("Dockerfile", &dockerfile)]);
    let running = project.start("bake --progress plain --report report.json").until("underway");
    running.signal(Signal::INT).finish().exits(130);
    let report = project.last_report();
    let steps = report.0["steps"].as_object().unwrap().values();
    let started = steps.filter(|step| !step["host"].is_null()).count();
    assert!((1..=cores).contains(&started), "{:#}", report.0);
}

#[test]
fn a_quick_target_by_itself_reserves_nothing() {
    let files = [("vbake.hcl", "target \"default\" {}"), ("Dockerfile", "FROM scratch\nENV a=b")];
    let project = project(&Engine::machine(), &files);
    project.run("-v bake").ok().says("has its cores");
    // A busy engine may make any one build too slow to count as quick.
    let has_reserved = || {
        let outcome = project.run("-v bake --report report.json").ok();
        assert!(project.last_report().0["steps"]["default"]["host"].is_string());
        outcome.stderr.contains("has its cores")
    };
    assert!((0..10).any(|_| !has_reserved()));
}

/// Reported of buildx: one failure cancelled siblings that were hours into their work.
#[test]
fn a_failure_blocks_only_what_builds_on_it() {
    let definition = r#"
        variable "CODE" {}
        target "a" { dockerfile-inline = "FROM BUSYBOX\nRUN echo SALT > /file; exit ${CODE}" }
        target "b" { output = ["b"] }
        target "c" {
          contexts = { a = "target:a" }
          dockerfile-inline = "FROM scratch\nCOPY --from=a /file /"
          output = ["c"]
        }"#;
    for engine in both_engines() {
        let project = project(
            &engine,
            &[("docker-bake.hcl", definition), ("Dockerfile", &running("sleep 2; touch done"))],
        );
        assert_eq!(
            project.report("matrix b c --var CODE=1", 1).statuses(),
            "a=failed b=built c=blocked"
        );
        assert!(project.path("b/done").exists());
        assert_eq!(
            project.report("matrix b c --var CODE=0", 0).statuses(),
            "a=built b=cached c=built"
        );
    }
}

/// Reported of buildx: the real error was buried under the lines of cancelled siblings.
#[test]
fn the_last_lines_are_the_failures_own() {
    let definition = r#"
        target "default" {
          name   = "t${n}"
          matrix = { n = range(5) }
          args   = { N = n }
          output = ["type=cacheonly"]
        }"#;
    let dockerfile = "FROM BUSYBOX AS compile\nARG N\nRUN [ $N != 3 ] || { sleep 1; echo mark''er SALT; exit 7; }; while sleep 0.1; do echo noi''se; done\nFROM compile";
    for engine in both_engines() {
        let project =
            project(&engine, &[("docker-bake.hcl", definition), ("Dockerfile", dockerfile)]);
        let said = project.run("bake -j5 --report report.json").exits(1).stderr;
        let ending = &said[said.rfind("noise").unwrap_or_default()..];
        for wanted in ["t3", "[compile 2/2]", "Dockerfile:3", "exit code: 7", "marker"] {
            assert!(ending.contains(wanted), "`{wanted}` is missing from:\n{ending}");
        }
        assert_eq!(
            project.last_report().statuses(),
            "t0=cancelled t1=cancelled t2=cancelled t3=failed t4=cancelled"
        );
        project.run("logs t3").ok().says("marker").never_says("noise");
    }
}

/// Reported of buildx: at a few hundred targets, builds were lost with `no such job`.
#[test]
fn a_thousand_targets_all_build() {
    let definition = r#"
        variable "ROWS" { type = number }
        target "default" {
          name   = "t${x}-${y}"
          matrix = { x = range(ROWS), y = range(10) }
          dockerfile-inline = "FROM scratch\nLABEL at=${x}-${y}"
          output = ["type=cacheonly"]
        }"#;
    // Docker 20.10 probes for emulators several times in each build, one build at a time.
    for (engine, rows) in both_engines().iter().zip([10, 100]) {
        let project = project(engine, &[("docker-bake.hcl", definition)]);
        let report = project.report(&format!("bake --progress quiet --var ROWS={rows}"), 0);
        assert_eq!(report.statuses().matches("=built").count(), rows * 10);
    }
}

#[test]
fn an_interrupt_stops_the_running_step() {
    let definition = r#"target "default" { output = ["out"] }"#;
    let dockerfile = running("echo under''way; while sleep 1; do : SALT; done");
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", definition), ("Dockerfile", &dockerfile)],
    );
    let salt = project
        .read("Dockerfile")
        .split("do : ")
        .nth(1)
        .unwrap()
        .split(';')
        .next()
        .unwrap()
        .to_owned();
    let is_running = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let mut commands = processes
            .filter_map(|process| std::fs::read_to_string(process.path().join("cmdline")).ok());
        commands.any(|command| command.contains(&salt))
    };
    project.start("bake").until("underway").signal(Signal::INT).finish().exits(130);
    crate::harness::eventually("the step ended", || !is_running());
    assert!(!project.path("out").exists());
}
