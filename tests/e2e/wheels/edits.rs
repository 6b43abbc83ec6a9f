//! The ELF edits of `artifacts`, proven by loading what comes out.

use super::{project, sh, torch_project};
use crate::harness::Outcome;

const CALL: &str = "python3.9 -c 'import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).op())'";

#[test]
fn stripping_comes_before_the_other_edits() {
    let project = project(
        r#"job "ops" {
             image = IMAGE
             run = "true"
             artifacts = ["libnew.so", "libextra.so", {
               from = "ops.so"
               strip = true
               add-needed = ["libextra.so"]
               remove-needed = ["libunused.so", "libtypo.so"]
               replace-needed = { "libold.so" = "libnew.so" }
               soname = "libops.so.1"
               runpath = "$ORIGIN"
             }]
           }"#,
    );
    sh(
        &project,
        "lib 'int a() { return 1; }' -o libold.so; lib 'int a() { return 2; }' -o libnew.so
         lib 'int b() { return 30; }' -o libextra.so; lib 'int c;' -o libunused.so
         lib 'int a(), b(); int op() { return a() + b(); }' -g -L. -Wl,--no-as-needed -lold -lunused -o ops.so",
    );
    project.run("bake ops").ok().says("`ops.so` does not need libtypo.so");
    assert_eq!(sh(&project, &format!("{CALL} out/ops/ops.so")).stdout, "32\n");
    sh(&project, "readelf -dS out/ops/ops.so")
        .says("[libops.so.1]")
        .never_says(".debug")
        .never_says("libunused");
}

#[test]
fn an_edit_of_something_else_is_an_error() {
    let definition = "job \"a\" {\n image = IMAGE\n run = \"echo > a\"\n artifacts = [{ from = \"a\", strip = true }]\n}";
    project(definition)
        .run("bake a")
        .exits(1)
        .says("`a` has ELF edits, but is no program or library");
}

#[test]
fn bundle_brings_what_a_file_needs_and_no_runtime() {
    let project = torch_project(
        r#"variable "EXCLUDE" { default = "none" }
           variable "RPATH" { default = "/opt/vendor/lib" }
           job "ops" {
             image = IMAGE
             inputs = ["op.c"]
             env = { PYTHONPATH = "/opt/2.6" }
             run = <<-END
               g++ -shared -fPIC -xc op.c -o ops.so -Wl,--no-as-needed,-rpath,${RPATH} -L/opt/vendor/lib -lvendor
               g++ -shared -fPIC -xc op.c -o with-torch.so -Wl,--no-as-needed,-rpath,${RPATH} -L/opt/vendor/lib -lvendor -L/opt/2.6/torch/lib -lc10
             END
             variant = { torch = "2.6" }
             artifacts = [{ from = "*.so", to = "plugins/", bundle = "libs", bundle-exclude = [EXCLUDE] }]
           }"#,
    );
    project.write("op.c", "int vendor(void); int op(void) { return vendor(); }");
    project.run("bake ops").ok();
    assert_eq!(sh(&project, "ls out/ops/libs").stdout, "libdeep.so.1\nlibvendor.so\n");
    assert_eq!(sh(&project, &format!("{CALL} out/ops/plugins/ops.so")).stdout, "42\n");
    sh(&project, "readelf -d out/ops/plugins/ops.so").says("[$ORIGIN/../libs]").never_says("/opt");
    sh(&project, "readelf -d out/ops/libs/libdeep.so.1").says("[$ORIGIN]");

    let with = |name, value| Outcome::of(project.command("bake ops").env(name, value));
    with("EXCLUDE", "libvendor*").exits(1).says("needs libvendor.so, which neither the image nor");
    with("RPATH", "/nowhere")
        .exits(1)
        .says("cannot bundle libvendor.so: `plugins/ops.so` needs it");
}

#[test]
fn bundled_gpu_runtimes_and_unused_patterns_are_warnings() {
    let project = project(
        r#"variable "EXCLUDE" { default = "librocblas.so" }
           job "ops" {
             image = IMAGE
             run = "true"
             artifacts = [{ from = "ops.so", bundle = "libs", bundle-exclude = [EXCLUDE], unresolved = ["drv_*", "typo*"] }]
           }"#,
    );
    sh(
        &project,
        "names='librocblas.so.5 libamdhip64.so.7 libcuda.so.1 libown.so.1'
         for name in $names; do lib 'int a;' -Wl,-soname,$name -o $name; done
         lib 'int drv_a(); int op() { return drv_a(); }' -x none -Wl,--no-as-needed,-rpath,'$ORIGIN' $names -o ops.so",
    );
    project
        .run("bake ops")
        .ok()
        .says("own of: libamdhip64.so.7, libcuda.so.1, librocblas.so.5\n")
        .says("`librocblas.so` in `bundle-exclude` matches nothing")
        .says("write \"librocblas.so*\"")
        .says("`typo*` in `unresolved` matches nothing")
        .never_says("`drv_*` in");
    Outcome::of(project.command("bake ops").env("EXCLUDE", "lib{roc,amd,cu}*"))
        .ok()
        .never_says("GPU's driver")
        .never_says("in `bundle-exclude` matches");
    assert_eq!(sh(&project, "ls out/ops/libs").stdout, "libown.so.1\n");
}
