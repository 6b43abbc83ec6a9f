"""Has the backend of project/ build its wheel with this torch, and unpacks that into wheel/."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

HERE = Path.cwd()
COMPILER_CALLS = HERE / "compiler-calls"
COMPILERS = ["cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "nvcc", "hipcc"]
PIP_INSTALL = [
    *(sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", "--no-compile"),
    *("--disable-pip-version-check", f"--constraint={HERE}/venv/constraints.txt", "--"),
]
OUTPUT = re.compile(r"\.(o|a|so(\.\d+)*)$")
# Its second day, as a zip archive can hold no earlier year in any time zone.
YEAR_1980 = 315_619_200
TOOL = "add its conda-forge package with `--system-package NAME`, or put it in your `--image`"
# What a failed build may print, and what to do about it.
ADVICE = {
    r"CUDA_HOME|ROCM_HOME|(?:nvcc|hipcc)\S* ?(?:command )?not found|directory: '\S*(?:nvcc|hipcc)'"
    r"|cannot find the CUDA|No CMAKE_(?:CUDA|HIP)_COMPILER|find nvcc|error: (?:cuda|hip/)\S*\.h": (
        "the project needs CUDA or ROCm: name its targets with `--gpu`. For AMD's, torch's build "
        "helpers also need a torch for ROCm, in `--rocm-image`. If the project has a switch for a "
        "CPU build, set that with `--env`"
    ),
    r"Unknown CUDA arch \(([\w.+]+)\)": "this torch's build helpers do not know the target {0}",
    r"No module named '(\w+)": "the build imports `{0}`: add it, as in `--build-requires {0}`",
    r"unable to detect version": "set the version with `--env SETUPTOOLS_SCM_PRETEND_VERSION=...`",
    r"fatal error: (\S+): No such file": "the header `{0}` is missing: " + TOOL,
    r"cannot find -l([\w.+-]+)|Could NOT find (\w+)|configuration file provided by \"(\w+)": (
        "the library `{0}` is missing: " + TOOL
    ),
    r"(?m)([\w.+-]+): (?:command )?not found$|No such file or directory: '([\w+-]+)'"
    r"|command '([\w+-]+)' failed: No such|(\w+) must be installed": (
        "`{0}` is missing. If it is a program, " + TOOL
    ),
}
printed: list[str] = []


def fail(message: str) -> NoReturn:
    sys.exit(f"vbake: {message}")


def run(
    command: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
) -> None:
    variables = {**os.environ, **(extra_environ or {})}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, env=variables, **pipes) as process:  # type: ignore[call-overload]
        for line in process.stdout:
            printed.append(line.decode(errors="replace"))
            del printed[:-500]
            print(printed[-1], end="", flush=True)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def pip_install(requirements: list[str]) -> None:
    if subprocess.run([*PIP_INSTALL, *requirements], check=False).returncode:
        fail(f"pip cannot install these beside the image's torch: {', '.join(requirements)}")
    importlib.invalidate_caches()


def require(requirements: Iterable[str]) -> None:
    """Leaves torch as it is, whichever version the project builds its own releases with."""
    wanted = sorted(each for each in requirements if not re.match(r"(?i)torch(?![\w.-])", each))
    if any(any(importlib.import_module("build").check_dependency(each)) for each in wanted):
        pip_install(wanted)


def offer_cmake() -> None:
    """Its first call installs it, as many a project's wheel does not use its CMakeLists.txt."""
    script = HERE / "on-demand/cmake"
    real = shlex.quote(f"{HERE}/venv/bin/cmake")
    install = shlex.join([*PIP_INSTALL, "cmake<4"])  # Version 4 refuses many an old project.
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\n[ -e {real} ] || {install} >&2 </dev/null\nexec {real} "$@"\n')
    script.chmod(0o755)
    os.environ["PATH"] += f":{script.parent}"


