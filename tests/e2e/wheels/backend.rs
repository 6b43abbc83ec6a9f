//! `vbake wheel` on small projects of our own, with real backends and the stand-ins for torch.

use std::path::Path;
use std::sync::LazyLock;

use super::{STUB_TORCH, listing, member, sh, wheel};
use crate::harness::{Engine, Project, tool};

const STUBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/wheels/stub-torch");

/// The `--image` whose Python has pip.
static IMAGES: LazyLock<&str> = LazyLock::new(|| {
    let targets = format!(
        r#"target "default" {{
             name = sanitize("t${{it[0]}}-${{it[1]}}")
             matrix = {{ it = [["2.6", "3.11"], ["2.10", "3.11"], ["2.10", "3.12"]] }}
             context = {STUBS:?}
             dockerfile = "pip.Dockerfile"
             args = {{ BASE = "{}", TORCH = it[0], PYTHON = it[1] }}
             tags = ["localhost/vbake/stub-torch-pip:${{it[0]}}-${{it[1]}}"]
           }}"#,
        *STUB_TORCH
    );
    Project::with(targets).on(&Engine::machine()).run("bake --load --allow fs.read=*").ok();
    "localhost/vbake/stub-torch-pip:{torch}-3.11"
});

const MODULE: &str = r#"#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", "native", -1};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"#;

/// A setuptools project whose setup.py begins with `start`.
fn small(start: &str) -> Project {
    let project = Project::new().on(&Engine::machine());
    let setup = "from setuptools import Extension, setup\n\
        setup(name='small', version='1', packages=['small'], cmdclass=globals().get('COMMANDS', {}),\n\
        ext_modules=[Extension('small._C', ['module.c'])])\n";
    project
        .write("setup.py", format!("{start}\n{setup}"))
        .write("module.c", MODULE)
        .write("small/__init__.py", "from . import _C");
    project
}

fn command(flags: &str) -> String {
    format!("wheel --image {} --torch 2.10 {flags}", *IMAGES)
}

fn all_files(project: &Project) -> String {
    sh(project, "find . -path ./dist -prune -o -type f -exec cksum {} + -o -print | sort").stdout
}

#[test]
fn every_way_to_find_native_code_works_with_no_edit() {
    let project = Project::new().on(&Engine::machine());
    sh(&project, &format!("cp -r '{}'/. .", Path::new(STUBS).with_file_name("finders").display()));
    project.write(".dockerignore", "*");
    let before = all_files(&project);
    let build = command("--torch 2.6 --test 'python3 {project}/tests/each_way.py'");
    project.run(&build).ok().says("lead to 2.6.0+cpu").says("lead to 2.10.0");
    assert_eq!(all_files(&project), before);

    let name = wheel(&project);
    assert!(name.starts_with("dist/finders-1.0-cp311-cp311-manylinux_2_"), "{name}");
    let files = listing(&project);
    for (file, count) in [("/table.txt", 1), ("/libsame.so", 1), ("/libdeep.so.1", 1), (".pth", 0)]
    {
        assert_eq!(files.matches(file).count(), count, "{file} in {files}");
    }
    let metadata = member(&project, "finders-1.0.dist-info/METADATA");
    assert_eq!(metadata.matches("Requires-Dist: torch").count(), 1, "{metadata}");
    project.run(&format!("audit {name}")).ok().never_says("would derive");
    sh(&project, &format!("{} check {name}", tool("twine").display()));

    // Installed by uv as links, and used from a read-only folder without the bundled libraries.
    let script = "pip install -q --root-user-action ignore uv; rm -r /opt/vendor; \
        uv pip install -q --no-deps --link-mode symlink --target /site /w/dist/*.whl; \
        chmod -R a+rX /root; PYTHONPATH=/site:$PYTHONPATH \
        setpriv --reuid 1 python3 /tests/each_way.py";
    let image = IMAGES.replace("{torch}", "2.6");
    let job = format!(
        "job \"default\" {{\nimage = {image:?}\nworkdir = \"/w\"\ninputs = [\"tests\"]\n\
         needs = {{ dist = \"made\" }}\nrun = {:?}\n}}\nsource \"made\" {{ path = \"dist\" }}",
        format!("cp -r tests /; {script}")
    );
    fs_err::write(project.outside("use.hcl"), job).unwrap();
    project.run("why torch26").ok().says("cached");
    project.run("logs torch210").ok().says("running build_ext");
    project.run("shell torch26 -- cat project/src/finders/table.txt").ok().says("data");
    assert_eq!(project.report(&build, 0).step("release")["status"], "cached");
    project.write(".dockerignore", "").run("matrix -f ../use.hcl").ok().says("lead to 2.6.0+cpu");
}

