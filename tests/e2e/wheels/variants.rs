//! Variants in a wheel: their layouts, the loader, and the test under each torch.

use serde_json::json;

use super::{
    PURE_WHEEL, PYPROJECT, listing, member, project, sh, torch_project, wheel, wheel_bytes,
};
use crate::harness::{Outcome, Project};

const TORCH_JOBS: &str = r#"
    job "ops" {
      name = "torch${replace(torch, ".", "")}"
      matrix = { torch = ["2.6", "2.10"] }
      image = IMAGE
      inputs = ["op.cpp"]
      env = { PYTHONPATH = "/opt/${torch}" }
      variant = { torch = torch }
      run = "g++ -shared -fPIC -DBUILT='\"${torch}\"' op.cpp -L$PYTHONPATH/torch/lib -lc10 -o libops.so"
      artifacts = ["libops.so"]
    }
"#;

const GFX_JOBS: &str = r#"
    variable "ARCH" { default = "gfx90a;gfx942;gfx950" }
    job "kernels" {
      name = gfx
      matrix = { gfx = split(";", ARCH) }
      image = IMAGE
      inputs = ["${gfx}.co"]
      variant = { gfx = gfx }
      run = "cp *.co kernels.co; head -c 100000 /dev/urandom > weights"
      artifacts = ["kernels.co", "weights"]
    }
"#;

const SELFTEST: &str = "
import ctypes, torch
from demo import plugin
def main():
    plugin.load()
    [library] = torch.loaded
    library.built.restype = ctypes.c_char_p
    print('built for', library.built().decode(), 'under', torch.__version__)
";

fn add_sources(project: &Project) {
    let op = "namespace c10 { const char *version(); }\nextern \"C\" const char *built() { c10::version(); return BUILT; }";
    project.write("op.cpp", op).write("demo/selftest.py", SELFTEST);
    project.write("pyproject.toml", format!("{PYPROJECT}scripts.selftest = 'demo.selftest:main'"));
    sh(project, "for gfx in gfx90a gfx942 gfx950; do code $gfx $gfx.co; done");
}

#[test]
fn a_wheel_is_published_only_after_its_test_passes_under_every_torch() {
    let project = torch_project(&format!(
        r#"{TORCH_JOBS}{GFX_JOBS}
           wheel "demo" {{
             plugins = {{ "demo/plugin" = ["ops", "kernels"] }}
             loader = "demo/plugin/__init__.py"
             test = "selftest"
           }}"#
    ))
    .env("ARCH", "gfx942");
    add_sources(&project);
    let outcome = project.run("matrix").ok().never_says("[gfx942] passed");
    outcome
        .says("[torch26] built for 2.6 under 2.6.0+cpu")
        .says("[torch210] built for 2.10 under 2.10.0");
    assert_eq!(wheel(&project), "dist/demo-1.0-py3-none-linux_x86_64.whl");
    assert_eq!(
        listing(&project),
        "demo/__init__.py demo/plugin/__init__.py demo/plugin/gfx942/kernels.co demo/plugin/gfx942/weights \
         demo/plugin/torch210/libops.so demo/plugin/torch26/libops.so demo/selftest.py"
    );
    let manifest: serde_json::Value =
        serde_json::from_str(&member(&project, "demo-1.0.dist-info/vbake.json")).unwrap();
    let first = &manifest["variants"][0];
    assert_eq!(
        [&manifest["version"], &first["torch"], &first["cxx11-abi"]],
        [&json!(1), &json!("2.6.0+cpu"), &json!(true)]
    );
    assert_eq!(
        first["files"][0]["sha256"],
        sh(&project, "sha256sum out/torch26/libops.so").stdout[..64]
    );
    project.run(&format!("audit {}", wheel(&project))).ok().says("2.10.0").says("libc10.so");

    let good = wheel_bytes(&project);
    assert_eq!(
        project.report("matrix", 0).statuses(),
        "demo=cached gfx942=cached torch210=cached torch26=cached"
    );
    project.run("matrix --rebuild torch26 --rebuild demo").ok();
    assert!(wheel_bytes(&project) == good);

    project.write(
        "demo/selftest.py",
        format!("{SELFTEST}    assert '2.10' not in torch.__version__, 'a wrong sum'"),
    );
    for _ in 0..2 {
        project.run("matrix").exits(1).says("its test failed under torch210").says("a wrong sum");
        assert!(wheel_bytes(&project) == good);
    }
}

