//! Each way in which a build script has been seen to ship a broken plugin with exit code 0.

use super::{project, sh, torch_project};
use crate::harness::{BUSYBOX, Outcome, Project};

/// Runs one job in the stub torch in `/opt/FOLDER`.
fn torch_job(folder: &str, variant: &str, run: &str, artifacts: &str) -> Outcome {
    let project = project_with_job(folder, variant, run, artifacts);
    let outcome = project.run("bake ops");
    assert_eq!(project.path("out").exists(), outcome.code == Some(0), "{outcome:?}");
    outcome
}

fn project_with_job(folder: &str, variant: &str, run: &str, artifacts: &str) -> Project {
    let project = torch_project(&format!(
        r#"job "ops" {{
             image = IMAGE
             inputs = ["*.cpp"]
             env = {{ PYTHONPATH = "/opt/{folder}" }}
             variant = {{ {variant} }}
             run = {run:?}
             artifacts = [{artifacts}]
           }}"#
    ));
    project.write(
        "retired.cpp",
        "namespace c10 { int retired(int); } int op() { return c10::retired(1); }",
    );
    project.write("string.cpp", "#include <string>\nnamespace c10 { int length(std::string); } int op() { return c10::length({}); }");
    project
}

const OPS: &str = r#""ops.so""#;

