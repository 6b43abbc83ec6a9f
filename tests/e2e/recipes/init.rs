//! `vbake init`, and the tutorial that starts from it.

use std::path::Path;

use super::{
    REPOSITORY, empty_project, sh, take_turn, torch_variants, torch_versions, wheel_files,
};
use crate::harness::{DEBIAN, Project};

#[test]
fn the_tutorial_leads_from_an_empty_folder_to_a_wheel() {
    let _turn = take_turn();
    let page = fs_err::read_to_string(format!("{REPOSITORY}/docs/tutorial.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let programs = Path::new(env!("CARGO_BIN_EXE_vbake")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let project = empty_project().env("PATH", path);

    // Only the last command differs: it takes one small torch, on an image that is here.
    let flags = format!("vbake wheel --torch 2.10 --torch-from conda-forge --base-image {DEBIAN} ");
    sh(&project, &blocks.collect::<String>().replace("vbake wheel ", &flags))
        .ok()
        .says("`csrc/triple.cpp` is new");
    let files = wheel_files(&project, "my-ops/dist");
    for variant in torch_variants() {
        assert!(files.contains(&format!("my_ops/plugin/{variant}/libops.so")), "{files:?}");
    }
    sh(&project, "ls my-ops/wheelhouse").ok().says("-manylinux_2_");
}

#[test]
fn a_project_with_a_setup_script_is_built_by_it() {
    let _turn = take_turn();
    let project = empty_project().env("TORCH", &torch_versions()[0]);
    let setup = "import setuptools\nfrom torch.utils.cpp_extension import BuildExtension, CppExtension\n\
        setuptools.setup(name='old', packages=[], ext_modules=[CppExtension('old_ops._C', ['op.cpp'])],\n\
            cmdclass={'build_ext': BuildExtension})";
    let package =
        "from .plugin import import_module\nassert import_module('_C').__doc__ == 'mine'\n";
    let source = "#include <Python.h>\n\
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, \"_C\", \"mine\"};\n\
        PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }\n";
    project
        .write("setup.py", setup)
        .write("op.cpp", source)
        .write("src/old_ops/__init__.py", package);
    project.write("pyproject.toml", "\u{feff}[project]\r\nname = 'Old.Ops'\r\nversion = '2'");

    project.run("init").ok().says("src/old_ops/__init__.py");
    assert_eq!(project.read("src/old_ops/__init__.py"), package);
    project.run("matrix").ok();
    assert!(wheel_files(&project, "dist").iter().any(|file| file.contains("/_C.cpython-")));
}

/// The `test` and `test-requires` of the definition that `init` writes beside `files`.
#[track_caller]
fn test_for(files: &[(&str, &str)]) -> (serde_json::Value, serde_json::Value) {
    let project = Project::new();
    for (path, text) in [("setup.py", ""), ("a.cpp", "")].iter().chain(files) {
        project.write(path, text);
    }
    let list = "find . -type f ! -name vbake.hcl | sort";
    let before = sh(&project, list).stdout;
    project.run("init").ok();
    assert_eq!(sh(&project, list).stdout, before);
    let wheel = &project.run("matrix --print").ok().json()["wheel"]["release"];
    (wheel["test"].clone(), wheel["test-requires"].clone())
}

#[test]
fn a_projects_tests_get_what_they_require() {
    let setup = "tests_require = [\n  'a[x]>=1',  # it's [needed]\n  \"torch>=2\",\n]";
    let (test, requirements) = test_for(&[
        ("setup.py", setup),
        ("setup.cfg", "[options.extras_require]\ntest =\n  b\nzip_safe = no\naddopts = --cov"),
        ("pyproject.toml", "project.optional-dependencies.test = ['c; os_name == \"posix\"']"),
        ("requirements-test.txt", "-e .\n# none\nd==2  # pinned\r\ngit+ssh://e\nTorch\n"),
        ("test/test_it.py", "import torch.testing._internal.optests\ndef test_it(): ..."),
    ]);
    assert_eq!(test, "python3 -m pytest {project}/test");
    let expected = r#"["a[x]>=1","b","c; os_name == \"posix\"","d==2","expecttest","numpy","pytest","pytest-cov"]"#;
    assert_eq!(requirements.to_string(), expected);
}

#[test]
fn a_folder_with_nothing_for_pytest_is_not_tested() {
    assert!(test_for(&[("tests/check.py", "def test_it(): ...")]).0.is_null());
}

#[test]
fn no_source_is_added_to_a_project_that_has_some() {
    let project = Project::new();
    project
        .write("pyproject.toml", "[build-system]\n[project]\nname = 'a'")
        .write("a/__init__.py", "");
    project.run("init").exits(2).says("no native code");
    assert_eq!(sh(&project, "ls -A").stdout, "a\npyproject.toml\n");
}

#[test]
fn nothing_is_written_unless_all_can_be() {
    let project = Project::new();
    project.run("init 2fast").exits(2).says("`2fast` cannot name a Python package");
    project.write("pyproject.toml", "[tool.black]");
    project.run("init").exits(2).says("`pyproject.toml` names no project");
    project.write("vbake.hcl", "# mine");
    project.run("init").exits(2).says("there is already a `vbake.hcl` here");
    assert_eq!(sh(&project, "ls -A").ok().stdout, "pyproject.toml\nvbake.hcl\n");
    assert_eq!(project.read("vbake.hcl"), "# mine");
}
