//! The commands that Docker's three GitHub actions run, in their order, and what they read from them.

use std::collections::BTreeMap;

use regex::Regex;

use super::OwnImage;
use super::gateway::buildkit_of;
use crate::harness::{BUSYBOX, Engine, Outcome, Project, Registry, unique};

const PROVENANCE: &str = "type=provenance,mode=max,builder-id=https://ci.example/runs/1";

/// A workflow's job, whose builder is removed with it.
struct Job {
    project: Project,
    builder: String,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.project.run(&format!("builder rm {}", self.builder));
    }
}

impl Job {
    fn buildx(&self, arguments: &str) -> Outcome {
        self.project.docker(&format!("buildx {arguments}"))
    }

    /// How each action begins. Some of their inputs need 0.31.
    fn find_buildx(&self) {
        self.buildx("").ok();
        let printed = self.buildx("version").ok().stdout;
        let number = Regex::new(r"\sv?([0-9][0-9.]*)").unwrap().captures(&printed).unwrap();
        assert!(number[1].parse::<semver::Version>().unwrap() >= semver::Version::new(0, 31, 0));
    }

    /// Each key of the lines that are not indented, with its values.
    fn inspect(&self, name: &str) -> BTreeMap<String, Vec<String>> {
        let mut command = self.project.docker_command(&format!("buildx inspect {name}"));
        let mut fields = BTreeMap::<_, Vec<_>>::new();
        let printed = Outcome::of(command.env("DEBUG", "1")).ok().stdout;
        for (key, value) in printed.lines().filter_map(|line| line.split_once(':')) {
            fields.entry(key.to_lowercase()).or_default().push(value.trim().to_owned());
        }
        fields
    }

    fn setup_buildx(&self, image: &str) {
        let name = &self.builder;
        self.find_buildx();
        self.buildx(&format!("inspect {name}")).exits(1);
        let flags = "--allow-insecure-entitlement security.insecure \
            --allow-insecure-entitlement network.host";
        self.buildx(&format!(
            "create --name {name} --driver docker-container --driver-opt image={image} \
            --driver-opt network=host --buildkitd-flags '{flags}' --use"
        ))
        .ok();
        // An engine in a sandbox starts nothing privileged, so this is the container to bootstrap.
        let create = format!("create --name buildx_buildkit_{name}0 --network host {image}");
        Engine::machine().docker(&create).ok();
        self.buildx(&format!("inspect --bootstrap --builder {name}")).ok();
        let fields = self.inspect(name);
        assert_eq!(fields["name"], [name.clone(), format!("{name}0")]);
        assert_eq!(fields["driver"], ["docker-container"]);
        assert_eq!(fields["status"], ["running"]);
        assert_eq!(fields["driver options"], [format!(r#"image="{image}" network="host""#)]);
        assert_eq!(fields["buildkit daemon flags"], [flags]);
        assert!(fields["buildkit version"][0].starts_with('v'));
        assert!(fields["platforms"][0].starts_with("linux/"));
    }

    fn build_push(&self, tag: &str) {
        self.find_buildx();
        assert_eq!(self.inspect("")["name"][0], self.builder);
        self.project.write("../token", "hush");
        let arguments = format!(
            "build --build-arg CODE=0 --iidfile ../id --label a=b --attest {PROVENANCE} \
            --secret id=GIT_AUTH_TOKEN.ci.example,src=../token --tag {tag} \
            --metadata-file ../build.json --push ."
        );
        self.buildx(&arguments).ok();
        let metadata = self.project.json("../build.json");
        self.check_pushed(tag, &metadata);
        assert!(self.project.read("../id").starts_with("sha256:"));

        // A warning becomes an annotation if the build's Dockerfile is on record.
        let warning = &metadata["buildx.build.warnings"][0];
        assert_eq!(warning["sourceInfo"]["filename"], "Dockerfile");
        let reference = metadata["buildx.build.ref"].as_str().unwrap();
        let state = self.project.json(format!("../docker/buildx/refs/{reference}"));
        assert_eq!(state["DockerfilePath"], self.project.path("Dockerfile").to_str().unwrap());
        assert_eq!(state["LocalPath"], self.project.root().to_str().unwrap());

        let failed = self.buildx(&arguments.replace("CODE=0", "CODE=7")).exits(1);
        assert!(failed.stderr.contains("exit code: 7"));
    }

    fn bake(&self, tag: &str) {
        self.find_buildx();
        self.inspect("");
        let set = format!("--set '*.tags={tag}'");
        let definition = self.buildx(&format!("bake {set} --push --print")).ok().json();
        assert_eq!(definition["target"]["default"]["tags"][0], tag);
        let arguments = format!(
            "bake --allow 'fs=*' {set} --metadata-file ../bake.json \
            --set default.attest={PROVENANCE} --push"
        );
        self.buildx(&format!("{arguments} --print")).ok();
        self.buildx(&arguments).ok();
        self.check_pushed(tag, &self.project.json("../bake.json")["default"]);
    }

    fn check_pushed(&self, tag: &str, metadata: &serde_json::Value) {
        let digest = metadata["containerimage.digest"].as_str().unwrap();
        self.project.buildx(&format!("imagetools inspect {tag}")).ok().says(digest);
        let reference = metadata["buildx.build.ref"].as_str().unwrap();
        assert!(reference.starts_with(&format!("{0}/{0}0/", self.builder)));
    }
}

#[test]
fn a_job_sets_up_a_builder_builds_bakes_and_cleans_up() {
    let (engine, registry) = (Engine::machine(), Registry::with_password());
    // No package has buildkitd, so the builder's container leads to an engine's BuildKit.
    let daemon = buildkit_of(&Engine::modern()).replace(':', " ");
    let script =
        format!("printf '#!/bin/sh\\nexec nc {daemon}' >/bin/buildctl; chmod +x /bin/buildctl");
    let idle = r#"ENTRYPOINT ["sh", "-c", "exec sleep 600", "buildkitd"]"#;
    let image = OwnImage::new(&engine, format!("localhost/{}", unique("image")), &script, &[idle]);

    let project = Project::with(r#"target "default" {}"#).on(&engine).logged_in(&registry);
    let project = project.with_plugin().env("BUILDX_METADATA_WARNINGS", "true");
    let salt = unique("salt");
    let dockerfile = format!("FROM {BUSYBOX}\nARG CODE=0\nRUN : {salt}; \\\n\n exit $CODE");
    project.write("Dockerfile", dockerfile);
    let job = Job { project, builder: unique("builder") };
    let (name, repository) = (&job.builder, registry.repository("actions"));
    job.setup_buildx(&image.name);
    job.build_push(&format!("{repository}:build"));
    job.bake(&format!("{repository}:bake"));

    // The summary needs a real buildx. Without one the actions warn, and go on.
    job.buildx("history inspect --format json").exits(1).says("`buildx history`");
    job.buildx(&format!("stop {name}")).ok();
    assert_eq!(job.inspect(name)["status"], ["stopped"]);
    job.buildx(&format!("rm {name}")).ok();
    engine.docker(&format!("inspect buildx_buildkit_{name}0")).exits(1);
}
