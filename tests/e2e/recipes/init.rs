//! `vbake init`, and the tutorial that starts from it.

use std::path::Path;

use super::{
    REPOSITORY, built, edit, empty_project, sh, take_turn, torch_variants, torch_versions,
    wheel_files,
};
use crate::harness::Project;

#[test]
fn the_tutorial_leads_from_an_empty_folder_to_a_wheel() {
    let _turn = take_turn();
    let page = fs_err::read_to_string(format!("{REPOSITORY}/docs/tutorial.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let programs = Path::new(env!("CARGO_BIN_EXE_vbake")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let project = empty_project().env("PATH", path);

    sh(&project, &blocks.collect::<String>()).ok().says("`csrc/triple.cpp` is new");
    let files = wheel_files(&project, "my-ops/dist");
    for variant in torch_variants() {
        assert!(files.contains(&format!("my_ops/plugin/{variant}/libops.so")), "{files:?}");
    }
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

/// A module that says its own name, and compiles at once as it leaves out torch's headers.
const MODULE: &str = r#"
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", "DOC"};
PyMODINIT_FUNC PyInit_NAME() { return PyModule_Create(&module); }
"#;

const CLASSIC_SETUP: &str = r#"
from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

exec(open("src/shapes/version.py").read())
modules = {"shapes._C": "outer", "shapes.round._C": "inner", "shapes_native": "top"}
setup(
    name="fast-shapes",
    version=VERSION,
    install_requires=["torch", "six"],
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={"shapes": ["*.txt", "*.so"]},
    ext_modules=[CppExtension(name, [f"csrc/{file}.cpp"]) for name, file in modules.items()],
    cmdclass={"build_ext": BuildExtension},
)
"#;

const CLASSIC_TEST: &str = r#"
import shapes_native
import shapes.round._C

from importlib import metadata, resources

def test_the_installed_wheel():
    assert shapes.DOCS == ["outer", "top"]
    assert (shapes.round._C.__name__, shapes.round._C.__doc__) == ("shapes.round._C", "inner")
    assert (resources.files("shapes") / "table.txt").read_text() == "data"
    assert metadata.version("fast-shapes") == "3.1"
    assert "six" in metadata.requires("fast-shapes")
"#;

#[test]
fn a_classic_project_is_built_and_tested_as_it_stands() {
    let _turn = take_turn();
    let project = empty_project().env("TORCH", &torch_versions()[0]);
    for (file, name) in [("outer", "_C"), ("inner", "_C"), ("top", "shapes_native")] {
        project
            .write(format!("csrc/{file}.cpp"), MODULE.replace("NAME", name).replace("DOC", file));
    }
    let package = "import six\nfrom shapes_native import __doc__ as top\nfrom . import _C\n\
        DOCS = [_C.__doc__, top]\n";
    project
        .write("setup.py", CLASSIC_SETUP)
        .write("pyproject.toml", "[build-system]\nrequires = ['setuptools', 'torch']\n")
        .write("src/shapes/__init__.py", package)
        .write("src/shapes/version.py", "VERSION = '3.1'")
        .write("src/shapes/table.txt", "data")
        .write("src/shapes/_C.so", "left by a build in place")
        .write("src/shapes/round/__init__.py", "")
        .write("tests/test_shapes.py", CLASSIC_TEST);

    project.run("init").ok();
    project.run("matrix").ok().says("1 passed");
    let wheel = sh(&project, "ls dist").stdout;
    assert!(wheel.starts_with("fast_shapes-3.1-cp311-cp311-"), "{wheel}");

    edit(&project, "src/shapes/__init__.py", "top]", "'wrong']");
    let report = project.report("matrix", 1);
    assert_eq!(built(&report), ["python", "release"]);
    assert_eq!(report.step(&format!("test-{}", torch_variants()[0]))["status"], "failed");
}

#[test]
fn an_extension_needs_no_package() {
    let _turn = take_turn();
    let project = empty_project().env("TORCH", &torch_versions()[0]);
    let setup = "from setuptools import Extension, setup\n\
        setup(name='lone', version='1', ext_modules=[Extension('lone', ['lone.cpp'])])";
    project.write("setup.py", setup).write("lone.cpp", MODULE.replace("NAME", "lone"));

    project.run("init lone").ok();
    edit(&project, "vbake.hcl", "plugin.load()", "import lone; print(lone.__doc__ * 2)");
    project.run("matrix").ok().says("DOCDOC");
}

/// The definition that `command` writes beside `files`.
#[track_caller]
fn definition_for(command: &str, files: &[(&str, &str)]) -> String {
    let project = Project::new();
    for (path, text) in [("setup.py", "")].iter().chain(files) {
        project.write(path, text);
    }
    project.run(command).ok();
    project.run("bake --print '*'").ok();
    project.read("vbake.hcl")
}

#[test]
fn the_loader_goes_into_the_main_package() {
    let (a, b) = (("a/__init__.py", ""), ("python/b/__init__.py", ""));
    for (command, files, folder) in [
        ("init", &[a, ("tests/__init__.py", "")][..], "a/plugin"),
        ("init", &[a, ("a/plugin.py", "")], "a/_plugin"),
        ("init", &[a, b, ("setup.py", "CppExtension('b._C')")], "b/plugin"),
        ("init", &[a, b, ("pyproject.toml", "project.name = 'B'")], "b/plugin"),
        ("init b", &[a, b], "b/plugin"),
    ] {
        let definition = definition_for(command, files);
        assert!(definition.contains(&format!(r#"{{ "{folder}" = "ops" }}"#)), "{definition}");
    }

    let project = Project::new();
    project.write("setup.py", "").write(a.0, "").write(b.0, "");
    project.run("init").exits(2).says("among `python/b`, `a`").says("`vbake init b`");
    assert!(!project.path("Dockerfile.torch").exists());
}

#[test]
fn what_the_project_requires_goes_into_the_image() {
    let setup = "install_requires = [\n  'a[x]>=1',  # it's [needed]\n  \"torch>=2\",\n]";
    let files = [
        ("setup.py", setup),
        ("setup.cfg", "[options]\ninstall_requires =\n  b\nzip_safe = no\naddopts = --cov"),
        ("pyproject.toml", "build-system.requires = ['wheel', 'c; os_name == \"posix\"']"),
        ("requirements.txt", "-e .\n# none\nd==2  # pinned\r\ngit+ssh://e\nTorch\n"),
        ("test/test_it.py", "import torch.testing._internal.optests"),
    ];
    let expected = r#"["a[x]>=1", "b", "c; os_name == \"posix\"", "d==2", "expecttest", "ninja", "numpy", "pytest", "pytest-cov"]"#;
    let definition = definition_for("init it", &files);
    assert!(definition.contains(expected), "{definition}");
}

#[test]
fn a_package_that_the_setup_script_imports_stays_among_its_inputs() {
    for (file, text, is_left_out) in [
        ("setup.py", "import ab", true),
        ("setup.py", "from a.about import VERSION", false),
        ("setup.cfg", "version = attr: a.VERSION", false),
        ("pyproject.toml", "version = { attr = 'a.VERSION' }", false),
    ] {
        let definition = definition_for("init", &[("a/__init__.py", ""), (file, text)]);
        assert_eq!(definition.contains("!a/**/*.py"), is_left_out, "{text}");
    }
}

#[test]
fn what_needs_an_edit_is_pointed_out() {
    let project = Project::new();
    project
        .write("setup.py", "CUDAExtension('a._C', ['a.cu'])")
        .write("a/__init__.py", "# torch.ops.load_library(path)")
        .write("a/native/find.py", "import torch\ntorch.ops.load_library(path)");
    project
        .run("init")
        .ok()
        .says("a/native/find.py:2 loads a library by its path")
        .says("`from a.plugin import load; load()`")
        .says("torch for the CPU only")
        .never_says("__init__.py");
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
