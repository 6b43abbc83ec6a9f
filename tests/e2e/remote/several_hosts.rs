//! One run on several Docker engines.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::process::Command;

use super::{OwnImage, dead_address, job};
use crate::harness::{
    BUSYBOX, CuttingProxy, Engine, Outcome, Project, Registry, Report, bed, unique,
};

/// Four jobs that each leave a file `a`. `-j 4` starts them together, and so spreads them.
fn four_jobs(image: &str, run: &str, attributes: &str) -> Project {
    let matrix = "name = \"j${n}\"\nmatrix = { n = [1, 2, 3, 4] }\nartifacts = [\"a\"]";
    job(image, &format!("{matrix}\nrun = \"{run}\"\n{attributes}"))
}

/// Each job takes a whole engine, so the second cannot be spared for the image's sake.
fn whole_engine_jobs(image: &str) -> Project {
    let cpus = Engine::second().docker("info --format {{.NCPU}}").ok().stdout;
    four_jobs(image, "cp /own a; echo ${n}", &format!("cpus = {cpus}")).on(&Engine::machine())
}

fn hosts_used(report: &Report) -> BTreeSet<&str> {
    ["j1", "j2", "j3", "j4"].map(|name| report.step(name)["host"].as_str().unwrap()).into()
}

fn remove_copies(engine: &Engine, own: &str) {
    let copies =
        engine.docker("images localhost/vbake/copies --format {{.Repository}}:{{.Tag}}").ok();
    for copy in copies.stdout.lines() {
        if engine.docker(&format!("inspect {copy}")).stdout.contains(own.trim()) {
            engine.docker(&format!("rmi {copy}")).ok();
        }
    }
}

#[test]
fn an_image_moves_once_between_either_kind_of_image_store() {
    for (from, to) in [(Engine::machine(), Engine::second()), (Engine::second(), Engine::machine())]
    {
        let image = OwnImage::local(&from);
        // The name means what the first host says, and the other host's own image keeps it.
        let namesake = OwnImage::new(&to, image.name.clone(), "echo namesake >/own", &[]);
        let project = whole_engine_jobs(&image.name);
        let matrix = format!("matrix -H {} -H {} --report report.json", from.host, to.host);

        let first = project.run(&matrix).ok();
        assert_eq!(first.stderr.matches("moving the image").count(), 1, "{}", first.stderr);
        assert_eq!(hosts_used(&project.last_report()).len(), 2);
        let own = project.read("out/j1/a");
        assert!(own.starts_with("vbake-test-maker"));
        assert_eq!(["out/j2/a", "out/j3/a", "out/j4/a"].map(|path| project.read(path)), [&*own; 3]);
        to.docker(&format!("run --rm --network none {} cat /own", namesake.name)).says("namesake");

        project.run(&format!("{matrix} --rebuild 'j*'")).ok().never_says("moving the image");
        remove_copies(&to, &own);
    }
}

#[test]
fn a_published_image_is_pulled_by_each_host() {
    let (machine, second) = (Engine::machine(), Engine::second());
    let image =
        OwnImage::new(&machine, Registry::open().repository("base"), "echo $OWN >/own", &[]);
    machine.docker(&format!("push {}", image.name)).ok();
    let project = whole_engine_jobs(&image.name);
    let matrix = format!("matrix -H {} -H {} --report report.json", machine.host, second.host);
    project.run(&matrix).ok().never_says("moving the image");
    assert_eq!(hosts_used(&project.last_report()).len(), 2);
}

#[test]
fn a_host_that_is_down_from_the_start_is_a_warning() {
    let (_held, address) = dead_address();
    let project = four_jobs(BUSYBOX, "touch a", "").on(&Engine::machine());
    let outcome = project.run(&format!("matrix -H tcp://{address} -H {}", Engine::second().host));
    outcome.ok().says("warning: cannot reach the Docker engine at tcp://127.0.0.1");
}

#[test]
fn the_warning_reaches_a_terminal_of_unknown_kind() {
    let (_held, address) = dead_address();
    let project = job(BUSYBOX, "run = \"echo hello\"").on(&Engine::machine());
    let (vbake, live) = (env!("CARGO_BIN_EXE_vbake"), Engine::machine().host);
    let mut script = project.program("script", "--quiet --return /dev/null --command");
    script.env("SHELL", "/bin/sh");
    script.arg(format!("env -u TERM {vbake} matrix -H tcp://{address} -H {live}"));
    Outcome::of(&mut script).ok().says("warning: cannot reach").says("[j] hello");
}