#[test]
fn extension_modules_sit_side_by_side_and_the_floor_is_imported() {
    let project = torch_project(
        r#"job "ext" {
             image = IMAGE
             inputs = ["ext.c"]
             env = { PYTHONPATH = "/opt/2.6" }
             variant = { torch = "2.6" }
             run = "gcc -shared -fPIC ext.c -Wl,-rpath,/opt/vendor/lib -L/opt/vendor/lib -lvendor -o _ext.so"
             artifacts = [{ from = "_ext.so", bundle = "libs" }]
           }
           wheel "demo" {
             plugins = { demo = "ext" }
             layout = "suffix"
             select = "floor"
             loader = "demo/native.py"
             test = <<-END
               rm -r /opt/vendor
               export PYTHONPATH=$VBAKE_WHEEL_DIR:/opt/2.10
               python3 -c "from demo.native import import_module as m; print(m('_ext').__name__, m('_ext').answer)"
             END
           }"#,
    );
    project.write(
        "ext.c",
        r#"void *PyModule_Create2(void *, int); int PyModule_AddIntConstant(void *, const char *, long), vendor(void);
           static struct { long base[5]; const char *name, *doc; long size, rest[5]; } module = {{1}, "_ext", 0, -1};
           void *PyInit__ext(void) { void *m = PyModule_Create2(&module, 1013); PyModule_AddIntConstant(m, "answer", vendor()); return m; }"#,
    );
    project.run("matrix").ok().says("[ext] demo._ext 42");
    assert_eq!(wheel(&project), "dist/demo-1.0-cp311-cp311-manylinux_2_17_x86_64.whl");
    assert_eq!(
        listing(&project),
        "demo/__init__.py demo/_ext_2_6_0.so demo/libs/libdeep.so.1 demo/libs/libvendor.so demo/native.py"
    );
    project
        .run("matrix --set demo.select=exact")
        .exits(1)
        .says("ext (torch 2.6.0+cpu with the C++11 ABI): it needs torch 2.6");
}

#[test]
fn each_pair_of_torch_and_gfx_is_tested_with_its_own_files() {
    let project = torch_project(
        r#"job "ops" {
             name = "t${replace(torch, ".", "")}-${gfx}"
             matrix = { torch = ["2.6", "2.10"], gfx = ["gfx90a", "gfx942"] }
             image = IMAGE
             inputs = ["${gfx}.co"]
             env = { PYTHONPATH = "/opt/${torch}" }
             variant = { torch = torch, gfx = gfx }
             run = "mv *.co k.co"
             artifacts = ["k.co"]
           }
           wheel "demo" {
             plugins = { demo = "ops" }
             layout = "suffix"
             loader = "demo/native.py"
             test = "python3 -c \"import demo.native as n; print(n.path('k.co').name)\""
           }"#,
    );
    add_sources(&project);
    let outcome = project.run("matrix").ok().says("[t26-gfx90a] k_2_6_0_gfx90a.co");
    outcome.says("[t26-gfx942] k_2_6_0_gfx942.co").says("[t210-gfx942] k_2_10_0_gfx942.co");
}

#[test]
fn a_size_limit_shows_each_variant_and_fewer_targets_fit() {
    let project = project(&format!(
        r#"{GFX_JOBS}
           wheel "demo" {{
             plugins = {{ "demo/gpu" = "kernels" }}
             max-size = "200k"
             test = "test -s $VBAKE_WHEEL_DIR/demo/gpu/$VBAKE_VARIANT/kernels.co"
           }}"#
    ));
    add_sources(&project);
    project
        .run("matrix")
        .exits(1)
        .says("over its `max-size` of 200.0 KiB")
        .says("gfx90a: 9")
        .says("gfx950: 9");
    assert!(!project.path("dist").exists());
    Outcome::of(project.command("matrix").env("ARCH", "gfx942")).ok().says("[gfx942] passed");
    assert_eq!(wheel(&project), PURE_WHEEL);
    assert_eq!(
        listing(&project),
        "demo/__init__.py demo/gpu/gfx942/kernels.co demo/gpu/gfx942/weights demo/selftest.py"
    );
}

/// Jobs `a` and `b` that hand on the files that begin with their names.
fn handing_on(settings: &str) -> Project {
    project(&format!(
        r#"job "ops" {{
             name = each
             matrix = {{ each = ["a", "b"] }}
             image = IMAGE
             inputs = ["${{each}}.so"]
             run = "mv *.so ops.so"
             artifacts = ["ops.so"]
           }}
           wheel "demo" {{
             plugins = {{ "demo/plugin" = "ops" }}
             {settings}
           }}"#
    ))
}

#[test]
fn all_host_code_is_for_one_machine_and_the_tag_cannot_lie() {
    let project = handing_on("");
    sh(&project, "lib 'int a;' -o a.so; CC=aarch64-linux-gnu-gcc lib 'int b;' -o b.so");
    project
        .run("matrix")
        .exits(1)
        .says("`demo/plugin/a/ops.so` is x86_64, and `demo/plugin/b/ops.so` is aarch64");

    sh(&project, "lib 'void *dlopen(); void *b() { return dlopen(0, 1); }' -o b.so");
    let with_tag = |tag| project.run(&format!("matrix --set demo.tag={tag}"));
    with_tag("py3-none-any")
        .exits(1)
        .says("is x86_64 Linux code")
        .says("the wheel is `py3-none-manylinux_2_34_x86_64`");
    with_tag("py3-none-manylinux2014_x86_64").exits(1).says("needs GLIBC_2.34");
    with_tag("py3-none-linux_aarch64").exits(1).says("would be false");
    with_tag("manylinux_2_39_x86_64").ok();
    assert_eq!(wheel(&project), "dist/demo-1.0-py3-none-manylinux_2_39_x86_64.whl");
}

