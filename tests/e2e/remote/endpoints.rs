//! Finding an engine as Docker does, and what is said when it cannot be reached.

use super::{dead_address, job};
use crate::harness::{BUSYBOX, Engine, Outcome, Project, bed};

fn greeter() -> Project {
    job(BUSYBOX, "run = \"echo hello\"")
}

#[test]
fn a_context_that_docker_made_brings_its_certificates() {
    let project = greeter().on(&Engine::machine()).env("DOCKER_HOST", "");
    let (host, folder) = (bed("VBAKE_TEST_TLS_ENGINE"), bed("VBAKE_TEST_CERTIFICATES"));
    let docker = |arguments: &str| Outcome::of(&mut project.program("docker", arguments)).ok();
    let files = format!("ca={folder}/ca.pem,cert={folder}/cert.pem,key={folder}/key.pem");
    docker(&format!("context create farm --docker host={host},{files}"));

    assert_eq!(project.report("matrix -H farm", 0).step("j")["host"], host);
    docker("context use farm");
    assert_eq!(project.report("matrix --rebuild j", 0).step("j")["host"], host);
}

#[test]
fn tls_is_checked_on_both_sides() {
    let with_only = |files: &[&str]| {
        let project = greeter().over_tls();
        for file in files {
            project.write(
                file,
                std::fs::read(format!("{}/{file}", bed("VBAKE_TEST_CERTIFICATES"))).unwrap(),
            );
        }
        project.env("DOCKER_CERT_PATH", ".")
    };
    let stranger = with_only(&["cert.pem", "key.pem"]);
    stranger.run("matrix").exits(3).says("invalid peer certificate: UnknownIssuer");
    stranger.env("DOCKER_TLS_VERIFY", "").env("DOCKER_TLS", "1").run("matrix").ok().says("hello");

    let nameless = with_only(&["ca.pem"]);
    nameless.run("matrix").exits(3).says("the certificates on both sides");
    nameless.write("ca.pem", "no PEM").run("matrix").exits(2).says("it holds no certificate");
    nameless.env("DOCKER_TLS_VERIFY", "").run("matrix").exits(3).says("set DOCKER_TLS_VERIFY");
}

#[test]
fn a_refused_login_is_told_in_the_words_of_ssh() {
    let address = bed("VBAKE_TEST_SSH_ENGINE").replace("builder@", "stranger@");
    let outcome = greeter().over_ssh().run(&format!("matrix -H {address}"));
    outcome
        .exits(3)
        .says("cannot reach the Docker engine at ssh://stranger@")
        .says("Permission denied");
}

#[test]
fn an_absent_engine_is_exit_3_and_a_wrong_address_exit_2() {
    let (project, (_held, address)) = (greeter().on(&Engine::machine()), dead_address());
    project.run(&format!("matrix -H tcp://{address}")).exits(3).says("Connection refused");
    let socket = project.path("absent.sock");
    project.run(&format!("matrix -H unix://{}", socket.display())).exits(3).says("hint: start it");
    project.run("matrix -H ftp://farm").exits(2).says("`ftp://` is not supported");
}

#[test]
fn a_user_joins_the_group_that_a_device_has_on_the_engines_machine() {
    let (engine, run) = (Engine::machine(), "run = \"echo >/dev/gpu; id -G\"");
    let project = job(BUSYBOX, &format!("user = \"1000:1000\"\n{run}")).on(&engine);
    let folder = project.root().display().to_string();
    // The numbers are those of /dev/null.
    let make = "mknod -m 660 /here/kfd c 1 3 && chgrp 993 /here/kfd";
    engine
        .docker(&format!("run --rm --network none -v {folder}:/here {BUSYBOX} sh -c '{make}'"))
        .ok();
    project
        .run(&format!("matrix --allow device --set j.devices={folder}/kfd:/dev/gpu"))
        .ok()
        .says("1000 993");
}
