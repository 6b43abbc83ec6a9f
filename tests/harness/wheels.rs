//! Small Python projects, and reading the wheels that are made of them.

use std::{env, fs};

use super::{Outcome, Project};

pub const PYPROJECT: &str = "[project]\nname = \"demo\"\nversion = \"1.0\"\n";
pub const PURE_WHEEL: &str = "dist/demo-1.0-py3-none-any.whl";

/// Makes `project` a Python project with the one package `demo`.
pub fn package(project: Project) -> Project {
    project.write("pyproject.toml", PYPROJECT).write("demo/__init__.py", "");
    project
}

/// Runs `script` in the project, where `hip` compiles a kernel and `lib` a line of C, and
/// `cuda FILE SAMPLE...` links fatbins of tests/gpu/samples into a library.
#[track_caller]
pub fn sh(project: &Project, script: &str) -> Outcome {
    const FUNCTIONS: &str = r#"
        lib() { code=$1; shift; echo "$code" | ${CC:-gcc} -shared -fPIC -x c - "$@"; }
        KERNEL=$PWD/../kernel.hip
        hip() {
          printf '%s\n' 'struct dim3 { unsigned x, y, z; };' \
            'extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);' \
            '__attribute__((global)) void kernel(int *out) { *out = 1; }' > "$KERNEL"
          clang++-22 -O1 -nogpulib -nogpuinc -fPIC -c "$KERNEL" "$@"
        }
        cuda() {
          file=$1; shift
          for name; do printf '.section .nv_fatbin,"a"\n.balign 8\n.incbin "%s"\n' "$FATBINS/$name.fatbin"; done > ../fatbins.s
          lib 'int a;' -x none ../fatbins.s -Wl,-z,noexecstack -o "$file"
        }
        code() { hip --offload-device-only --no-gpu-bundle-output --offload-arch=$1 -o $2; }
    "#;
    let path = ["VBAKE_TEST_TOOLS", "PATH"]
        .map(env::var)
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(":");
    Outcome::of(
        project
            .program("sh", "-ec")
            .arg(format!("{FUNCTIONS}\n{script}"))
            .env("PATH", path)
            .env("FATBINS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu/samples")),
    )
    .ok()
}

/// The path of the one wheel in `dist`.
#[track_caller]
pub fn wheel(project: &Project) -> String {
    let names = fs::read_dir(project.path("dist")).unwrap().map(|entry| entry.unwrap().file_name());
    let [name] = names.collect::<Vec<_>>().try_into().unwrap();
    format!("dist/{}", name.display())
}

/// The wheel's paths outside `.dist-info`, as Python reads them.
pub fn listing(project: &Project) -> String {
    let code = "import sys, zipfile as z; print(*(n for n in z.ZipFile(sys.argv[1]).namelist() if '.dist-info' not in n))";
    sh(project, &format!("python3 -c \"{code}\" {}", wheel(project))).stdout.trim().to_owned()
}

pub fn member(project: &Project, path: &str) -> String {
    let code = "import sys, zipfile as z; sys.stdout.buffer.write(z.ZipFile(sys.argv[1]).read(sys.argv[2]))";
    sh(project, &format!("python3 -c '{code}' {} {path}", wheel(project))).stdout
}

pub fn wheel_bytes(project: &Project) -> Vec<u8> {
    fs::read(project.path(wheel(project))).unwrap()
}
