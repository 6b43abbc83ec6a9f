//! Adding variants to a wheel that another tool built.

use super::{listing, member, project, sh, wheel};
use crate::harness::Project;

pub const BASE: &str = "other-0.5-3-py3-none-any.whl";

/// Has the `wheel` program pack a project of that name, after `script` has changed its folder.
pub fn pack_other(project: &Project, script: &str) {
    project
        .write("other/other/__init__.py", "")
        .write("other/other-0.5.data/scripts/hello", "#!python\nprint('hello')");
    project.write(
        "other/other-0.5.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: other\nVersion: 0.5\n\nVersion: text\n",
    );
    project.write(
        "other/other-0.5.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    sh(project, &format!("(cd other; {script}); wheel pack --build-number 3 other"));
}

const JOBS: &str = r#"
    job "ops" {
      name = each
      matrix = { each = ["a", "b"] }
      image = IMAGE
      inputs = ["ops.so"]
      run = "true"
      artifacts = ["ops.so"]
    }
"#;

#[test]
fn a_base_keeps_its_files_and_gets_a_true_tag_and_record() {
    let project = project(&format!(
        r#"{JOBS}
           wheel "demo" {{
             base = "{BASE}"
             plugins = {{ "other/plugin" = "a" }}
             version = "0.5+rocm"
           }}"#
    ));
    pack_other(&project, "true");
    sh(&project, "lib 'int a;' -o ops.so");
    project.run("bake demo").ok();
    let file = wheel(&project);
    assert_eq!(file, "dist/other-0.5+rocm-3-py3-none-manylinux_2_17_x86_64.whl");
    assert_eq!(
        listing(&project),
        "other-0.5+rocm.data/scripts/hello other/__init__.py other/plugin/a/ops.so"
    );
    assert!(
        member(&project, "other-0.5+rocm.dist-info/METADATA")
            .ends_with("Version: 0.5+rocm\n\nVersion: text\n")
    );
    project.run(&format!("audit {file}")).ok();
    let install = "uv pip install -q --python python3.9 --no-index --no-cache-dir --target site";
    sh(&project, &format!("{install} {file}; site/bin/hello")).says("hello");

    sh(
        &project,
        &format!("cd other; echo changed > other/__init__.py; zip -q ../{BASE} other/__init__.py"),
    );
    project.run("bake demo").exits(1).says("`other/__init__.py` does not match its RECORD");
}

#[test]
fn a_wheel_of_ours_as_a_base_keeps_its_variants_and_loader() {
    let project = project(&format!(
        r#"{JOBS}
           wheel "first" {{
             plugins = {{ "demo/plugin" = "a" }}
             loader = "demo/plugin/__init__.py"
             dest = "first"
           }}
           job "handed-on" {{
             image = IMAGE
             inputs = []
             needs = {{ "." = "first" }}
             run = "true"
             artifacts = ["*.whl"]
           }}
           wheel "second" {{
             base = "handed-on"
             plugins = {{ "demo/plugin" = "b" }}
           }}"#
    ));
    sh(&project, "lib 'int a;' -o ops.so");
    project.run("bake second").ok();
    let list = "from demo.plugin import variants; print([v.name for v in variants()])";
    sh(&project, &format!("cd dist; PYTHONPATH=$(ls) python3.9 -c '{list}'")).says("['a', 'b']");
}
