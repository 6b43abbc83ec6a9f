//! Each attribute takes effect, or the engine's lack of it is named.

use super::{both_engines, project, running};
use crate::harness::{Engine, Outcome, Project};

fn target(engine: &Engine, attributes: &str, dockerfile: &str) -> Project {
    let definition = format!("target \"default\" {{\n{attributes}\n}}");
    project(engine, &[("docker-bake.hcl", &definition), ("Dockerfile", dockerfile)])
}

#[test]
fn secrets_reach_the_build_and_no_log() {
    let attributes = r#"secret = ["id=a,src=key", "id=b,env=TOKEN", "id=c,env=UNSET"]
                        output = ["out"]"#;
    let mounts = "--mount=type=secret,id=a --mount=type=secret,id=b --mount=type=secret,id=c";
    for engine in both_engines() {
        let dockerfile = running(&format!("{mounts} cat /run/secrets/* | tee seen"));
        let project = target(&engine, attributes, &dockerfile).env("TOKEN", "hunter2");
        project.write("key", "swordfish ");
        project.run("bake").ok().never_says("swordfish").never_says("hunter2");
        assert_eq!(project.read("out/seen"), "swordfish hunter2");
    }
}

#[test]
fn an_ssh_key_is_served_by_an_agent() {
    // The agent's answer to "list your keys" holds the comment of each.
    let dockerfile = format!(
        "FROM {} AS work\nWORKDIR /out\nRUN --mount=type=ssh python3 -c \"import os, socket; s = socket.socket(socket.AF_UNIX); \
         s.connect(os.environ['SSH_AUTH_SOCK']); s.send(bytes([0, 0, 0, 1, 11])); print(s.recv(999), 'SALT')\"",
        crate::harness::DEBIAN
    );
    let project = target(
        &Engine::machine(),
        "ssh = [\"default=key\"]\noutput = [\"type=cacheonly\"]",
        &dockerfile,
    );
    Outcome::of(
        &mut project.program("ssh-keygen", "-q -t ed25519 -N '' -C made-for-this-test -f key"),
    )
    .ok();
    project.run("bake").ok().says("made-for-this-test");
    project.write("key", "no key");
    project.run("bake").exits(2).says("is not a private key without a passphrase");
}

#[test]
fn hosts_networks_and_proxies_take_effect() {
    let attributes = r#"extra-hosts = { farm = "10.1.2.3" }
                        network = "none"
                        output = ["out"]"#;
    for engine in both_engines() {
        let project = target(
            &engine,
            attributes,
            &running("cat /etc/hosts /proc/net/dev > seen; echo $HTTP_PROXY >> seen"),
        );
        std::fs::write(
            project.outside("docker/config.json"),
            r#"{"proxies": {"default": {"httpProxy": "via-me"}}}"#,
        )
        .unwrap();
        project.run("bake").ok();
        let seen = project.read("out/seen");
        assert!(
            seen.contains("10.1.2.3\tfarm") && seen.contains("via-me") && !seen.contains("eth0"),
            "{seen}"
        );
    }
}

#[test]
fn the_hosts_network_needs_permission() {
    let project = target(
        &Engine::machine(),
        "network = \"host\"\noutput = [\"out\"]",
        &running("readlink /proc/self/ns/net > seen"),
    );
    project.run("bake").exits(2).says("--allow=network.host");
    project.run("bake --allow network.host").ok();
    assert_eq!(
        project.read("out/seen").trim(),
        std::fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap()
    );
}

#[test]
fn limits_take_effect() {
    let attributes = "shm-size = \"96m\"\nulimits = [\"nofile=777:888\"]\noutput = [\"out\"]";
    let project = target(
        &Engine::modern(),
        attributes,
        &running("ulimit -n > seen; grep /dev/shm /proc/mounts >> seen"),
    );
    project.run("bake").ok();
    let seen = project.read("out/seen");
    assert!(seen.starts_with("777\n") && seen.contains("size=98304k"), "{seen}");
}

#[test]
fn no_cache_runs_a_stage_again_but_only_once_for_all_outputs() {
    for engine in both_engines() {
        let project = target(
            &engine,
            r#"output = ["one", "two"]"#,
            &running("cat /proc/sys/kernel/random/uuid > id"),
        );
        let id_after = |arguments| {
            project.run(arguments).ok();
            assert_eq!(project.read("one/id"), project.read("two/id"));
            project.read("one/id")
        };
        let first = id_after("bake");
        assert_eq!(id_after("bake"), first);
        let second = id_after("bake --no-cache");
        assert_ne!(second, first);
        assert_ne!(id_after("bake --set *.no-cache-filter=work"), second);
    }
}