#[test]
fn no_stale_binary_in_the_project_reaches_the_wheel() {
    let project = handing_on("");
    sh(
        &project,
        "lib 'int a;' -o a.so; cp a.so b.so; mkdir -p demo/plugin/old demo/build
         cp a.so demo/plugin/old; cp a.so demo/build",
    );
    project.write(".dockerignore", "**/build\n**/*.md").write("demo/notes.md", "");
    project
        .run("matrix")
        .ok()
        .says("`demo/plugin/old/a.so` is in a plugin folder but no variant built it");
    assert_eq!(
        listing(&project),
        "demo/__init__.py demo/notes.md demo/plugin/a/ops.so demo/plugin/b/ops.so"
    );

    project.write("demo/plugin/a/ops.so", "stale");
    project.run("matrix").exits(1).says(
        "two entries would be `demo/plugin/a/ops.so` in the wheel: \
         one from the project, and one from a",
    );
}

#[test]
fn a_plugin_that_is_no_library_or_is_absent_is_refused() {
    let project = handing_on("");
    project.write("a.so", "text").write("b.so", "text");
    project.run("matrix").exits(1).says("`ops.so` from a is malformed: it is not an ELF file");
    project
        .run("matrix --set a.when=false --set b.when=false")
        .exits(2)
        .says("no variant is left for `demo/plugin`");
}

#[test]
fn a_wheel_is_made_again_for_a_new_order_of_variants_or_a_new_fingerprint() {
    let project = project(
        r#"variable "ORDER" { default = "a,b" }
           job "tables" {
             name = flavour
             matrix = { flavour = split(",", ORDER) }
             image = IMAGE
             inputs = []
             variant = { flavour = flavour }
             run = "echo > table"
             artifacts = ["table"]
           }
           wheel "demo" {
             plugins = { "demo/plugin" = "tables" }
             test = "true"
           }"#,
    );
    project.run("matrix").ok();
    let reordered = project.report("matrix --var ORDER=b,a", 0);
    assert_eq!(reordered.reason("demo"), "the list of variants changed");
    project.run("matrix --set 'a.fingerprint=echo 1'").ok();
    let retested = project.report("matrix --set 'a.fingerprint=echo 2'", 0);
    assert_eq!(retested.reason("demo"), "the fingerprint of a changed");
}

#[test]
fn a_job_may_work_at_the_top_of_its_image() {
    let project = torch_project(TORCH_JOBS);
    project.write("op.cpp", "#include <cstdio>\nint greet() { return std::puts(BUILT); }\n");
    project.run("bake torch26 --set torch26.workdir=/").ok();
}

#[test]
fn a_library_and_its_links_are_initialised_once() {
    let project = project(
        r#"job "ops" {
             image = IMAGE
             run = "mkdir lib; cp libops.so.1.0 lib; cd lib; ln -s libops.so.1.0 libops.so.1; ln -s libops.so.1 libops.so; ln -s lib ../lib64"
             artifacts = ["lib", "lib64"]
           }
           wheel "demo" {
             plugins = { "demo/plugin" = "ops" }
             loader = "demo/plugin/__init__.py"
           }"#,
    );
    let code = r#"int puts(); __attribute__((constructor)) void start() { puts("started"); }"#;
    sh(&project, &format!("lib '{code}' -Wl,-soname,libops.so.1 -o libops.so.1.0"));
    project.run("bake demo").ok();
    let load =
        "python3.9 -Sc 'from demo import plugin; plugin.load(); plugin.load(\"lib/libops.so\")'";
    let script = format!("python3.9 -m zipfile -e {} ../site; cd ../site; {load}", wheel(&project));
    assert_eq!(sh(&project, &script).stdout, "started\n");
}

#[test]
fn a_torch_requirement_that_excludes_a_variant_is_a_warning_and_a_fault() {
    let project = torch_project(&format!(
        "{TORCH_JOBS}wheel \"demo\" {{ plugins = {{ \"demo/plugin\" = \"ops\" }} }}"
    ));
    add_sources(&project);
    project.write("pyproject.toml", format!("{PYPROJECT}dependencies = ['torch==2.6.0']"));
    let said = "requires `torch==2.6.0`, so pip would replace the torch of torch210 (2.10.0)";
    project.run("bake demo").ok().says(said);
    project.run(&format!("audit {}", wheel(&project))).exits(1).says(said);
}

#[test]
fn the_runtime_of_a_torch_built_from_source_is_recorded() {
    let project = torch_project(
        r#"job "ops" {
             image = IMAGE
             env = { PYTHONPATH = "/opt/2.10" }
             variant = { torch = "2.10" }
             run = "echo 'version = SimpleNamespace(hip=\"7.1.5\")' >> $PYTHONPATH/torch/__init__.py; echo > a"
             artifacts = ["a"]
           }
           wheel "demo" { plugins = { "demo/plugin" = "ops" } }"#,
    );
    project.run("bake demo").ok();
    assert!(member(&project, "demo-1.0.dist-info/vbake.json").contains(r#""runtime": "rocm7.1""#));
}