#[test]
fn cmake_builds_under_scikit_build_core_with_the_version_from_git() {
    let project = Project::new().on(&Engine::machine());
    let pyproject = format!(
        "[build-system]\r\nrequires = ['scikit-build-core', 'setuptools-scm', 'torch==2.4.0']\r\n\
         build-backend = 'scikit_build_core.build'\r\n\
         [project]\nname = 'made'\ndynamic = ['version']\ndependencies = ['torch>=2.10']\n\
         [tool.scikit-build]\nmetadata.version.provider = 'scikit_build_core.metadata.setuptools_scm'\n\
         [tool.setuptools_scm]\n\
         [tool.vbake]\nimage = '{}'\nenv = {{ PIP_NO_BINARY = 'iniconfig', WORD = '${{it}} é' }}\n\
         test = 'python3 -c \"import made, iniconfig, os; print(os.environ[\\\"WORD\\\"])\"'\n\
         test-requires = 'iniconfig==2.1.0'",
        *IMAGES
    );
    let cmake = "cmake_minimum_required(VERSION 3.20)\nproject(made C)\n\
        add_library(one SHARED one.c)\ninstall(TARGETS one DESTINATION made)\n";
    project
        .write("pyproject.toml", pyproject)
        .write("CMakeLists.txt", cmake)
        .write("one.c", "int one(void) { return 1; }")
        .write("made/__init__.py", "")
        .write(".gitignore", "dist\nvbake.hcl\n");
    sh(
        &project,
        "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git tag v3.2",
    );

    project.run("init").ok();
    assert_eq!(sh(&project, "git status --short --ignored").stdout, "!! vbake.hcl\n");
    project.run("matrix").ok().says("${it} é");
    assert!(wheel(&project).starts_with("dist/made-3.2-cp311-cp311-manylinux_2_"));
}

#[test]
fn cmake_is_installed_only_for_a_build_that_calls_it() {
    let project = small("");
    project.write("CMakeLists.txt", "message(STATUS \"cmake ${CMAKE_MAJOR_VERSION} ran\")");
    project.run(&command("--env PIP_NO_INDEX=1")).ok();

    let call = "import subprocess, sys\n\
        if 'bdist_wheel' in sys.argv: subprocess.check_call(['cmake', '-P', 'CMakeLists.txt'])\n";
    project.write("setup.py", call.to_owned() + &project.read("setup.py"));
    project.run(&command("")).ok().says("cmake 3 ran");
}

#[test]
fn a_gpu_compiler_that_setuptools_calls_by_its_full_path_is_cached() {
    let project = small(
        "import os, setuptools.command.build_ext as base\n\
         class Build(base.build_ext):\n\
         \x20 def build_extensions(self):\n\
         \x20   os.chmod('hipcc', 0o755)\n\
         \x20   self.compiler.set_executable('compiler_so', [os.path.abspath('hipcc')])\n\
         \x20   super().build_extensions()\n\
         COMMANDS = {'build_ext': Build}",
    );
    project.write("hipcc", "#!/bin/sh\nexec /usr/bin/gcc -fPIC \"$@\"\n");
    project.run(&command("")).ok().says("0 hits, 1 miss");
    project.write("small/other.py", "").run(&command("")).ok().says("1 hit, 0 misses");
}

#[test]
fn a_failed_build_names_the_way_out() {
    let copies = "import shutil, setuptools\n\
        class Copy(setuptools.Command):\n  user_options = [('dist-dir=', None, '')]\n\
        \x20 initialize_options = finalize_options = lambda self: vars(self).setdefault('dist_dir', None)\n\
        \x20 def run(self): shutil.copytree('old', self.dist_dir, dirs_exist_ok=True)\n\
        COMMANDS = {'bdist_wheel': Copy}";
    let project = small("import iniconfig");
    let before = all_files(&project);
    project.run(&command("")).exits(1).says("`--build-requires iniconfig`");
    assert_eq!(all_files(&project), before);
    project.run(&command("--build-requires iniconfig")).ok();
    sh(&project, "mv dist old");

    let setup = project.read("setup.py");
    for (start, advice) in [
        (copies, "nothing was compiled"),
        (
            "import subprocess; subprocess.run(['swig'])",
            "`swig` is missing. If it is a program, add",
        ),
        ("raise OSError('CUDA_HOME environment variable is not set')", "with `--gpu`"),
        ("raise SystemExit('no luck')", "backend failed"),
    ] {
        project.write("setup.py", setup.replace("import iniconfig", start));
        project.run(&command("")).exits(1).says(advice);
        assert!(!project.path("dist").exists());
    }
}