#[test]
fn what_the_oldest_engine_would_drop_is_refused() {
    let engine = Engine::machine();
    let is_oldest =
        engine.docker("version --format {{.Server.Version}}").ok().stdout.starts_with("20.");
    if !is_oldest {
        // Written past the harness, which would hide it.
        let notice = b"skipped: the machine's engine is newer than 20.10\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    for (attributes, feature) in [
        (r#"annotations = ["a=b"]"#, "annotations"),
        (r#"attest = ["type=provenance"]"#, "attestations"),
        (r#"platforms = ["linux/amd64", "linux/arm64"]"#, "several `platforms`"),
        (r#"output = ["type=oci,dest=a.tar"]"#, "writing an image as `oci`"),
        (r#"cache-to = ["type=local,dest=cache"]"#, "`cache-to` of type `local`"),
        (r#"shm-size = "1g""#, "`shm-size`"),
        (r#"ulimits = ["nofile=1:1"]"#, "`ulimits`"),
        (r#"resources = { memory = "1g" }"#, "`resources`"),
        (r#"contexts = { "localhost/a:1" = "." }"#, "these named contexts"),
        (r#"call = "outline""#, "this `call`"),
    ] {
        let outcome = target(&engine, attributes, "FROM scratch\nCOPY Dockerfile /").run("bake");
        outcome.exits(1).says(&format!("does not support {feature}")).says("vbake builder create");
    }
    let attributes = r#"context = "ssh://127.0.0.1:1/a.git"
                        ssh = ["default=key"]"#;
    let project = target(&engine, attributes, "");
    Outcome::of(&mut project.program("ssh-keygen", "-q -t ed25519 -N '' -f key")).ok();
    project.run("bake").exits(1).says("does not support this form of Git address");
}

#[test]
fn a_policy_is_refused_unless_it_is_turned_off() {
    let project =
        target(&Engine::machine(), r#"output = ["out"]"#, "FROM scratch\nCOPY Dockerfile /");
    project.write("Dockerfile.rego", "package docker");
    project.run("bake").exits(2).says("`Dockerfile.rego` is a policy for this Dockerfile");
    project.run("bake --policy disabled=true").ok();
    let project = target(&Engine::machine(), r#"policy = ["filename=a.rego"]"#, "FROM scratch");
    project.run("bake").exits(2).says("vbake cannot evaluate source policies");
}

#[test]
fn the_commit_goes_into_labels_and_provenance() {
    let engine = Engine::modern();
    let tag = super::Tag::new(&engine);
    let project = target(
        &engine,
        &format!("tags = [\"{}\"]", tag.name),
        "FROM scratch\nCOPY Dockerfile /SALT",
    );
    let commit = super::remote::commit(&project.root());
    Outcome::of(
        &mut project.program("git", "remote add origin https://me:token@git.example/a.git"),
    )
    .ok();
    let project = project.env("BUILDX_GIT_LABELS", "1");
    project.run("bake --provenance mode=max --set *.output=type=docker --set *.output=out").ok();
    assert_eq!(tag.inspect()["Config"]["Labels"]["org.opencontainers.image.revision"], commit);
    let provenance = &project.json("out/provenance.json")["predicate"];
    let origin = &provenance["metadata"]["https://mobyproject.org/buildkit@v1#metadata"]["vcs"];
    assert_eq!(origin["revision"], commit);
    assert_eq!(origin["source"], "https://xxxxx:xxxxx@git.example/a.git");
}

#[test]
fn rawjson_is_buildkits_status_and_nothing_else() {
    let project =
        target(&Engine::machine(), r#"output = ["type=cacheonly"]"#, &running("printf abc"));
    let said = project
        .run("bake --progress rawjson")
        .ok()
        .says(r#""vertexes":"#)
        .says(r#""data":"YWJj"#)
        .stderr;
    assert!(
        said.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()),
        "{said}"
    );
    assert_eq!(project.run("bake --progress quiet").ok().stderr, "");
}

#[test]
fn it_runs_as_a_plugin_of_the_docker_client() {
    let project =
        target(&Engine::machine(), r#"output = ["out"]"#, "FROM scratch\nCOPY Dockerfile /")
            .env("DOCKER_HOST", "unix:///nowhere");
    std::fs::create_dir(project.outside("docker/cli-plugins")).unwrap();
    std::os::unix::fs::symlink(
        env!("CARGO_BIN_EXE_vbake"),
        project.outside("docker/cli-plugins/docker-vbake"),
    )
    .unwrap();
    let docker = |arguments: &str| Outcome::of(&mut project.program("docker", arguments));
    docker(&format!("--log-level warn -H {} vbake bake", Engine::machine().host)).ok();
    assert!(project.path("out/Dockerfile").exists());
    docker("--help").ok().says("vbake*");
}
