//! vbake under buildx's name, where no engine is needed: installing it, and its command lines.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::{Outcome, Project, WebServer};

const DEFINITION: &str = r#"
    variable "TAG" { description = "Names the image" }
    target "default" { tags = ["app"] }"#;

fn project() -> Project {
    let project = Project::with(DEFINITION);
    let nowhere = format!("unix://{}", project.outside("no-engine").display());
    project.env("DOCKER_HOST", nowhere).with_plugin()
}

fn as_buildx(project: &Project, arguments: &str) -> Outcome {
    Outcome::of(&mut project.program(project.plugin(), arguments))
}

fn write_program(path: &Path, script: &str) {
    fs::write(path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn uninstalling_brings_back_the_buildx_that_was_there() {
    let project = project();
    project.run("plugin uninstall").ok().says("removed");
    assert!(!project.plugin().is_symlink());

    write_program(&project.plugin(), "echo real");
    project.run("plugin uninstall").ok().says("nothing was changed");
    for _ in 0..2 {
        project.run("plugin install").ok();
        as_buildx(&project, "version").ok().says("this is vbake");
    }
    project.run("plugin uninstall").ok();
    assert_eq!(as_buildx(&project, "version").ok().stdout, "real\n");
    assert_eq!(fs::read_dir(project.outside("docker/cli-plugins")).unwrap().count(), 1);
}

#[test]
fn a_buildx_that_docker_would_find_first_stops_the_install() {
    let project = project();
    project.write("first/docker-buildx", "");
    let config = json!({ "cliPluginsExtraDirs": [project.path("first")] });
    fs::write(project.outside("docker/config.json"), config.to_string()).unwrap();
    project.run("plugin install").exits(2).says("cliPluginsExtraDirs");
}

#[test]
fn what_vbake_lacks_goes_to_the_buildx_that_it_replaced_or_is_refused_by_name() {
    let project = project();
    let builder = json!({"Name": "pods", "Driver": "kubernetes", "Nodes": [{"Name": "pods0"}]});
    project.write("../docker/buildx/instances/pods", builder.to_string());
    let lacking = [
        ("history export", "`buildx history`"),
        ("create --driver kubernetes", "the driver `kubernetes`"),
        ("buildx --builder pods du", "the driver `kubernetes`"),
        ("inspect pods", "the driver `kubernetes`"),
        ("build --from-a-later-release .", "--from-a-later-release"),
    ];
    for (arguments, name) in lacking {
        as_buildx(&project, arguments).exits(1).says(name);
    }

    project.run("plugin uninstall").ok();
    write_program(&project.plugin(), r#"echo "real $*"; exit 7"#);
    project.run("plugin install").ok();
    let unset = |arguments| {
        Outcome::of(project.program(project.plugin(), arguments).env_remove("VBAKE_BUILDX"))
    };
    for arguments in lacking.map(|(arguments, _)| arguments).into_iter().chain(["ls"]) {
        assert_eq!(unset(arguments).exits(7).stdout, format!("real {arguments}\n"));
    }
    unset("bake --print").ok().never_says("real");

    let mut to_itself = project.program(project.plugin(), "history ls");
    Outcome::of(to_itself.env("VBAKE_BUILDX", project.plugin())).exits(1).says("no real buildx");
}

#[test]
fn command_lines_are_taken_as_buildx_takes_them() {
    let project = project();
    let printed = |arguments: &str| project.run(arguments).ok().json()["target"]["default"].take();
    let pushed = printed("bake --print --push");
    assert_eq!(pushed["output"][0]["push"], "true");
    for arguments in [
        "bake --print=true --push=1",
        "bake --print --print --push=false --push=T",
        "bake --print --push --progress rawjson --progress=quiet --metadata-file=",
        "--builder a --debug bake --print --push --builder b --builder= -D --load=0",
    ] {
        assert_eq!(printed(arguments), pushed, "{arguments}");
    }
    for what in ["targets", "variables"] {
        let listed = project.run(&format!("bake --list={what}")).ok().stdout;
        assert_eq!(project.run(&format!("bake --list-{what}")).ok().stdout, listed);
    }
    project.run("bake --push=maybe").exits(2).says("neither `true` nor `false`");
    project.run("--builder absent inspect").exits(2).says("no builder named `absent`");
}

#[test]
fn a_build_that_cannot_work_says_why_before_it_asks_an_engine() {
    let project = project();
    project.write("Dockerfile", "FROM scratch");
    for (arguments, complaint) in [
        ("absent", "the context `absent` is not a folder"),
        ("-f sub/Dockerfile .", "there is no Dockerfile at `sub/Dockerfile`"),
        ("-", "the Dockerfile `-` is empty"),
        ("-f - -", "cannot be both"),
        ("-f Dockerfile -", "--file names another"),
        ("--build-arg =1 .", "a --build-arg has no name"),
        ("--add-host db .", "--add-host takes HOST=ADDRESS"),
        ("--resource memroy=1g .", "did you mean `memory`?"),
        ("--platform amd65 .", "`amd65` is not a platform"),
        ("--no-cache --no-cache-filter a .", "cannot be used with"),
        ("-q --progress plain .", "cannot be used with"),
        ("-o out --iidfile id .", "no image id"),
        ("--allow everything .", "does not know `everything`"),
    ] {
        project.run(&format!("build {arguments}")).exits(2).says(complaint).never_says("-->");
    }
}

#[test]
fn the_builder_alias_is_set_beside_the_other_settings() {
    let project = project();
    let config = json!({"auths": {"r.example": {"auth": "eDp5"}}});
    project.write("../docker/config.json", config.to_string());
    as_buildx(&project, "install").ok();
    let aliased = json!({"auths": config["auths"], "aliases": {"builder": "buildx"}});
    assert_eq!(project.json("../docker/config.json"), aliased);
    as_buildx(&project, "uninstall").ok();
    assert_eq!(project.json("../docker/config.json"), config);
    project.run("install").exits(2).says("vbake plugin install");
}

#[test]
fn the_action_installs_only_a_program_with_the_right_checksum() {
    let (project, server) = (Project::new(), WebServer::start());
    let name = format!("vbake-linux-{}", std::env::consts::ARCH);
    let program = "#!/bin/sh\necho \"vbake $*\"\n";
    let sum = hex::encode(Sha256::digest(program));
    let sums = format!("{}  other\r\n{sum}  {name}", "0".repeat(64));
    project.write(format!("a b/{name}"), program).write("a b/SHA256SUMS", &sums);
    let (alone, _) = server.serve("/alone/vbake", program);
    server.serve(&format!("/v1/{name}"), program);
    server.serve("/v1/SHA256SUMS", &sums);

    let action = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/action");
    let install = |from: &str, sha256: &str, buildx: &str| {
        project.write("path", "");
        let mut step = project.program(action.join("install.sh"), "");
        step.envs([("INPUT_FROM", from), ("INPUT_SHA256", sha256), ("INPUT_BUILDX", buildx)]);
        step.envs([("RUNNER_TEMP", project.root()), ("RUNNER_TOOL_CACHE", project.path("tools"))]);
        Outcome::of(step.env("GITHUB_PATH", project.path("path")).env("no_proxy", "*"))
    };
    install(&alone, "", "false").exits(1).says("no SHA256SUMS");
    install(&alone, &"0".repeat(64), "true").exits(1).says(&sum).never_says("vbake version");
    assert!(!project.path("tools").exists());

    install(&alone, &sum, "true").ok().says("vbake plugin install");
    for from in [format!("{}/v1/", server.origin), "a b".into(), format!("a b/{name}")] {
        install(&from, "", "false").ok().says("vbake version").never_says("plugin");
        assert_eq!(project.read(format!("{}/vbake", project.read("path").trim())), program);
    }
}
