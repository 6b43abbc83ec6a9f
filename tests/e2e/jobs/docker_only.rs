//! What needs a Docker engine: the user's own containers, mounts, devices and pulls.

use rustix::process::Signal;

use super::{job, project, project_on};
use crate::harness::{BUSYBOX, Engine, Outcome, Project, Registry, eventually, unique};

/// A long-running container of the user's, removed with the test.
struct Standing {
    engine: Engine,
    name: String,
}

impl Standing {
    fn new(flags: &str) -> Self {
        let (engine, name) = (Engine::machine(), unique("standing"));
        engine.docker(&format!("create --init --name {name} {flags} {BUSYBOX} sleep 3600")).ok();
        Self { engine, name }
    }

    fn job(&self, attributes: &str) -> Project {
        project_on(
            &self.engine,
            &format!("job \"j\" {{\ncontainer = \"{}\"\n{attributes}\n}}", self.name),
        )
    }

    fn sh(&self, script: &str) -> String {
        self.engine.docker(&format!("exec {} sh -c '{script}'", self.name)).ok().stdout
    }

    fn is_clean(&self) -> bool {
        self.sh("ls /tmp /run/secrets 2>&1 | grep -E \"vbake|token\"; ps -o args | grep \"^sleep 6\"; true").is_empty()
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.engine.docker(&format!("rm --force {}", self.name));
    }
}

#[test]
fn an_existing_container_is_started_used_and_left_clean() {
    let standing = Standing::new("--env FROM=container");
    let project = standing.job(
        r#"secret = [{ id = "token", env = "TOKEN" }]
        run = "echo $FROM $(cat a) $(wc -c </run/secrets/token) >made"
        artifacts = ["made"]"#,
    );
    let project = project.env("TOKEN", "12345");
    project.write("a", "input").run("matrix").ok();
    assert_eq!(project.read("out/j/made"), "container input 5\n");
    assert!(standing.is_clean());
    assert_eq!(
        project.report("matrix", 0).reason("j"),
        "it has `container` and no `fingerprint`, so it is never cached"
    );
}

#[test]
fn a_fingerprint_stands_for_what_is_in_the_container() {
    let standing = Standing::new("");
    let project = standing.job("fingerprint = \"ls /etc\"\nrun = \"true\"");
    project.run("matrix").ok();
    assert_eq!(project.report("matrix", 0).statuses(), "j=cached");
    standing.sh("touch /etc/upgraded");
    assert_eq!(project.report("matrix", 0).reason("j"), "the fingerprint changed");
    project.run("matrix --set j.fingerprint=false").exits(1).says("cannot take the fingerprint");
}

#[test]
fn every_process_in_an_existing_container_ends_with_vbake() {
    let standing = Standing::new("");
    let project = standing
        .job(r#"run = "setsid sleep 601 & env -i /bin/sleep 602 & echo working; sleep 603""#);
    project.start("matrix").until("[j] working").signal(Signal::INT).finish().exits(130);
    assert!(standing.is_clean() && !standing.sh("ps").contains("sleep 602"));

    project.start("matrix").until("[j] working").signal(Signal::KILL).finish();
    eventually("the container was clean", || standing.is_clean());
}

#[test]
fn a_mount_is_read_only_and_never_overwritten() {
    let project = project_on(
        &Engine::machine(),
        r#"job "j" {
          image = IMAGE
          inputs = []
          mounts = [{ from = "data", to = "/data" }]
          run = "cp /data/a .; ! touch /data/b"
          artifacts = ["a"]
        }"#,
    );
    project.write("data/a", "mounted").run("matrix --allow fs=data").ok().says("never cached");
    assert_eq!(project.read("out/j/a"), "mounted");
    let inside =
        project.run("matrix --allow fs=data --set j.workdir=/data --set j.inputs=vbake.hcl");
    inside.exits(2).says("`/data/vbake.hcl` would be copied into the mounted folder `/data`");
}

#[test]
fn a_device_needs_leave_and_then_appears() {
    let project = job(r#"devices = ["/dev/zero:/dev/gpu"]
        run = "test -c /dev/gpu""#);
    project.run("matrix").exits(2).says("--allow");
    project.run("matrix --allow device").ok();
}

#[test]
fn too_little_disk_stops_a_job_before_its_script() {
    let project = job(r#"disk = "900t"
        run = "echo began""#);
    project
        .run("matrix")
        .exits(1)
        .says("it needs 900.0 TiB of disk, and `/src` has")
        .never_says("[j] began");
    project.run("matrix --set j.disk=1k").ok();
}

#[test]
fn an_absent_image_is_pulled_with_the_users_login() {
    let (engine, registry) = (Engine::machine(), Registry::with_password());
    let image = registry.repository("pulled");
    let project =
        project_on(&engine, &format!("job \"j\" {{\nimage = \"{image}\"\nrun = \"true\"\n}}"));
    let project = project.logged_in(&registry);
    project
        .run("matrix")
        .exits(1)
        .says(&format!("cannot pull the image `{image}`"))
        .says("vbake.hcl:3");

    engine.docker(&format!("tag {BUSYBOX} {image}")).ok();
    Outcome::of(&mut project.program("docker", &format!("push {image}"))).ok();
    engine.docker(&format!("rmi {image}")).ok();
    project.run("matrix --dry-run").ok().says("has to be pulled");
    project.run("matrix").ok();
    engine.docker(&format!("rmi {image}")).ok();
}

#[test]
fn a_missing_container_or_engine_is_named() {
    let project = project("job \"j\" {\ncontainer = \"vbake-test-absent\"\nrun = \"true\"\n}");
    project.run("matrix").exits(1).says("there is no container named `vbake-test-absent`");
    let socket = format!("unix://{}", project.outside("none.sock").display());
    let report = project.report(&format!("matrix -H {socket}"), 3);
    assert!(report.reason("j").contains(&socket));
    assert_eq!(report.step("j")["failure"]["fault"], "unreachable");
}