#[test]
fn a_release_comes_from_the_index_that_pip_is_set_to_use() {
    let project = small("");
    let links = project.outside("links");
    let pack = "mkdir ../links; tar czf ../links/small-1.tar.gz --transform 's,^\\.,small-1,' .; rm -r ./*";
    sh(&project, pack);
    let project = project.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", links.to_string_lossy());

    project.run(&command("small==2")).exits(2).says("the newest that it has are 1");
    project.run(&command("large==1")).exits(2).says("no source distribution of large 1");
    let wrong = format!("small==1 --sha256 {}", "0".repeat(64));
    project.run(&command(&wrong)).exits(1).says("has the sha256");
    project.run(&command("small==1")).ok().says("imported small").never_says("matches nothing");
    assert_eq!(sh(&project, "ls -A").stdout, "dist\n");
    let report = project.report(&command("../links/small-1.tar.gz"), 0);
    assert_eq!(report.step("release")["status"], "cached");
}

#[test]
fn bad_input_is_refused_before_anything_is_built() {
    let project = Project::new();
    project.run("wheel").exits(2).says("no setup.py");
    project.write("setup.py", "setup(install_requires=['torch>=2.8'], python_requires='>=3.12')");
    project.run("wheel").exits(2).says("no native code");
    project.write("a.cpp", "");
    for (flags, complaint) in [
        ("--torch 2.7", "it allows `--torch 2.8,2.9,2.10`"),
        ("--python 3.11", "requires python>=3.12"),
        ("--python 3.13t", "have no free-threaded Python"),
        ("--torch latest", "not a version of torch"),
        ("--gpu gfx943", "the nearest is `gfx942`"),
        ("--gpu sm_91 --image x:{torch}", "the nearest is `sm_90`"),
        ("--gpu 8.6", "it is written `sm_86`"),
        ("--gpu 'sm_80;sm_90'", "put commas between them"),
        ("--gpu sm_121", "torch 2.8 is built with CUDA 12.8, which cannot compile for sm_121"),
        ("--gpu sm_121", "give `--gpu` sm_120"),
        ("--python 3.14", "there is no torch 2.8 for Python 3.14"),
        ("--python 3.14", "use `--torch 2.9,2.10`, or give `--python` 3.13"),
        ("--gpu sm_80 --torch-from conda-forge", "use `--torch-from pip`"),
        ("--gpu sm_80,gfx942 --image x:{torch}", "give `--rocm-image`"),
        ("--gpu vega --image x:{torch}", "vega"),
        ("--image one", "put `{torch}` in its name"),
        ("--env A", "KEY=VALUE"),
        ("--test-requires 'a b'", "no requirement"),
        ("missing", "no folder or file `missing`"),
        ("a.cpp", "cannot read the source distribution"),
    ] {
        project.run(&format!("wheel {flags}")).exits(2).says(complaint);
    }
    project.write("pyproject.toml", "[tool.vbake]\ntorch = [2.10]");
    project.run("wheel").exits(2).says("line 2").says("in quotes");
    assert_eq!(sh(&project, "ls -A").stdout, "a.cpp\npyproject.toml\nsetup.py\n");
}

#[test]
fn the_ejected_definition_is_the_one_that_is_built() {
    let project = small("");
    let flags =
        "--torch 2.8,2.10 --python 3.11,3.12 --gpu sm_90a,compute_100 --image x:{torch}-{python}";
    let printed = project.run(&format!("wheel {flags} --print")).ok().json();
    let job = &printed["job"]["torch210-py312"];
    assert_eq!(job["image"], "x:2.10-3.12");
    assert_eq!(
        job["variant"],
        serde_json::json!({ "torch": "2.10", "python": "3.12", "sm": ["sm_90a", "compute_100"] })
    );
    assert_eq!(job["env"]["TORCH_CUDA_ARCH_LIST"], "9.0a;10.0+PTX");
    assert_eq!(printed["wheel"]["release-py311"]["merge"][0], "torch28-py311");

    project.run(&format!("wheel {flags} --eject")).ok();
    assert_eq!(project.run("matrix --print").ok().json(), printed);
    project.run("wheel --eject").exits(2).says("there is already a `vbake.hcl`");
}

