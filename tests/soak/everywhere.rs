//! The example on every kind of host. It moves gigabytes and compiles each plugin three times.

use std::collections::BTreeSet;

use crate::harness::recipes::{built, recipe, sh, torch_variants};
use crate::harness::{Engine, Registry};

/// The digest of the wheel that a fresh checkout and store make, and where its jobs ran.
fn wheel_from(flags: &str) -> (String, BTreeSet<String>) {
    let project = recipe("multi-torch").beside_cluster();
    let report = project.report(&format!("matrix --allow fs.read=../../containers {flags}"), 0);
    assert_eq!(built(&report).len(), torch_variants().len() + 4, "{}", report.statuses());
    let jobs = built(&report).into_iter().filter(|name| name != "demo");
    let hosts = jobs.map(|job| report.step(&job)["host"].as_str().unwrap().to_owned()).collect();

    let again = project.report("matrix --allow fs.read=../../containers", 0);
    assert!(built(&again).is_empty(), "{}", again.statuses());
    (sh(&project, "sha256sum dist/*").ok().stdout, hosts)
}

#[test]
fn the_same_wheel_comes_from_one_engine_two_engines_and_kubernetes() {
    let (first, second) = (Engine::machine(), Engine::second());
    let (expected, _) = wheel_from("");

    // Each plugin takes a whole engine, so that both engines must work.
    let cpus = second.docker("info --format {{.NCPU}}").ok().stdout;
    let both = format!("-H {} -H {} --set torch*.cpus={cpus}", first.host, second.host);
    assert_eq!(wheel_from(&both), (expected.clone(), [first.host, second.host].into()));

    let cluster = format!("-H k8s://vbake/builds?registry={}/torch", Registry::open().address);
    assert_eq!(wheel_from(&cluster), (expected, ["k8s://vbake/builds".into()].into()));
}
