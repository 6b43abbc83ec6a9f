//! `variant.stable-abi` and `variant.python`: what a job says of torch's ABI and of its Python.

use serde_json::json;

use super::{member, project, sh, torch_project, wheel};
use crate::harness::Project;

const STABLE: &str = r#"extern "C" const char *aoti_torch_version();
    extern "C" const char *version() { return aoti_torch_version(); }"#;

/// `ops` is built under 2.6, and `later` only has 2.10.
fn stable_project(source: &str, wheel: &str) -> Project {
    let project = torch_project(&format!(
        r#"job "ops" {{
             image = IMAGE
             inputs = ["op.cpp", "pack.sh"]
             env = {{ PYTHONPATH = "/opt/2.6" }}
             variant = {{ torch = "2.6", stable-abi = true }}
             run = "g++ -shared -fPIC op.cpp -L/opt/2.6/torch/lib -lc10 -o libops.so; sh -e pack.sh"
             artifacts = [{{ from = "made", to = "." }}]
           }}
           job "later" {{
             image = IMAGE
             inputs = []
             env = {{ PYTHONPATH = "/opt/2.10" }}
             variant = {{ torch = "2.10" }}
             run = "true"
           }}
           wheel "demo" {{
             test-under = "later"
             {wheel}
           }}"#
    ));
    project.write("op.cpp", source).write("pack.sh", "mkdir made; mv libops.so made");
    project
}

const PLUGIN: &str = r#"
    plugins = { "demo" = "ops" }
    loader = "demo/plugin.py"
    test = "python3 -m demo.selftest""#;

#[test]
fn one_build_is_tested_under_its_torch_and_a_later_one() {
    let project = stable_project(STABLE, PLUGIN);
    project.write(
        "demo/selftest.py",
        "import ctypes, torch, demo.plugin\ndemo.plugin.load()\n\
         print('it called', ctypes.cast(ctypes.CFUNCTYPE(ctypes.c_void_p)(('version', torch.loaded[0]))(), ctypes.c_char_p).value.decode())",
    );
    project.run("matrix").ok().says("[ops] it called 2.6.0+cpu").says("[later] it called 2.10.0");
    let audit = project.run(&format!("audit --json {}", wheel(&project))).ok().json();
    assert_eq!(audit["variants"][0]["stable-abi"], true);
    assert_eq!(audit["binaries"][0]["torch-stable-abi"], true);

    let outcome = project.run("matrix --set ops.variant.stable-abi=false").exits(1);
    outcome.says("its test failed under later").says("it needs torch 2.6");
}

#[test]
fn a_merged_wheel_requires_its_torch_or_any_later_one() {
    let project = stable_project(STABLE, r#"merge = "ops""#);
    project.write(
        "pack.sh",
        r"mkdir -p made/demo made/demo-1.dist-info; mv libops.so made/demo; cd made
          touch demo/__init__.py; echo 'Tag: py3-none-linux_x86_64' >demo-1.dist-info/WHEEL
          printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\nRequires-Dist: torch==2.6.*\n' >demo-1.dist-info/METADATA",
    );
    project.run("matrix").ok().says("[later] native libraries loaded: 1");
    assert!(member(&project, "demo-1.dist-info/METADATA").ends_with("Requires-Dist: torch>=2.6\n"));
}

#[test]
fn the_symbols_beyond_the_stable_abi_are_named() {
    let source = format!(
        r#"{STABLE} namespace c10 {{ int retired(int); }} extern "C" int sgemm_();
           int op() {{ return c10::retired(sgemm_()); }}"#
    );
    let project = stable_project(&source, PLUGIN);
    let refusal = project.run("bake ops").exits(1).says("the variant declares `stable-abi`");
    refusal.says("c10::retired(int)").says("sgemm_").never_says("aoti_torch_version");

    project.run("bake ops --set ops.variant.stable-abi=false").ok();
    let outcome = project.run("audit out/ops/libops.so").ok();
    outcome.says("outside torch's stable ABI:\n  c10::retired(int)");
    let audit = project.run("audit --json out/ops/libops.so").ok().json();
    assert_eq!(audit["binaries"][0]["unstable-torch-symbols"], json!(["c10::retired(int)"]));
}

#[test]
fn the_declared_python_is_the_images() {
    let job = "job \"a\" {\n image = IMAGE\n inputs = []\n run = \"echo com''piling\"\n}";
    let debian = torch_project(job);
    let declaring = |python: &str| debian.run(&format!("bake a --set a.variant.python={python}"));
    for wrong in ["3.9", "3.1", "3.11t"] {
        let message =
            format!("the variant declares Python {wrong}, but its image has Python 3.11.");
        declaring(wrong).exits(1).says(message.as_str()).never_says("compiling");
    }
    for right_or_a_label in ["3.11", "system"] {
        declaring(right_or_a_label).ok();
    }
    project(job).run("bake a --set a.variant.python=3.11").exits(1).says("has no `python3`");
}

#[test]
fn a_module_that_is_not_abi3_narrows_the_tag() {
    let project = torch_project(
        r#"job "module" {
             image = IMAGE
             inputs = ["m.c"]
             run = "gcc -shared -fPIC m.c -o m.abi3.so"
             artifacts = ["m.abi3.so"]
           }
           wheel "demo" { plugins = { "demo" = "module" } }"#,
    );
    let calling = |name: &str| {
        project.write("m.c", format!("void *{name}(); void *PyInit_m() {{ return {name}(); }}"));
        project.run("matrix").ok()
    };
    calling("PyModuleDef_Init").never_says("is not abi3");
    assert!(wheel(&project).contains("-cp311-abi3-"));
    calling("PyCode_NewEmpty").says("`demo/module/m.abi3.so` is not abi3: it uses PyCode_NewEmpty");
    assert!(wheel(&project).contains("-cp311-cp311-"));
    project.run(&format!("audit {}", wheel(&project))).ok();
    let outcome = project.run("matrix --set demo.tag=cp311-abi3-linux_x86_64").exits(1);
    outcome.says("uses PyCode_NewEmpty, which Python's stable ABI lacks, and the tag says");
}

#[test]
fn the_list_of_abi3_is_the_published_one() {
    let project = Project::new();
    project.write("abi3.txt", include_str!("../../../src/elf/abi/abi3.txt")).write(
        "compare.py",
        "import abi3info, re
own = {name: version for version, names in re.findall(r'(3\\.\\d+)\\n([^.]*\\n)', open('abi3.txt').read()) for name in names.split()}
absent = ('MS_WINDOWS', 'USE_STACKCHECK', 'Py_REF_DEBUG')
every = [*abi3info.FUNCTIONS.values(), *abi3info.DATAS.values()]
assert own == {it.symbol.name: str(it.added) for it in every if not it.ifdef or it.ifdef.name not in absent}",
    );
    sh(
        &project,
        "uv run -q --no-project --python /usr/bin/python3 --with abi3info==2026.9.25 compare.py",
    );
}