#[test]
fn a_library_left_in_the_checkout_is_compiled_again() {
    let project = small(
        "from setuptools.command.build_ext import build_ext\n\
         class NoSuffix(build_ext):\n  \
           def get_ext_filename(self, name): return name.replace('.', '/') + '.so'\n\
         COMMANDS = {'build_ext': NoSuffix}",
    );
    project
        .write("setup.cfg", "[build]\nbuild_lib = staged\n")
        .write("staged/small/_C.so", "stale");
    project.run(&command("")).ok().says("-c module.c").says("imported small");
}

#[test]
fn links_to_ccache_on_the_path_do_not_call_the_scripts_before_them() {
    let project = small("");
    let dockerfile = format!(
        "FROM {}\nRUN --mount=type=tmpfs,target=/tmp/mamba micromamba create --yes --quiet \
           --always-copy --root-prefix /tmp/mamba --prefix /opt/ccache \
           --override-channels -c conda-forge ccache=4.14 \
         && mkdir /opt/links && ln -s /opt/ccache/bin/ccache /opt/links/gcc\n\
         ENV PATH=/opt/links:$PATH:/opt/ccache/bin",
        IMAGES.replace("{torch}", "2.10")
    );
    let image = "localhost/vbake/stub-torch-ccache:2.10";
    let target = format!(
        "target \"default\" {{\ndockerfile-inline = {dockerfile:?}\ntags = [{image:?}]\n}}"
    );
    Project::with(target).on(&Engine::machine()).run("bake --load").ok();
    project.run(&format!("wheel --image {image} --torch 2.10")).ok().says("imported small");
}

#[test]
fn the_wheel_is_the_same_with_and_without_the_compile_cache() {
    let project = small("");
    let value = "#include \"value.h\"\n#include <torch.h>\n\
                 int value(void) { return VALUE + TORCH + FLAG + COMPILER; }\n";
    project.write("module.c", format!("{MODULE}{value}")).write("value.h", "#define VALUE 1\n");
    let image = |torch: u32, compiler: u32| {
        let tag = format!("localhost/vbake/stub-torch-edited:{torch}-{compiler}");
        let dockerfile = format!(
            "FROM {}\nRUN cd /usr/local && echo '#define TORCH {torch}' >include/torch.h \
             && printf '#!/bin/sh\\nexec /usr/bin/gcc -DCOMPILER={compiler} \"$@\"' >bin/gcc \
             && chmod +x bin/gcc",
            IMAGES.replace("{torch}", "2.10")
        );
        let context = Project::new().on(&Engine::machine());
        context.write("Dockerfile", dockerfile).run(&format!("build --load -t {tag} .")).ok();
        tag
    };
    let (first, new_torch, new_compiler) = (image(1, 1), image(2, 1), image(2, 2));
    let build = |image: &str, flag: u32| {
        format!("wheel --image {image} --torch 2.10 --env CFLAGS=-DFLAG={flag}")
    };
    let check = |build: String, counts: &str| {
        project.run(&build).ok().says(counts);
        let cached = fs_err::read(project.path(wheel(&project))).unwrap();
        let plainly = format!("{build} --no-compile-cache --rebuild torch210");
        project.run(&plainly).ok().never_says("hits");
        assert!(cached == fs_err::read(project.path(wheel(&project))).unwrap(), "{build}");
    };

    project.run(&build(&first, 1)).ok().says("compile cache: 0 hits, 1 miss");
    project.write("small/more.py", "");
    check(build(&first, 1), "1 hit, 0 misses");
    project.write("value.h", "#define VALUE 2\n");
    for (image, flag) in [(&first, 1), (&first, 2), (&new_torch, 2), (&new_compiler, 2)] {
        check(build(image, flag), "0 hits, 1 miss");
    }
}

