//! The commands that show, choose and prune builders.

use super::super::project;
use crate::harness::{Engine, unique};

#[test]
fn a_builder_is_shown_in_the_same_words() {
    let project = project(&Engine::modern(), &[]).with_plugin();
    project.as_with_buildx(|| {
        let mut listed = project.docker("buildx ls --format json").ok().json();
        listed.as_object_mut().unwrap().remove("LastActivity");
        let words = |arguments| {
            Vec::from_iter(
                project.docker(arguments).ok().stdout.split_whitespace().map(String::from),
            )
        };
        let inspected = project.docker("buildx inspect --bootstrap").ok().says("running").stdout;
        let names = words("buildx ls --format '{{.Name}} {{.Builder.Driver}}'");
        (listed, inspected, words("buildx ls --no-trunc"), names)
    });
}

#[test]
fn the_real_buildx_follows_each_choice_and_change() {
    let project = project(&Engine::modern(), &[]).with_plugin();
    let ours = |arguments: &str| project.docker(&format!("buildx {arguments}")).ok();
    let in_use = |name: &str| {
        let [ours, theirs] = [ours("inspect"), project.buildx("inspect").ok()];
        for shown in [&ours, &theirs] {
            assert_eq!(shown.stdout.split_whitespace().nth(1), Some(name));
        }
        theirs
    };
    ours("create --name one");
    ours("create --name one --append --node extra --platform linux/arm64 default");
    in_use("default");
    ours("use one --default");
    in_use("one").says("extra").says("inactive");
    ours("create --name one --leave --node extra");
    in_use("one").never_says("extra");
    ours("use default");
    in_use("default");
    ours("rm --all-inactive").never_says("one removed");
    ours("rm --all-inactive --force").says("one removed");
    project.buildx("inspect one").exits(1);
}

#[test]
fn a_record_that_du_finds_is_pruned_and_no_other() {
    let [ours, other] = [unique("ours"), unique("other")].map(|name| name.replace('-', ""));
    let dockerfile = format!(
        "FROM BUSYBOX\nRUN --mount=type=cache,target=/{ours} --mount=type=cache,target=/{other} :"
    );
    let project = project(&Engine::modern(), &[("Dockerfile", &dockerfile)]).with_plugin();
    project.docker("build -o type=cacheonly .").ok();
    let filter =
        |name| format!("--filter description~=mount./{name} --filter type=exec.cachemount");
    let du = |name| project.docker(&format!("buildx du --format json {}", filter(name))).ok();
    let id = project.as_with_buildx(|| {
        let mut record = du(&ours).json();
        ["ID", "Size", "Type", "Description", "Mutable"].map(|field| record[field].take())
    });
    let id = id[0].as_str().unwrap();
    project.docker("buildx du").ok().says(id).says("Total:");
    project.docker("buildx du --verbose").ok().says(&ours);

    // BuildKit does not match descriptions when it prunes.
    let prune = |flags| project.docker(&format!("buildx prune {flags} --filter id={id}"));
    prune("").ok().says("[y/N]").never_says(id);
    prune("-f --filter until=1h").ok().never_says(id);
    prune("-f --max-used-space 1g").exits(1).says("BuildKit 0.17");
    prune("-f").ok().says(id);
    assert_eq!(du(&ours).stdout, "");
    du(&other).says(&other);
}