#[test]
fn a_mislabelled_image_is_refused_before_the_script_runs() {
    let refusal = |folder, variant| {
        torch_job(folder, variant, "echo com''piling", "").exits(1).never_says("compiling")
    };
    refusal("2.10", r#"torch = "2.6""#)
        .says("the variant declares torch 2.6, but its image has torch 2.10.0");
    refusal("2.10", r#"torch = "2.1""#)
        .says("declares torch 2.1,")
        .says(r#"write "2.10" in quotes"#);
    refusal("old-abi", r#"torch = "2.6", cxx11-abi = true"#)
        .says("declares the C++11 ABI")
        .says("its torch 2.6.0+cu124 has the old C++ ABI");
}

#[test]
fn an_image_without_torch_is_named() {
    torch_job("nothing", r#"torch = "2.6""#, "true", "")
        .exits(1)
        .says("its `python3` has no torch");
    let job = format!(
        "job \"ops\" {{\n image = \"{BUSYBOX}\"\n variant = {{ torch = \"2.6\" }}\n run = \"true\"\n}}"
    );
    project(&job).run("bake ops").exits(1).says("it has no `python3`");
}

#[test]
fn torch_is_imported_once_for_an_image() {
    let run = "ls /tmp > seen";
    let project = project_with_job("2.6", r#"torch = "2.6""#, run, r#""seen""#);
    project.run("bake ops").ok();
    assert!(project.read("out/ops/seen").contains("torch-was-imported"));
    project.run("bake ops --rebuild ops").ok();
    assert!(!project.read("out/ops/seen").contains("torch-was-imported"));
}

#[test]
fn a_torch_that_the_script_replaces_is_probed_again() {
    let run = "cp /opt/2.10/torch/release /opt/2.10/torch/__init__.py /opt/2.6/torch";
    torch_job("2.6", r#"torch = "2.6""#, run, "").exits(1).says("its image has torch 2.10.0");
}

#[test]
fn a_symbol_that_a_later_torch_dropped_is_shown_demangled() {
    let run = "g++ -shared -fPIC retired.cpp -L/opt/2.6/torch/lib -lc10 -o ops.so";
    torch_job("2.6", r#"torch = "2.6""#, run, OPS).ok();
    torch_job("2.10", r#"torch = "2.10""#, run, OPS)
        .exits(1)
        .says("`ops.so` has 1 unresolved symbol under torch 2.10.0")
        .says("c10::retired(int)");
    let excused = r#"{ from = "ops.so", unresolved = ["c10::retired*"] }"#;
    torch_job("2.10", r#"torch = "2.10""#, run, excused).ok();
}

#[test]
fn a_mix_of_cxx_abis_is_called_that() {
    let run = "g++ -shared -fPIC -D_GLIBCXX_USE_CXX11_ABI=1 string.cpp -L$PYTHONPATH/torch/lib -lc10 -o ops.so";
    torch_job("old-abi", r#"torch = "2.6", cxx11-abi = false"#, run, OPS)
        .exits(1)
        .says("c10::length(std::__cxx11::basic_string<")
        .says("C++ ABI mismatch: it was compiled with the C++11 ABI");
    torch_job("2.6", r#"torch = "2.6""#, &run.replace("ABI=1", "ABI=0"), OPS)
        .exits(1)
        .says("C++ ABI mismatch: it was compiled with the old C++ ABI");
}

#[test]
fn a_library_that_forgot_to_link_torch_is_refused() {
    torch_job("2.6", r#"torch = "2.6""#, "g++ -shared -fPIC retired.cpp -o ops.so", OPS)
        .exits(1)
        .says("c10::retired(int)")
        .says("link every library that it calls");
}

#[test]
fn a_library_that_only_the_build_folder_has_is_missing() {
    let run = "echo 'int helper() { return 1; }' | g++ -shared -fPIC -xc++ - -o libhelper.so
        echo 'int helper(); int op() { return helper(); }' | g++ -shared -fPIC -xc++ - -L. -lhelper -Wl,-rpath,/src -o ops.so";
    let job = |artifacts| torch_job("2.6", r#"torch = "2.6""#, run, artifacts);
    job(OPS)
        .exits(1)
        .says("`ops.so` needs libhelper.so, which neither the image nor the artifacts have");
    job(r#""*.so""#)
        .exits(1)
        .says("its run path does not lead there")
        .says(r#"runpath = "$ORIGIN""#);
    job(r#"{ from = "*.so", runpath = "$ORIGIN" }"#).ok();
    job(r#"{ from = "ops.so", unresolved = ["libhelper.so", "_Z6helperv"] }"#).ok();
}

#[test]
fn an_empty_plugin_is_refused_in_both_senses() {
    let job = |run| torch_job("2.6", r#"torch = "2.6""#, run, OPS).exits(1);
    job(": > ops.so").says("`ops.so` is malformed: it is empty");
    job(": > ops.o; g++ -shared ops.o -o ops.so").says("`ops.so` is an empty library");
}

/// A job that hands on the file `built`, which `script` makes on this machine.
fn handing_on(variant: &str, script: &str) -> Outcome {
    let project = project(&format!(
        r#"job "kernels" {{
             image = IMAGE
             variant = {{ {variant} }}
             run = "true"
             artifacts = ["built*"]
           }}"#
    ));
    sh(&project, script);
    project.run("bake kernels")
}

#[test]
fn a_library_that_a_tool_corrupted_is_refused_in_any_job() {
    let script = "lib 'int a;' -o whole.so; head -c 6000 whole.so > built.so";
    handing_on("", script)
        .exits(1)
        .says("`built.so` is malformed: the section header table runs past the end");
}

#[test]
fn code_for_another_gpu_than_the_declared_one_is_refused() {
    for flags in ["", "--offload-compress"] {
        let script =
            format!("hip {flags} --offload-arch=gfx942 -o k.o; gcc -shared k.o -o built.so");
        handing_on(r#"gfx = "gfx1151""#, &script)
            .exits(1)
            .says("`built.so`: wanted gfx1151, found gfx942");
    }
    handing_on(r#"gfx = "gfx942""#, "code '' built.co")
        .exits(1)
        .says("wanted gfx942, found gfx906");
    handing_on(r#"gfx = "gfx942""#, "lib 'int a;' -o built.so").exits(1).says("found no GPU code");
}

#[test]
fn one_fat_build_serves_a_list_of_targets() {
    let script = "hip --offload-arch=gfx90a --offload-arch=gfx9-4-generic -o k.o; gcc -shared k.o -o built.so";
    handing_on(r#"gfx = ["gfx90a:xnack-", "gfx942", "gfx950"]"#, script).ok();
}

#[test]
fn declared_nvidia_targets_are_proven_from_the_library() {
    let job = |variant, samples| handing_on(variant, &format!("cuda built.so {samples}"));
    job(r#"sm = ["sm_80", "compute_90a"]"#, "13-empty 13-zstd 13-sm_80")
        .ok()
        .says("`built.so` has 2 fatbins with kernels: compute_90a in 1");
    job(r#"sm = "sm_90""#, "13-sm_80").exits(1).says("wanted sm_90, found sm_80");
    job(r#"sm = "sm_80""#, "").exits(1).says("found no GPU code").says("fall back to the CPU");
    job(r#"sm = "sm_91""#, "").exits(2).says("the nearest is `sm_90`");
    job(r#"sm = ["sm_80", "9.0"]"#, "").exits(2).says("it is written `sm_90`");
    job(r#"sm = "large""#, "").ok().never_says("warning");
    job(r#"sm = "8.0""#, "").ok().says("is a label, and is not checked");
}