#[test]
fn several_pythons_share_a_build_only_where_its_symbols_allow() {
    let py3_none = "from setuptools.command.bdist_wheel import bdist_wheel\n\
        from setuptools.command.build_ext import build_ext\n\
        class Any(bdist_wheel):\n  def get_tag(self): return 'py3', 'none', super().get_tag()[2]\n\
        class NoSuffix(build_ext):\n  \
          def get_ext_filename(self, name): return name.replace('.', '/') + '.so'\n\
        COMMANDS = {'bdist_wheel': Any, 'build_ext': NoSuffix}";
    let project = small(py3_none);
    let images = IMAGES.replace("3.11", "{python}");
    let build = format!("wheel --image {images} --torch 2.10 --python 3.12,3.11");
    let tags = || sh(&project, "ls dist | cut -d- -f3,4; rm -r dist").stdout;

    // The backend's tag is false, as the library calls Python.
    project.run(&build).ok().never_says("compiling nothing");
    assert_eq!(tags(), "cp311-cp311\ncp312-cp312\n");

    project.write("module.c", "int one(void) { return 1; }").write("small/__init__.py", "");
    project.run(&build).ok().says("[torch210-py312] passed");
    project.run("logs torch210-py312").ok().says("compiling nothing").never_says("module.c");
    assert_eq!(tags(), "py311-none\npy312-none\n");

    let setup = "from setuptools import Extension, setup\n\
        setup(name='small', version='1', options={'bdist_wheel': {'py_limited_api': 'cp39'}},\n\
        packages=['small'], ext_modules=[Extension('small._C', ['module.c'], py_limited_api=True)])";
    project
        .write("setup.py", setup)
        .write("module.c", format!("#define Py_LIMITED_API 0x03090000\n{MODULE}"))
        .write("small/__init__.py", "from . import _C");
    project.run(&build).ok().says("compiling nothing").says("[torch210-py312] passed");
    assert_eq!(tags(), "cp311-abi3\ncp312-abi3\n");
}

#[test]
fn each_vendor_gets_a_build_of_its_own_in_one_wheel() {
    let flags = "--torch 2.10 --gpu gfx942,sm_80,cpu,sm_90 --rocm-image amd:{torch}";
    let printed = small("").run(&format!("wheel {flags} --print")).ok().json();
    let [cpu, cuda, rocm] = ["torch210-cpu", "torch210-cuda", "torch210-rocm"];
    assert_eq!(printed["wheel"]["release"]["merge"], serde_json::json!([cpu, cuda, rocm]));
    let jobs = &printed["job"];
    assert_eq!(jobs[cuda]["image"], "target:env-torch210-cuda");
    assert_eq!(jobs[cuda]["env"]["TORCH_CUDA_ARCH_LIST"], "8.0;9.0");
    assert_eq!(jobs[rocm]["image"], "amd:2.10");
    assert_eq!(jobs[rocm]["variant"]["gfx"], serde_json::json!(["gfx942"]));
    assert!(jobs[cpu]["env"]["FORCE_CUDA"].is_null());
    assert_eq!(printed["target"].as_object().unwrap().len(), 2);
}

#[test]
fn a_build_that_ignores_its_gpu_targets_fails() {
    // It links a ready-made fatbin for sm_80 whenever it is told to build for a GPU.
    let project =
        small("import os\nos.environ['CFLAGS'] = '-DGPU=' + os.getenv('FORCE_CUDA', '0')");
    sh(&project, "cp $FATBINS/13-sm_80.fatbin kernels");
    let embed = r#"asm(".pushsection .nv_fatbin,\"a\"; .incbin \"kernels\"; .popsection");"#;
    project.write("module.c", format!("{MODULE}#if GPU\n{embed}\n#endif\n"));
    project.run(&command("--gpu sm_90")).exits(1).says("wanted sm_90, found sm_80");
    project.run(&command("--gpu sm_80 --env FORCE_CUDA=0")).exits(1).says("found no GPU code");
    assert!(!project.path("dist").exists());

    let test = "python3 -c 'import small; print(open(\"/proc/self/maps\").read())' \
        | grep \"/$VBAKE_VARIANT/.*_C\"";
    project.write("pyproject.toml", format!("[tool.vbake]\ntest = {test:?}"));
    project.run(&command("--gpu cpu,sm_80")).ok().never_says("matches nothing");
    let audit = project.run(&format!("audit --json {}", wheel(&project))).ok().json();
    assert_eq!(audit["variants"][0]["sm"], serde_json::json!({}));
    assert!(audit["variants"][1]["sm"]["sm_80"].is_u64(), "{audit}");
}
