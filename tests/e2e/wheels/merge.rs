//! `merge` in a hand-written definition, whose jobs make their wheels with a few lines of shell.

use super::{listing, member, sh, torch_project, wheel};
use crate::harness::Project;

/// Each job runs `script` among the files of a small wheel, with its torch in `$T`.
fn merged(script: &str, attributes: &str) -> Project {
    let project = torch_project(&format!(
        r#"job "build" {{
             name = "t${{replace(torch, ".", "")}}"
             matrix = {{ torch = ["2.6", "2.10"] }}
             image = IMAGE
             variant = {{ torch = torch }}
             env = {{ PYTHONPATH = "/opt/${{torch}}", T = torch }}
             inputs = ["make.sh", "pack.py"]
             run = "sh -e make.sh && python3 pack.py"
             artifacts = ["*.whl"]
           }}
           wheel "all" {{
             merge = "build"
             {attributes}
           }}"#
    ));
    project.write("make.sh", format!("{START}\n{script}")).write("pack.py", PACK);
    project
}

const START: &str = r#"
mkdir -p files/demo files/demo-1.dist-info && cd files
printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' >demo-1.dist-info/METADATA
echo 'Tag: py3-none-linux_x86_64' >demo-1.dist-info/WHEEL
touch demo/__init__.py
lib() { echo "int minor(void) { return ${T#2.}; }" | gcc -shared -fPIC -xc - -o "$@"; }
"#;

const PACK: &str = r#"
import base64, hashlib, pathlib, zipfile
with zipfile.ZipFile("demo-1-py3-none-linux_x86_64.whl", "w") as wheel:
    record = ""
    for path in filter(pathlib.Path.is_file, sorted(pathlib.Path("files").rglob("*"))):
        name, content = path.relative_to("files").as_posix(), path.read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().strip("=")
        record += f"{name},sha256={digest},{len(content)}\n"
        wheel.writestr(name, content)
    wheel.writestr("demo-1.dist-info/RECORD", record)
"#;

/// A `test` in which `minor(pattern)` asks the one library that matches, and `T` is the answer.
fn test(code: &str) -> String {
    let start = "import ctypes, demo, os, pathlib; T = int(os.environ['T'][2:]); \
        here = pathlib.Path(demo.__file__).parent; \
        minor = lambda pattern: ctypes.CDLL(*here.glob(pattern)).minor()";
    format!("test = {:?}", format!("python3 -c \"{start}; {code}\""))
}

#[test]
fn what_cannot_be_chosen_in_place_gives_each_variant_its_whole_package() {
    let script = "lib demo/lib$T.so; echo $T >demo/version.txt";
    let code = "assert minor('*.so') == T and (here / 'version.txt').read_text() == f'2.{T}\\n'";
    let project = merged(script, &test(code));
    project.run("matrix").ok().says("`demo/lib2.10.so` is in t210 and not in t26");
    project.run(&format!("audit {}", wheel(&project))).ok();
    project.run("matrix --set all.copy-packages=demo").ok().never_says("is in t210");
    project.run("matrix --set all.copy-packages=dome").exits(2).says("no `dome/__init__.py`");
}

#[test]
fn a_folder_for_each_torch_stays_and_another_torchs_library_does_not_load() {
    let script = "mkdir demo/for-$T; lib demo/for-$T/lib.so";
    let project = merged(script, &test("assert minor(f'for-2.{T}/lib.so') == T"));
    project.run("matrix").ok();
    let expected = "_demo_variants/__init__.py _demo_variants/loader.py demo/__init__.py \
        demo/for-2.10/lib.so demo/for-2.6/lib.so";
    assert_eq!(listing(&project), expected);

    let project = merged(script, &test("minor('for-2.6/lib.so')"));
    project.run("matrix").exits(1).says("for-2.6/lib.so was built for another variant than t210");
}

