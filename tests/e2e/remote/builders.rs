//! `vbake builder` and `--builder`, which share their builders with the real buildx.
//!
//! No package has buildkitd, so an engine's BuildKit answers in its place.

use super::gateway::buildkit_of;
use super::{OwnImage, dead_address};
use crate::harness::{Engine, Outcome, Project, bed, unique};

fn rows(listing: Outcome) -> Vec<String> {
    let listing = listing.ok().stdout;
    listing
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn each_tool_sees_the_nodes_that_the_other_saved() {
    let (engine, live, (_held, dead)) =
        (Engine::machine(), buildkit_of(&Engine::modern()), dead_address());
    let project = Project::new().on(&engine);
    project
        .buildx(&format!(
            "create --name farm --driver remote --platform linux/amd64 --use tcp://{live}"
        ))
        .ok();
    let append = format!(
        "builder create --name farm --append --node arm --platform aarch64,armhf tcp://{dead}"
    );
    assert_eq!(project.run(&append).ok().stdout, "farm\n");

    let default = format!("default docker default {} running", engine.host);
    assert_eq!(
        rows(project.run("builder ls")),
        [
            &*format!("farm* remote farm0 tcp://{live} running linux/amd64"),
            &format!("farm* remote arm tcp://{dead} unreachable linux/arm64,linux/arm/v7"),
            &default,
        ]
    );
    project.buildx("inspect farm --timeout 1s").says("linux/arm64*, linux/arm/v7*").says(&dead);
    project.run("builder rm").ok();
    assert_eq!(rows(project.run("builder ls")), [default.replacen("default", "default*", 1)]);
    project.buildx("ls").ok().never_says("farm");
}

/// A project with a builder of its own, which is removed with it.
struct WithBuilder(Project, String);

impl Drop for WithBuilder {
    fn drop(&mut self) {
        self.0.run(&format!("builder rm {}", self.1));
    }
}

#[test]
fn a_container_is_made_as_buildx_makes_it_and_removed() {
    let (engine, made) =
        (Engine::machine(), WithBuilder(Project::new().on(&Engine::machine()), unique("builder")));
    let WithBuilder(project, name) = &made;
    let image =
        OwnImage::new(&engine, format!("localhost/{name}"), "true", &[r#"ENTRYPOINT ["/absent"]"#]);
    project.write("b.toml", "[registry.'r.example']\nhttp = true");
    let options =
        format!("--driver-opt image={},network=none --driver-opt env.A=b,memory=1g", image.name);
    let create =
        format!("builder create --name {name} {options} --buildkitd-config b.toml --bootstrap");
    let container = format!("buildx_buildkit_{name}0");
    project.run(&create).exits(1).says(&format!("cannot start `{container}`"));

    let found = engine.docker(&format!("inspect {container}")).ok().json()[0].take();
    assert_eq!(found["Mounts"][0]["Name"], format!("{container}_state"));
    assert_eq!(found["Config"]["Cmd"][0], "--config=/etc/buildkit/buildkitd.toml");
    assert_eq!(
        (&found["Config"]["Env"][0], &found["HostConfig"]["Memory"]),
        (&"A=b".into(), &(1 << 30).into())
    );
    engine.docker(&format!("cp {container}:/etc/buildkit -")).says("http = true");
    project.buildx(&format!("inspect {name}")).ok().says("stopped");
    assert!(rows(project.run("builder ls"))[0].ends_with(" stopped"));

    drop(made);
    engine.docker(&format!("inspect {container}")).exits(1);
    engine.docker(&format!("volume inspect {container}_state")).exits(1);
}

fn exporting_project() -> Project {
    let project = Project::with("target \"default\" { output = [\"out\"] }").on(&Engine::machine());
    project.write("Dockerfile", "FROM scratch\nARG TARGETARCH\nCOPY Dockerfile /$TARGETARCH");
    project
}

#[test]
fn a_stopped_container_is_started_and_built_in() {
    let (engine, made) = (Engine::machine(), WithBuilder(exporting_project(), unique("builder")));
    let WithBuilder(project, name) = &made;
    let daemon = buildkit_of(&Engine::modern()).replace(':', " ");
    let script =
        format!("printf '#!/bin/sh\\nexec nc {daemon}' >/bin/buildctl; chmod +x /bin/buildctl");
    let image = OwnImage::new(&engine, format!("localhost/{name}"), &script, &[]);
    let container = format!("buildx_buildkit_{name}0");
    project.buildx(&format!("create --name {name} --use --driver-opt image={}", image.name)).ok();
    engine
        .docker(&format!("create --name {container} --network host {} sleep 300", image.name))
        .ok();

    // The machine's own engine would refuse two platforms.
    let both = "bake --set default.platform=linux/amd64,linux/arm64";
    project.run(both).ok();
    assert!(project.path("out/linux_arm64/arm64").exists());
    project.run(&format!("{both} --builder docker-container://{container}")).ok();
    drop(made);
}

#[test]
fn a_buildkitd_behind_tls_takes_the_certificates_of_its_builder() {
    let (project, folder) = (exporting_project(), bed("VBAKE_TEST_CERTIFICATES"));
    let server =
        format!("cert={folder}/server-cert.pem,key={folder}/server-key.pem,cafile={folder}/ca.pem");
    let daemon = buildkit_of(&Engine::modern());
    let socat = format!("-d -d OPENSSL-LISTEN:0,bind=127.0.0.1,fork,{server} TCP:{daemon}");
    let front = project.start_command(project.program("socat", &socat)).until("listening on");
    let said = front.said();
    let address = said
        .lines()
        .find(|line| line.contains("listening on"))
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap();

    let options = format!("cacert={folder}/ca.pem,cert={folder}/cert.pem,key={folder}/key.pem");
    let create = format!("builder create --driver remote tcp://{address} --driver-opt {options}");
    project.run(&format!("{create} --name secure")).ok();
    project.run("bake --builder secure --set default.platform=linux/arm64").ok();
    assert!(project.path("out/arm64").exists());
    project.run(&format!("{create},servername=another.example --name wrong")).ok();
    project.run("bake --builder wrong").exits(3).says("certificate not valid for name");
    project.run("bake --builder secrue").exits(2).says("did you mean `secure`?");
}

#[test]
fn a_builder_on_the_hosts_network_lets_builds_ask_for_it() {
    let project = Project::new().on(&Engine::machine());
    let flags = "--buildkitd-flags=--allow-insecure-entitlement=security.insecure";
    project.run(&format!("builder create --name wide --driver-opt network=host {flags}")).ok();
    project.buildx("inspect wide").says("--allow-insecure-entitlement=network.host");
}

#[test]
fn a_builder_that_cannot_work_is_not_saved() {
    let project = Project::new().on(&Engine::machine());
    for (arguments, complaint) in [
        ("create --name ../up", "cannot be the name of a builder"),
        ("create --name default", "there is already a builder named `default`"),
        ("create --name absent --append", "there is no builder named `absent`"),
        ("create --driver-opt netwrok=host", "has no option `netwrok`"),
        ("create --driver remote", "needs an address"),
        ("create --driver remote --driver-opt cert=/c.pem tcp://127.0.0.1:1", "give `cacert`"),
        ("rm default", "stays with it"),
    ] {
        project.run(&format!("builder {arguments}")).exits(2).says(complaint);
    }
    assert_eq!(rows(project.run("builder ls")).len(), 1);
}
