//! `vbake audit`, on files that other tools made.

use serde_json::json;

use super::base::{BASE, pack_other};
use super::{project, sh, wheel};
use crate::harness::Project;

#[test]
fn a_sound_wheel_passes_and_a_changed_one_does_not() {
    let project = Project::new();
    pack_other(&project, "echo > other/gone.py");
    project.run(&format!("audit {BASE}")).ok().says("py3-none-any is true").says("no faults");

    let damage = format!(
        "cd other; echo 1 | tee other/__init__.py > extra
         zip -q ../{BASE} extra other/__init__.py; zip -qd ../{BASE} other/gone.py"
    );
    sh(&project, &damage);
    let report = project.run(&format!("audit --json {BASE}")).exits(1).json();
    assert_eq!(report["record-is-true"], false);
    assert_eq!(
        report["faults"],
        json!([
            "`extra` is not in RECORD",
            "`other/__init__.py` does not match its digest and size in RECORD",
            "RECORD lists `other/gone.py`, which the wheel does not hold"
        ])
    );
}

#[test]
fn native_code_under_a_pure_tag_is_a_fault_and_variants_are_sized() {
    let project = Project::new();
    pack_other(
        &project,
        "mkdir other/torch26 other/torch27; : > other/torch27/ops.so
         hip --offload-compress --offload-arch=gfx90a --offload-arch=gfx942 -o ../k.o; gcc -shared ../k.o -o other/torch26/ops.so",
    );
    let report = project.run(&format!("audit --format json {BASE}")).exits(1).json();
    assert_eq!(
        report["faults"],
        json!([
            "`other/torch27/ops.so` is malformed: it is empty",
            "`other/torch26/ops.so` is x86_64 Linux code, and the tag says `any`"
        ])
    );
    assert_eq!(report["tag"]["derived"], "py3-none-manylinux_2_17_x86_64");
    let variant = &report["variants"][0];
    assert_eq!(variant["name"], "torch26");
    assert_eq!(
        variant["size"],
        project.path("other/other/torch26/ops.so").metadata().unwrap().len()
    );
    assert_eq!(
        variant["gfx"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["gfx90a", "gfx942"]
    );
}

#[test]
fn a_renamed_wheel_disagrees_with_its_metadata() {
    let project = Project::new();
    pack_other(&project, "true");
    sh(&project, &format!("mv {BASE} other-0.6-py3-none-linux_x86_64.whl"));
    let outcome = project.run("audit other-0.6-py3-none-linux_x86_64.whl").exits(1);
    outcome.says("`METADATA` is for `other 0.5`").says("`WHEEL` lists the tags `py3-none-any`");
}

#[test]
fn libraries_are_described_and_other_files_are_refused() {
    let project = Project::new();
    sh(
        &project,
        "lib 'int puts(); int a() { return puts(0); }' -Wl,-soname,liba.so.1 -o a.so; code gfx950 k.co
         head -c 900 a.so > cut.so; echo > notes; echo > a-1-py3-none-any.whl",
    );
    project
        .run("audit a.so k.co")
        .ok()
        .says("soname   liba.so.1")
        .says("needs    libc.so.6")
        .says("gfx      gfx950 (");
    project.run("audit cut.so").exits(1).says("runs past the end of the file");
    project.run("audit a-1-py3-none-any.whl").exits(1).says("it is not a zip archive");
    project.run("audit notes").exits(2).says("neither a wheel nor native code");
    project.run("audit absent.whl").exits(2).says("there is no file `absent.whl`");
}

#[test]
fn a_library_that_current_glibc_refuses_is_a_warning_and_a_fault() {
    let project = project(r#"wheel "demo" {}"#);
    sh(
        &project,
        "echo nop > a.s; lib 'int a;' -x none a.s -o demo/stack.so
         lib 'int a;' -x none a.s -Wl,-z,noexecstack -o demo/mended.so
         CC=clang-22 lib 'int puts(); int a() { return puts(0); }' -w -fuse-ld=lld -Wl,--pack-dyn-relocs=relr -o demo/relr.so",
    );
    let built = project.run("bake demo").ok();
    for outcome in [built, project.run(&format!("audit {}", wheel(&project))).exits(1)] {
        outcome
            .says("`demo/stack.so` asks for an executable stack")
            .says("-Wl,-z,noexecstack")
            .says("`demo/relr.so` has DT_RELR")
            .never_says("mended.so");
    }
    project.run("audit demo/stack.so").exits(1).says("glibc 2.41");
}

#[test]
fn cuda_targets_and_the_torch_requirement_are_shown_in_numeric_order() {
    let project = Project::new();
    pack_other(
        &project,
        "mkdir other/torch29 other/torch210; cuda other/torch29/ops.so 12-lz4
         cuda other/torch210/ops.so 13-concat 13-sm_80
         sed -i '1a Requires-Dist: torch<2.11,>=2.9' *.dist-info/METADATA",
    );
    let report = project.run(&format!("audit --json {BASE}")).json();
    assert_eq!(report["requires-torch"], json!(["torch>=2.9,<2.11"]));
    assert_eq!([0, 1].map(|at| &report["variants"][at]["name"]), ["torch29", "torch210"]);
    assert_eq!(report["variants"][0]["sm"]["sm_90a"], 2992);
    let text = project.run(&format!("audit {BASE}")).says("requires torch>=2.9,<2.11");
    let line = text.stdout.lines().find(|line| line.starts_with("  sm ")).unwrap();
    let targets = Vec::from_iter(line.split(' ').filter(|word| word.contains('_')));
    assert_eq!(targets, ["sm_80", "compute_80", "sm_90a", "compute_90a", "sm_100f", "sm_120"]);
    text.says("`other/torch210/ops.so` has 2 fatbins with kernels: compute_80 in 1, sm_90a in 1");

    sh(&project, "head -c 3000 $FATBINS/13-zstd.fatbin > cut.fatbin");
    project.run("audit cut.fatbin").exits(1).says("fatbin 1: it is cut short: 2984 of its");
}