#[test]
fn what_cannot_be_merged_is_refused_by_name() {
    let info = "demo-1.dist-info";
    for (script, complaint) in [
        ("echo $T >demo.pth".into(), "`demo.pth` differs between t26 and t210"),
        ("mkdir -p demo-1.data/scripts; lib demo-1.data/scripts/x".into(), "scripts/x` differs"),
        ("touch only${T#2.}.py".into(), "`only10.py` is in t210 and not in t26"),
        (format!("echo $T >{info}/entry_points.txt"), "entry_points.txt` differs"),
        (format!("echo Requires-Dist: x==$T >>{info}/METADATA"), "in `Requires-Dist: x==2.10`"),
    ] {
        let project = merged(&script, "");
        project.run("matrix").exits(1).says("cannot merge the wheels").says(complaint);
        assert!(!project.path("dist").exists());
    }
}

#[test]
fn wheels_from_an_old_and_a_new_release_of_a_backend_merge() {
    let script = r#"lib demo/a.so; cd demo-1.dist-info; echo 'License-File: COPYING' >>METADATA
        if [ $T = 2.6 ]; then
          echo "Requires-Dist: six (>=1) ; extra == 'a'" >>METADATA; echo text >COPYING
        else
          sed -i s/2.1/2.4/ METADATA; mkdir licenses; echo text >licenses/COPYING
          echo 'Requires-Dist: six>=1; extra == "a"' >>METADATA; echo 'Dynamic: license-file' >>METADATA
        fi; cd .."#;
    let project = merged(script, "");
    project.run("matrix").ok();
    assert!(member(&project, "demo-1.dist-info/METADATA").starts_with("Metadata-Version: 2.4"));
    assert_eq!(member(&project, "demo-1.dist-info/licenses/COPYING"), "text\n");
    sh(&project, "unzip -l dist/*.whl").never_says("dist-info/COPYING");
}

#[test]
fn the_default_test_imports_each_package_and_loads_each_library() {
    merged("lib demo/a.so; echo 'def (' >demo/__init__.py", "")
        .run("matrix")
        .exits(1)
        .says("SyntaxError");
    let script = "lib demo/a.so -Wl,--no-as-needed -L/opt/vendor/lib -lvendor";
    merged(script, "").run("matrix").exits(1).says("no manylinux tag is true").says("libvendor.so");
}

#[test]
fn the_metadata_is_for_the_torches_that_are_served() {
    let script = "lib demo/a.so; echo \"Requires-Dist: torch==$T.*\" >>demo-1.dist-info/METADATA";
    let project = merged(script, "version = \"2\"");
    project.run("matrix").ok();
    assert_eq!(wheel(&project), "dist/demo-2-py3-none-manylinux_2_17_x86_64.whl");
    assert_eq!(
        member(&project, "demo-2.dist-info/METADATA"),
        "Metadata-Version: 2.1\nName: demo\nVersion: 2\n\
         Requires-Dist: torch>=2.6,!=2.7.*,!=2.8.*,!=2.9.*,<2.11\n"
    );

    project.write("other/torch.py", "__version__ = '2.8.1'");
    let import = "cd other; PYTHONPATH=../site python3.9 -c 'import demo' 2>&1 || true";
    sh(&project, &format!("python3.9 -m zipfile -e dist/*.whl site; {import}"))
        .says("torch 2.8.1")
        .says("t26 (torch 2.6.0+cpu")
        .says("t210 (torch 2.10.0");

    project.run("matrix --set all.version=3").ok();
    sh(&project, "rm dist/demo-3-*; ls dist/demo-2-*");

    // Built with a torch for CUDA, it has no use for CUDA.
    project.run("matrix --set t26.env.PYTHONPATH=/opt/old-abi").ok();
    project.write("other/torch.py", "__version__ = '2.6.0+rocm6.2'");
    let import = "cd other; PYTHONPATH=../new python3.9 -c 'import demo'";
    sh(&project, &format!("python3.9 -m zipfile -e dist/*.whl new; {import}"));
}
