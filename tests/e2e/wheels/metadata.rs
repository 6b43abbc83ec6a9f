//! From `pyproject.toml` to metadata that Python's tools accept.

use super::{PYPROJECT, member, project, sh, wheel, wheel_bytes};
use crate::harness::Project;

const FULL: &str = r#"[project]
name = "My.Demo-Ops"
version = "1.0.0-rc.1"
description = "Opérations"
readme = "README.md"
requires-python = ">=3.9"
license = "MIT OR Apache-2.0"
license-files = ["LICENSE", "third_party/**/COPYING*"]
authors = [{ name = "Ops, Inc.", email = "ops@example.org" }, { name = "The Ops Team" }]
keywords = ["torch", "rocm"]
classifiers = ["Programming Language :: C++"]
dependencies = ["torch>=2.6 ; python_version >= '3.9'"]
urls.Source = "https://example.org/ops"
scripts.demo-hello = "my_demo_ops:hello"
entry-points."vllm.plugins".demo = "my_demo_ops"

[project.optional-dependencies]
Dev_Tools = ["pytest", "rich[jupyter]; os_name == 'nt' or os_name == 'posix'"]
"#;

fn full_project(save: impl Fn(&str) -> String) -> Project {
    let project = project(r#"wheel "demo" {}"#);
    project.write("pyproject.toml", save(FULL)).write("README.md", save("# Ops\n\nText.\n"));
    project.write("LICENSE", "MIT").write("third_party/a/b/COPYING.txt", "BSD");
    project.write("src/my_demo_ops/__init__.py", "def hello(): print('hello')");
    project.run("bake demo").ok();
    project
}

#[test]
fn pip_uv_twine_and_wheel_accept_every_field() {
    let project = full_project(str::to_owned);
    let file = wheel(&project);
    assert_eq!(file, "dist/my_demo_ops-1.0.0rc1-py3-none-any.whl");
    assert_eq!(
        member(&project, "my_demo_ops-1.0.0rc1.dist-info/METADATA"),
        r#"Metadata-Version: 2.4
Name: My.Demo-Ops
Version: 1.0.0rc1
Summary: Opérations
Keywords: torch,rocm
Author: The Ops Team
Author-email: "Ops, Inc." <ops@example.org>
License-Expression: MIT OR Apache-2.0
License-File: LICENSE
License-File: third_party/a/b/COPYING.txt
Classifier: Programming Language :: C++
Project-URL: Source, https://example.org/ops
Requires-Python: >=3.9
Requires-Dist: torch>=2.6 ; python_version >= '3.9'
Provides-Extra: dev-tools
Requires-Dist: pytest; extra == "dev-tools"
Requires-Dist: rich[jupyter]; (os_name == 'nt' or os_name == 'posix') and extra == "dev-tools"
Description-Content-Type: text/markdown

# Ops

Text.
"#
    );
    sh(&project, &format!("twine check --strict {file}")).says("PASSED");
    sh(&project, &format!("wheel unpack {file}; cat my_*/*.dist-info/licenses/third_party/a/b/*"))
        .says("BSD");
    for (installer, site) in
        [("python3.9 -m pip install", "pip"), ("uv pip install --python python3.9", "uv")]
    {
        let install =
            format!("{installer} --no-index --no-deps --no-cache-dir --target {site} {file}");
        assert!(
            sh(&project, &format!("{install}; PYTHONPATH={site} {site}/bin/demo-hello"))
                .stdout
                .ends_with("hello\n")
        );
    }
    project.run(&format!("audit {file}")).ok();
}

#[test]
fn files_saved_on_windows_give_the_same_wheel() {
    let windows = full_project(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert!(wheel_bytes(&windows) == wheel_bytes(&full_project(str::to_owned)));
}

#[test]
fn what_pip_takes_is_taken() {
    let project = project(r#"wheel "demo" {}"#);
    let fields = "requires-python = '>=3.9,'\ndependencies = ['backports.zstd', 'rich>=1,']
                  license = 'mit'\nimport-names = ['demo', '_demo; private']";
    project.write("pyproject.toml", format!("{PYPROJECT}{fields}")).run("bake demo").ok();
    assert!(member(&project, "demo-1.0.dist-info/METADATA").ends_with(
        "License-Expression: MIT\nImport-Name: demo\nImport-Name: _demo; private\n\
         Requires-Python: >=3.9\nRequires-Dist: backports.zstd\nRequires-Dist: rich>=1,\n"
    ));
}