/// Runs `inner` in the network whose only way out is the link to the second engine.
fn beyond_the_link(inner: &Command, as_root: bool) -> Command {
    let (user, group) = (rustix::process::getuid(), rustix::process::getgid());
    let mut command = Command::new(if user.is_root() { "env" } else { "sudo" });
    command.args(["nsenter", &format!("--net={}", bed("VBAKE_TEST_LINK_NETWORK"))]);
    if !as_root {
        command
            .args([format!("--setuid={}", user.as_raw()), format!("--setgid={}", group.as_raw())]);
    }
    let assignment = |(name, value): (&OsStr, Option<&OsStr>)| {
        Some(format!("{}={}", name.display(), value?.display()))
    };
    command.arg("env").args(inner.get_envs().filter_map(assignment));
    command.arg(inner.get_program()).args(inner.get_args());
    command.current_dir(inner.get_current_dir().unwrap_or("/".as_ref()));
    command
}

/// Drops every packet, so that neither side is told anything.
fn set_link(is_up: bool) {
    let mut ip = Command::new("ip");
    let far = bed("VBAKE_TEST_LINK_ENGINE");
    let far = far.trim_start_matches("tcp://").split(':').next().unwrap();
    if is_up {
        ip.args(["neighbour", "flush", "dev", "uplink", "nud", "all"]);
    } else {
        ip.args(["neighbour", "replace", far, "lladdr", "02:00:00:00:00:01", "dev", "uplink"]);
    }
    Outcome::of(&mut beyond_the_link(&ip, true)).ok();
}

#[test]
fn cutting_a_link_in_the_middle_of_a_job_loses_nothing() {
    let (near, far) = (Engine::modern().host, bed("VBAKE_TEST_LINK_ENGINE"));
    let run = "echo begun; sleep 4; echo ${n} >a";
    let project = four_jobs(BUSYBOX, run, "").on(&Engine::modern()).with_certificates();
    let project = project.env("VBAKE_ENGINE_TIMEOUT", "10s");
    let matrix = project.command(&format!("matrix -j 4 -H {far} -H {near} --report report.json"));

    set_link(true);
    let mut running = project.start_command(beyond_the_link(&matrix, false));
    for n in 1..=4 {
        running = running.until(&format!("[j{n}] begun"));
    }
    set_link(false);
    let outcome = running.finish();
    set_link(true);

    outcome.ok().says("starting again, because").says(&far);
    assert_eq!(project.last_report().statuses(), "j1=built j2=built j3=built j4=built");
    assert_eq!(
        ["1", "2", "3", "4"].map(|n| project.read(format!("out/j{n}/a"))).concat(),
        "1\n2\n3\n4\n"
    );
}

/// Two targets, one on top of the other, and a job in the upper one.
fn layered_targets(command: &str) -> Project {
    let salt = unique("salt");
    Project::with(format!(
        r#"
        target "lower" {{ dockerfile-inline = "FROM {BUSYBOX}\nRUN echo {salt} >/salt; echo lower >/a" }}
        target "upper" {{
          contexts          = {{ lower = "target:lower" }}
          dockerfile-inline = "FROM lower\nRUN {command}; echo upper >>/a"
        }}
        job "j" {{
          image     = "target:upper"
          inputs    = []
          run       = "cp /a a"
          artifacts = ["a"]
        }}"#
    ))
    .on(&Engine::modern())
}

#[test]
fn targets_are_built_on_the_first_host_that_answers() {
    let (_held, address) = dead_address();
    let project = layered_targets("true");
    let matrix = format!("matrix -H tcp://{address} -H {}", Engine::modern().host);
    assert_eq!(project.report(&matrix, 0).statuses(), "j=built lower=built upper=built");
    assert_eq!(project.read("out/j/a"), "lower\nupper\n");
    assert_eq!(project.report(&matrix, 0).statuses(), "j=cached lower=cached upper=cached");
}

#[test]
fn a_target_whose_host_is_lost_is_built_on_another_with_its_parent() {
    let first = CuttingProxy::for_good(&Engine::modern(), |chunk| {
        chunk.windows(8).any(|text| text == b"underway")
    });
    let (project, second) = (layered_targets("echo under''way; sleep 2"), Engine::machine().host);
    let matrix = format!("matrix -H {} -H {second} --report report.json", first.host);
    project.run(&matrix).ok().says(&format!("starting again on {second}, because"));
    assert_eq!(project.last_report().step("upper")["host"], second);
    assert_eq!(project.read("out/j/a"), "lower\nupper\n");
}
