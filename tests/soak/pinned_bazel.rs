use crate::harness::WebServer;
use crate::harness::recipes::{built, recipe, sh, wheel_files};

const BUILD: &str = "matrix --allow fs.read=../..";

#[test]
fn bazel_builds_the_core_and_with_a_sibling_checkout_a_wheel() {
    let server = WebServer::start();
    let project = recipe("pinned-bazel")
        .env("TORCH", "2.6")
        .env("CHECKSUM_REPOSITORY", &server.origin)
        .env("BAZEL_FLAGS", "--copt=-DFLAVOUR=7");
    let archive = sh(&project, "sh stand-ins/pack.sh ..; cd ../checksum; ls archive/*").ok().stdout;
    let archive = archive.trim();
    server.serve(
        &format!("/{archive}"),
        std::fs::read(project.path("../checksum").join(archive)).unwrap(),
    );

    let report = project.report(BUILD, 0);
    assert_eq!(built(&report), ["core"]);
    assert_eq!(report.step("kv-sync")["status"], "skipped");
    assert_eq!(project.read("out/core/protocol.py"), "PROTOCOL_VERSION = 3\n");
    sh(&project, "out/core/registry_server").ok().says("protocol 3, flavour 7");

    sh(&project, "cp -r stand-ins/torch_device ..").ok();
    project.run(BUILD).ok();
    assert_eq!(server.requests(), [format!("/{archive} 200")]);
    let files = wheel_files(&project, "dist");
    assert!(files.contains(&"kv_sync/plugin/_ops_2_6_0.so".into()), "{files:?}");
    sh(&project, "readelf -d out/torch26/_ops.so").ok().says("[libdevice_2_6.so]");

    // Another path to the same patched files compiles nothing, and Bazel's cache outlives a job.
    sh(&project, "cp -r stand-ins/checksum local; cat patches/* | patch -p1 --posix -d local").ok();
    let project = project.env("CHECKSUM_OVERRIDE", "local");
    assert_eq!(built(&project.report(&format!("{BUILD} --rebuild core"), 0)), ["checksum", "core"]);
    project.run("logs core").ok().says("disk cache hit");

    let starved = project.run(&format!("{BUILD} core --rebuild core --set core.disk=900t"));
    starved.exits(1).says("free");
}