def note_compiler_calls() -> None:
    """Puts a script before each compiler, as a backend may pack a wheel that it did not build."""
    folder = HERE / "compilers"
    folder.mkdir()
    # A link to ccache runs the next compiler of its name on PATH, which must not be the script.
    own = shlex.quote(f":{folder}:")
    leave_path = (
        f"own={own} PATH=:$PATH:; while :; do case $PATH in"
        ' *"$own"*) PATH=${PATH%%"$own"*}:${PATH#*"$own"} ;; *) break ;; esac; done;'
        " PATH=${PATH#:}; PATH=${PATH%:}"
    )
    chosen = {name: os.environ.get(name, "") for name in ("CC", "CXX")}
    for compiler in [*COMPILERS, *chosen.values()]:
        if real := shutil.which(compiler):
            script = folder / Path(compiler).name
            note = (
                f'case " $* " in *" -o "* | *" -c "*) : >{shlex.quote(str(COMPILER_CALLS))} ;; esac'
            )
            script.write_text(f'#!/bin/sh\n{note}\n{leave_path}\nexec {shlex.quote(real)} "$@"\n')
            script.chmod(0o755)
    os.environ.update({name: Path(it).name for name, it in chosen.items() if shutil.which(it)})
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def age_old_outputs() -> None:
    """setuptools would pack a library from the checkout that is no older than its sources."""
    for folder, _, names in os.walk("project"):
        for name in filter(OUTPUT.search, names):
            os.utime(Path(folder, name), (YEAR_1980, YEAR_1980), follow_symlinks=False)


def activate_environment() -> None:
    """The compile cache's shims stay first, as they run whatever follows them."""
    folders = os.get_exec_path()
    position = int(folders[0] == os.environ.get("VBAKE_COMPILER_SHIMS"))
    folders.insert(position, f"{HERE}/venv/bin")
    os.environ["PATH"] = os.pathsep.join(folders)
    os.environ["VIRTUAL_ENV"] = sys.prefix
    if hook := os.environ.get("VBAKE_COMPILER_PTH"):
        shutil.copy(hook, sysconfig.get_path("purelib"))


def name_gpu_toolkits() -> None:
    """torch would take the folder of a script that stands before the compiler for the toolkit."""
    folders = [it for it in os.get_exec_path() if it != os.environ.get("VBAKE_COMPILER_SHIMS")]
    for vendor, compiler in ("CUDA", "nvcc"), ("ROCM", "hipcc"):
        found = shutil.which(compiler, path=os.pathsep.join(folders))
        if found and f"{vendor}_PATH" not in os.environ:
            os.environ.setdefault(f"{vendor}_HOME", str(Path(found).resolve().parents[1]))


def show_image_packages() -> None:
    """For builds that seek torch and the like in their own environment's folder."""
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin:
        Path(sysconfig.get_path("platlib"), "torch").symlink_to(Path(torch.origin).parent)
    prefixes = [os.environ.get("CMAKE_PREFIX_PATH"), *sys.path]
    os.environ["CMAKE_PREFIX_PATH"] = ":".join(filter(None, prefixes))


def build() -> str:
    if not importlib.util.find_spec("build"):
        pip_install(["build"])
    frontend = importlib.import_module("build")
    setup = Path("project/setup.py")
    if setup.exists() and b"pkg_resources" in setup.read_bytes():
        require(["setuptools<80"])
    try:
        builder = frontend.ProjectBuilder("project", runner=run)
        require([*builder.build_system_requires, *os.environ["VBAKE_BUILD_REQUIRES"].splitlines()])
        require(builder.get_requires_for_build("wheel"))
        if any(Path("project").glob("**/CMakeLists.txt")) and not shutil.which("cmake"):
            offer_cmake()
        return str(builder.build("wheel", "dist"))
    except (frontend.BuildException, frontend.BuildBackendException) as error:
        print(error, flush=True)
    # The last thing to go wrong is the likeliest cause.
    output = "".join(printed)
    found = [(match, text) for each, text in ADVICE.items() for match in re.finditer(each, output)]
    if not found:
        fail("the project's build backend failed, as shown above")
    match, advice = max(found, key=lambda pair: pair[0].start())
    fail(advice.format(*filter(None, match.groups())))


def unpack(wheel: str) -> None:
    has_native_code = False
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, "wheel"))
            if path.is_file():
                path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
                with path.open("rb") as file:
                    has_native_code |= file.read(4) == b"\x7fELF"
    switch = (
        "look in its build files for the variable that makes it compile, and set it with `--env`"
    )
    if not has_native_code:
        fail(f"the project's wheel has no native code. If it should, {switch}")
    if not COMPILER_CALLS.exists():
        fail(f"nothing was compiled: the backend downloaded or copied a ready-made wheel; {switch}")


sys.path[:] = filter(None, sys.path)
activate_environment()
age_old_outputs()
show_image_packages()
name_gpu_toolkits()
note_compiler_calls()
unpack(build())
