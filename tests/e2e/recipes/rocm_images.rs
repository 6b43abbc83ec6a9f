use super::{recipe, sh, wheel_files};
use crate::harness::{Engine, unique};

#[test]
fn thin_and_fat_exports_are_checked_and_reach_wheels() {
    let (engine, repository) = (Engine::machine(), format!("localhost/{}", unique("rocm")));
    let project = recipe("rocm-images").env("REPOSITORY", &repository).env("COMMIT", "abc123");
    project.run("matrix").ok();
    let labels =
        engine.docker(&format!("image inspect --format {{{{.Config.Labels}}}} {repository}"));
    engine.docker(&format!("rmi {repository}")).ok();
    labels.ok().says("revision:abc123");

    let variants = |folder| {
        let files = wheel_files(&project, folder);
        let variants = files.iter().filter_map(|file| file.strip_suffix("/libkernels.so"));
        variants.map(|folder| folder.replace("rocm_kernels/plugin/", "")).collect::<Vec<_>>()
    };
    assert_eq!(variants("dist/per-gpu"), ["gfx90a", "gfx942", "gfx950"]);
    assert_eq!(variants("dist/all-gpus"), ["fat"]);
    let audit = format!("{} audit dist/all-gpus/*.whl", env!("CARGO_BIN_EXE_vbake"));
    sh(&project, &audit).ok().says("gfx90a").says("gfx942").says("gfx950");

    let mislabelled = "matrix gfx950 --set export-gfx950.args.PYTORCH_ROCM_ARCH=gfx942";
    project.run(mislabelled).exits(1).says("libkernels.so").says("gfx942");
}
