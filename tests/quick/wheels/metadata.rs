//! What is refused in `pyproject.toml`, and what a `wheel` block adds to it.

use super::project;
use crate::harness::wheels::{PYPROJECT, member, sh};

#[test]
fn a_fault_in_pyproject_shows_its_line() {
    let project = project(r#"wheel "demo" {}"#);
    for (line, message) in [
        ("dependences = []", "unknown field `dependences`"),
        ("dependencies = ['torch >= two']", "this is not a requirement"),
        ("description = \"a\\nRequires-Dist: evil\"", "this value must be one line"),
        ("dynamic = ['readme']", "`readme` is dynamic"),
        ("readme = 'GONE.md'", "the project has no file `GONE.md`"),
        ("license = 'MIT License'", "not an SPDX expression"),
        ("license = 'BSD'", "SPDX lists no licence `BSD`"),
        ("import-names = ['my-demo']", "not a name that Python imports"),
        ("import-namespaces = ['a.class']", "not a name that Python imports"),
        ("dependencies = ['demo-1.0-py3-none-any.whl']", "this is not a requirement"),
        ("license-files = ['../*']", "not a path within the project"),
        ("license-files = ['LICENSE']", "no licence file matches `LICENSE`"),
        ("requires-python = '3.9'", "not a range of versions"),
        ("scripts.a = 'demo'", "does not name a Python object"),
        ("entry-points.console_scripts.a = 'demo:a'", "scripts go in `[project.scripts]`"),
        ("keywords = 3", "expected a sequence"),
    ] {
        project.write("pyproject.toml", format!("{PYPROJECT}{line}"));
        project.run("bake demo").exits(2).says(message).says("pyproject.toml:4");
    }
}

#[test]
fn a_dynamic_version_comes_from_the_wheel_block() {
    let project = project(r#"wheel "demo" {}"#);
    project.write(
        "pyproject.toml",
        "[project]\nname = 'demo'\ndynamic = ['version']\nlicense.text = \"a\\n\\nb\"",
    );
    project.run("bake demo").exits(2).says("the project has no static version");
    project
        .run("bake demo --set demo.version=one")
        .exits(2)
        .says("`one` is not a Python version number");
    project.run("bake demo --set demo.version=1.0+rocm7").ok();
    assert!(
        member(&project, "demo-1.0+rocm7.dist-info/METADATA")
            .ends_with("License: a\n        \n        b\n")
    );
}

#[test]
fn a_missing_project_or_package_is_named() {
    let project = project(r#"wheel "demo" {}"#);
    sh(&project, "rm -r demo");
    project.run("bake demo").exits(2).says("the project has no package `demo`").says("`packages`");
    sh(&project, "rm pyproject.toml");
    project.run("bake demo").exits(2).says("there is no `pyproject.toml`");
}
