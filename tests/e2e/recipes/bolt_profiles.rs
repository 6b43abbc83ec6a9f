use super::{edit, recipe, sh};
use crate::harness::{Project, WebServer};

const ANSWER: &str = "837799 takes 525 steps\n";

/// Serves the one file that `glob` matches under its own name. Gives its address and digest.
fn publish(server: &WebServer, project: &Project, glob: &str) -> (String, String) {
    let path = sh(project, &format!("ls {glob}")).ok().stdout;
    let content = std::fs::read(project.path(path.trim())).unwrap();
    server.serve(&format!("/{}", path.trim()), content)
}

#[track_caller]
fn assert_optimised(project: &Project, origin: &str) {
    assert_eq!(project.read("out/optimize/profile-origin").trim(), origin);
    assert_eq!(sh(project, "out/optimize/collatz").ok().stdout, ANSWER);
    sh(project, "readelf -S out/optimize/collatz").ok().says(".bolt.org.text");
}

#[test]
fn stored_and_new_profiles_are_applied_and_wrong_ones_are_refused() {
    let (server, project) = (WebServer::start(), recipe("bolt-profiles"));
    project.run("bake train").ok();
    let (url, sha256) = publish(&server, &project, "out/train/*.fdata");
    let project = project.env("STORED_URL", url).env("STORED_SHA256", sha256);
    project.run("matrix").ok();
    assert_optimised(&project, "stored");

    let record = "for run in 1 2 3; do perf record -N -e cpu-clock:u -o $run.data out/compile/collatz; done
        tar -czf first.tgz 1.data 2.data; tar -czf second.tgz 3.data; tar -czf release.tgz out/compile";
    sh(&project, record).ok();
    let [first, second, release] =
        ["first.tgz", "second.tgz", "release.tgz"].map(|name| publish(&server, &project, name).0);
    let project =
        project.env("PROFILE_URLS", format!("{first}|{second}")).env("BINARY_URL", release);
    project.run("matrix").ok();
    assert_optimised(&project, "new");

    let (converted, _) = publish(&server, &project, "out/convert-1/*.fdata");
    let project = project.env("PROFILE_URLS", format!("{converted}|{first}"));
    project.run("matrix").ok();
    assert_optimised(&project, "new");

    sh(&project, "echo no_lbr cpu-clock:u: >$(ls out/convert-0/*.fdata)").ok();
    let (empty, _) = publish(&server, &project, "out/convert-0/*.fdata");
    let project = project.env("PROFILE_URLS", empty);
    project.run("matrix").exits(1).says(".fdata is empty");

    edit(&project, "collatz.cpp", "takes", "needs");
    let project = project.env("BINARY_URL", "").env("PROFILE_URLS", first);
    project.run("matrix").exits(1).says("was not recorded from this build of collatz");
    let project = project.env("PROFILE_URLS", "");
    project.run("matrix").exits(1).says("is not a profile of this build");
    assert_optimised(&project, "new");
}
