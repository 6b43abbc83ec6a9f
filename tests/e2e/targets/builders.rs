//! Builders other than the engine. An engine's BuildKit, behind a socket, stands in for buildkitd.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use super::{Tag, project, running};
use crate::harness::{Engine, Project, Registry, bed, tool};

/// The address of a socket that leads to the BuildKit of `engine`.
fn buildkitd(project: &Project, name: &str, engine: &str) -> String {
    let socket = project.outside(name);
    let (listener, engine, config) =
        (UnixListener::bind(&socket).unwrap(), engine.to_owned(), project.outside("bridge"));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let [input, output] = [stream.try_clone().unwrap(), stream].map(OwnedFd::from);
            let mut bridge = Command::new(tool("docker-buildx"));
            bridge.arg("dial-stdio").env("DOCKER_HOST", &engine).env("DOCKER_CONFIG", &config);
            let mut bridge =
                bridge.stdin(input).stdout(output).stderr(Stdio::null()).spawn().unwrap();
            std::thread::spawn(move || bridge.wait());
        }
    });
    format!("unix://{}", socket.display())
}

#[test]
fn a_remote_builders_image_is_loaded_into_the_engine() {
    let tag = Tag::new(&Engine::machine());
    let definition = format!(
        r#"target "env" {{ tags = ["{}"] }}
           job "use" {{
             image     = "target:env"
             inputs    = []
             run       = "cp /salt ."
             artifacts = ["salt"]
           }}"#,
        tag.name
    );
    let dockerfile = super::registries::random_on_pushed_base().lines().next().unwrap().to_owned()
        + "\nRUN echo SALT > /salt";
    let project = project(&tag.engine, &[("vbake.hcl", &definition), ("Dockerfile", &dockerfile)]);
    let builder = buildkitd(&project, "one", &Engine::modern().host);
    project.run(&format!("bake env --builder {builder}")).ok().says("stays in the builder's cache");
    let arguments = format!("matrix env use --load --builder {builder}");
    assert_eq!(project.report(&arguments, 0).statuses(), "env=built use=built");
    assert_eq!(tag.inspect()["RootFS"]["Layers"].as_array().unwrap().len(), 2);
    assert_eq!(project.report(&arguments, 0).statuses(), "env=cached use=cached");
}

#[test]
fn two_nodes_push_one_index_and_fill_one_folder() {
    let name = Registry::open().repository("nodes") + ":1";
    let definition = format!(
        r#"target "default" {{
             platforms   = ["linux/amd64", "linux/arm64"]
             tags        = ["{name}"]
             annotations = ["index:made=twice"]
             output      = ["type=registry", "out"]
           }}"#
    );
    let dockerfile = "FROM scratch\nARG TARGETARCH\nCOPY file /$TARGETARCH";
    let project = project(
        &Engine::machine(),
        &[("docker-bake.hcl", &definition), ("Dockerfile", dockerfile), ("file", "SALT")],
    );
    let first = buildkitd(&project, "first", &Engine::modern().host);
    let second = buildkitd(&project, "second", &bed("VBAKE_TEST_SECOND_ENGINE"));
    project
        .buildx(&format!("create --name farm --driver remote --platform linux/amd64 {first}"))
        .ok();
    project.buildx(&format!("create --name farm --append --platform linux/arm64 {second}")).ok();
    project.run("bake --builder farm --metadata-file metadata.json").ok();
    assert_eq!(
        super::names(&project.path("out")),
        "linux_amd64 linux_amd64/amd64 linux_arm64 linux_arm64/arm64"
    );
    let digest = project.json("metadata.json")["default"]["containerimage.digest"].take();
    project
        .buildx(&format!("imagetools inspect {name}"))
        .ok()
        .says(digest.as_str().unwrap())
        .says("linux/amd64")
        .says("linux/arm64");
    project.buildx(&format!("imagetools inspect --raw {name}")).ok().says("twice");
}

#[test]
fn an_engine_is_reached_over_tls_and_over_ssh() {
    let definition = r#"target "default" { output = ["out"] }"#;
    let files = [
        ("docker-bake.hcl", definition),
        ("Dockerfile", "FROM scratch\nCOPY file /"),
        ("file", "SALT"),
    ];
    let over_tls = project(&Engine { host: bed("VBAKE_TEST_TLS_ENGINE") }, &files);
    let over_tls = over_tls
        .env("DOCKER_TLS_VERIFY", "1")
        .env("DOCKER_CERT_PATH", bed("VBAKE_TEST_CERTIFICATES"));
    let over_ssh = project(&Engine { host: bed("VBAKE_TEST_SSH_ENGINE") }, &files)
        .env("PATH", bed("VBAKE_TEST_SSH_PATH"));
    for project in [over_tls, over_ssh] {
        project.run("bake").ok();
        assert_eq!(project.read("out/file"), project.read("file"));
    }
}

/// Runs a long build through a relay that is told to `freeze`, or else hangs up, once it is under way.
fn with_broken_link(freeze: bool) -> crate::harness::Outcome {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    let definition = r#"target "default" { output = ["out"] }"#;
    let dockerfile = running("while echo under''way; do sleep 0.2; done");
    let project =
        project(&Engine::modern(), &[("docker-bake.hcl", definition), ("Dockerfile", &dockerfile)])
            .env("VBAKE_ENGINE_TIMEOUT", "6s");
    let (listener, broken) =
        (UnixListener::bind(project.outside("relay")).unwrap(), Arc::new(AtomicBool::new(false)));
    let is_broken = broken.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let engine =
                UnixStream::connect(Engine::modern().host.trim_start_matches("unix://")).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), engine.try_clone().unwrap()), (engine, client)]
            {
                let is_broken = is_broken.clone();
                std::thread::spawn(move || {
                    let mut buffer = [0; 4096];
                    while let Ok(count @ 1..) = from.read(&mut buffer) {
                        match is_broken.load(Ordering::Relaxed) {
                            true if freeze => {}
                            true => break,
                            false => drop(to.write_all(&buffer[..count])),
                        }
                    }
                    let _ = to.shutdown(std::net::Shutdown::Both);
                });
            }
        }
    });
    let running = project
        .start(&format!("bake -H unix://{}", project.outside("relay").display()))
        .until("underway");
    broken.store(true, Ordering::Relaxed);
    running.finish()
}

#[test]
fn a_lost_or_frozen_builder_is_named() {
    with_broken_link(false).exits(3).says("lost the connection to the Docker engine at");
    with_broken_link(true).exits(3).says("has not answered for 6.0s");
}
