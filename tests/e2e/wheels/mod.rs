//! Wheels, and the checks that their files pass first.

mod audit;
mod backend;
mod base;
mod checks;
mod edits;
mod merge;
mod metadata;
mod packing;
mod variants;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use crate::harness::{BUSYBOX, DEBIAN, Engine, Outcome, Project, tool};

const PYPROJECT: &str = "[project]\nname = \"demo\"\nversion = \"1.0\"\n";
const PURE_WHEEL: &str = "dist/demo-1.0-py3-none-any.whl";

/// Debian with a compiler, and the stand-ins for torch that `stub-torch/install.sh` lists.
static STUB_TORCH: LazyLock<&str> = LazyLock::new(|| {
    let image = "localhost/vbake/stub-torch:1";
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/wheels/stub-torch");
    let target = format!(
        r#"target "default" {{
             context = {folder:?}
             args = {{ BASE = "{DEBIAN}" }}
             network = "none"
             tags = ["{image}"]
           }}"#
    );
    Project::with(target).on(&Engine::machine()).run("bake --load --allow fs.read=*").ok();
    image
});

/// A Python project with one package, whose jobs run in busybox as `IMAGE`.
fn project(definition: &str) -> Project {
    package(Project::with(format!("IMAGE = \"{BUSYBOX}\"\n{definition}")).on(&Engine::modern()))
}

/// The same with the stub torches as `IMAGE`.
fn torch_project(definition: &str) -> Project {
    package(
        Project::with(format!("IMAGE = \"{}\"\n{definition}", *STUB_TORCH)).on(&Engine::machine()),
    )
}

fn package(project: Project) -> Project {
    project.write("pyproject.toml", PYPROJECT).write("demo/__init__.py", "");
    project
}

/// Runs `script` in the project, where `hip` compiles a kernel and `lib` a line of C.
#[track_caller]
fn sh(project: &Project, script: &str) -> Outcome {
    const FUNCTIONS: &str = r#"
        lib() { code=$1; shift; echo "$code" | ${CC:-gcc} -shared -fPIC -x c - "$@"; }
        KERNEL=$PWD/../kernel.hip
        hip() {
          printf '%s\n' 'struct dim3 { unsigned x, y, z; };' \
            'extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);' \
            '__attribute__((global)) void kernel(int *out) { *out = 1; }' > "$KERNEL"
          clang++-22 -O1 -nogpulib -nogpuinc -fPIC -c "$KERNEL" "$@"
        }
        code() { hip --offload-device-only --no-gpu-bundle-output --offload-arch=$1 -o $2; }
    "#;
    let path = format!("{}:{}", tool("").display(), std::env::var("PATH").unwrap());
    Outcome::of(
        project.program("sh", "-ec").arg(format!("{FUNCTIONS}\n{script}")).env("PATH", path),
    )
    .ok()
}

/// The path of the one wheel in `dist`.
#[track_caller]
fn wheel(project: &Project) -> String {
    let names = fs::read_dir(project.path("dist")).unwrap().map(|entry| entry.unwrap().file_name());
    let [name] = names.collect::<Vec<_>>().try_into().unwrap();
    format!("dist/{}", name.display())
}

/// The wheel's paths outside `.dist-info`, as Python reads them.
fn listing(project: &Project) -> String {
    let code = "import sys, zipfile as z; print(*(n for n in z.ZipFile(sys.argv[1]).namelist() if '.dist-info' not in n))";
    sh(project, &format!("python3.9 -c \"{code}\" {}", wheel(project))).stdout.trim().to_owned()
}

fn member(project: &Project, path: &str) -> String {
    let code = "import sys, zipfile as z; sys.stdout.buffer.write(z.ZipFile(sys.argv[1]).read(sys.argv[2]))";
    sh(project, &format!("python3.9 -c '{code}' {} {path}", wheel(project))).stdout
}

fn wheel_bytes(project: &Project) -> Vec<u8> {
    fs::read(project.path(wheel(project))).unwrap()
}
