//! How many jobs run at once, in what order, and what a failure does to the others.

use rustix::process::Signal;

use super::{files_in, project};
use crate::harness::{Engine, Project, unique};

/// Jobs that note in a shared folder how many are running, and wait until `MEET` have arrived.
fn crowd(count: usize, meet: usize, attributes: &str) -> Project {
    project(&format!(
        r#"job "j" {{
          name = "j${{n}}"
          matrix = {{ n = range({count}) }}
          image = IMAGE
          inputs = []
          caches = [{{ path = "/room", id = "{room}" }}]
          timeout = "3m"
          run = <<-END
            touch /room/came${{n}} /room/here${{n}} mine${{n}}
            until [ $(ls /room/came* | wc -l) -ge {meet} ]; do sleep 0.1; done
            sleep 0.5; ls /room/here* | wc -l >crowd; rm /room/here${{n}}
            test "$(echo mine*)" = mine${{n}}
          END
          artifacts = ["crowd"]
          {attributes}
        }}"#,
        room = unique("room")
    ))
}

fn largest_crowd(project: &Project, count: usize) -> usize {
    (0..count)
        .map(|n| project.read(format!("out/j{n}/crowd")).trim().parse().unwrap())
        .max()
        .unwrap()
}

#[test]
fn five_variants_run_at_once_each_in_its_own_folder() {
    let project = crowd(5, 5, "");
    project.run("matrix -j 5").ok();
    assert_eq!(largest_crowd(&project, 5), 5);
}

#[test]
fn the_step_limit_holds() {
    let project = crowd(5, 2, "");
    project.run("matrix -j 2").ok();
    assert_eq!(largest_crowd(&project, 5), 2);
}

#[test]
fn one_job_more_than_there_are_cores_shares_them_if_its_memory_is_known() {
    let cores = Engine::modern().docker("info --format {{.NCPU}}").ok().stdout;
    let cores: usize = cores.trim().parse().unwrap();
    for (attributes, most) in [("", cores), (r#"memory = "64m""#, cores + 1)] {
        let project = crowd(cores + 1, most, attributes);
        project.run("matrix").ok();
        assert_eq!(largest_crowd(&project, cores + 1), most);
    }
}

#[test]
fn declared_cores_hold_whatever_the_step_limit() {
    let cores = Engine::modern().docker("info --format {{.NCPU}}").ok().stdout;
    let project = crowd(3, 1, &format!("cpus = {cores}"));
    project.run("matrix -j 3").ok();
    assert_eq!(largest_crowd(&project, 3), 1);
}

#[test]
fn processes_share_an_engine_and_a_killed_one_gives_its_share_back() {
    let info = Engine::second().docker("info --format '{{.NCPU}} {{.MemTotal}}'").ok().stdout;
    let (cores, memory) = info.trim().split_once(' ').unwrap();
    for all in [format!("cpus = {cores}"), format!("memory = \"{memory}\"")] {
        let budget = tempfile::tempdir().unwrap();
        let job = |script: &str| {
            project(&format!("job \"j\" {{\nimage = IMAGE\n{all}\nrun = \"{script}\"\n}}"))
                .env("VBAKE_BUDGET_DIR", budget.path().to_str().unwrap())
        };
        let first = job("echo holding; sleep 600").on(&Engine::second());
        let holder = first.start("matrix").until("holding");
        job("true").on(&Engine::modern()).run("matrix").ok().never_says("another vbake");

        let same_engine = job("true").over_tls();
        let waiter = same_engine.start("matrix").until("room that another vbake process has");
        assert!(!waiter.said().contains("started"));
        holder.signal(Signal::KILL);
        waiter.finish().ok();
        assert_eq!(budget.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn the_job_that_took_longest_starts_first() {
    let project = project(
        r#"job "j" {
          name = n
          matrix = { n = ["quick", "slow"] }
          image = IMAGE
          run = n == "slow" ? "sleep 5" : "true"
        }"#,
    );
    let before = project.report("matrix -j 1", 0);
    let seconds = |name| before.step(name)["seconds"].as_f64().unwrap();
    let longest = if seconds("slow") > seconds("quick") { "slow" } else { "quick" };
    project
        .start("matrix -j 1 --rebuild j")
        .until("started")
        .signal(Signal::INT)
        .finish()
        .says(&format!("[{longest}] started"));
}

#[test]
fn a_job_that_can_never_fit_is_refused_before_anything_runs() {
    let project = project(
        r#"job "first" {
          image = IMAGE
          run = "true"
        }
        job "huge" {
          inherits = ["first"]
          needs = { in = "first" }
          memory = "900t"
        }"#,
    );
    project
        .run("matrix")
        .exits(2)
        .says("huge: it can never fit: it asks for 900.0 TiB")
        .never_says("started");
    project.run("matrix first --set first.cpus=9000").exits(2).says("it asks for 9000 cores");
}

#[test]
fn a_job_killed_for_memory_is_retried_with_fewer_compile_jobs() {
    let project = project(
        r#"job "j" {
          image = IMAGE
          memory = "64m"
          cpus = 2
          run = "dd if=/dev/zero of=/dev/null bs=$((40 * MAX_JOBS))M count=1; echo $CMAKE_BUILD_PARALLEL_LEVEL >jobs"
          artifacts = ["jobs"]
        }"#,
    );
    project.run("matrix").ok().says("it ran out of memory with MAX_JOBS=2; trying again with 1");
    assert_eq!(project.read("out/j/jobs"), "1\n");
    project.run("matrix --rebuild j").ok().never_says("out of memory");
}

const ONE_FAILS: &str = r#"
variable "A" { default = "exit 1" }
variable "B" { default = "sleep 1" }
job "a" {
  image = IMAGE
  inputs = []
  run = A
}
job "b" {
  inherits = ["a"]
  run = "${B}; touch b"
  artifacts = ["b"]
}
job "c" {
  inherits = ["a"]
  needs = { in = "a" }
  run = "true"
}"#;

#[test]
fn defer_error_finishes_all_that_can_finish() {
    let project = project(ONE_FAILS);
    let report = project.report("matrix", 1);
    assert_eq!(report.statuses(), "a=failed b=built c=blocked");
    assert_eq!((report.reason("c"), &*files_in(&project.path("out"))), ("a failed", "b/b"));
    assert_eq!(project.report("matrix --var A=true", 0).statuses(), "a=built b=cached c=built");
}

#[test]
fn fail_fast_cancels_the_rest() {
    let report = project(ONE_FAILS).report("bake b c --var 'B=sleep 600'", 1);
    assert_eq!(report.statuses(), "a=failed b=cancelled c=blocked");
}

#[test]
fn defer_output_publishes_all_or_nothing() {
    let project = project(ONE_FAILS);
    assert_eq!(
        project.report("matrix --execution defer-output", 1).statuses(),
        "a=failed b=built c=blocked"
    );
    assert!(!project.path("out").exists());
    let report = project.report("matrix --execution defer-output --var A=true", 0);
    assert_eq!(report.statuses(), "a=built b=cached c=built");
    assert_eq!(report.step("b")["artifacts"][0]["path"], "out/b/b");
    assert_eq!(files_in(&project.path("out")), "b/b");
}
