"""Stands between a build and its compilers, and leaves alone all but a compile of one file."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import slots
from state import ROOT, SCRATCH, SHIMS

COMPILER = re.compile(r"(.+-)?(cc|c\+\+|gcc|g\+\+|(amd)?clang(\+\+)?)(-[\d.]+)?")
# Unless one of these variables is set, builds find the toolkit by where its compiler is on PATH.
TOOLKIT_VARIABLES = {"nvcc": ["CUDA_HOME", "CUDA_PATH"], "hipcc": ["ROCM_HOME", "ROCM_PATH"]}
LAUNCHER = ROOT / "launcher"
# Set for all that a compiler starts, such as the gcc under nvcc. It holds `later_folders`.
NESTED = "VBAKE_IN_COMPILER"


def write_script(path: Path, *arguments: str) -> str:
    """Writes a program that runs this wrapper with `arguments` before its own."""
    command = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).parent), *arguments])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return str(path)


def write_pth() -> str:
    """For a build's `site-packages`, where it may outlast the cache."""
    path, hook = ROOT / "vbake-compile-cache.pth", str(Path(__file__).with_name("popen.py"))
    path.write_text(f"import os, runpy; os.path.exists({hook!a}) and runpy.run_path({hook!a})\n")
    return str(path)


def install() -> dict[str, str]:
    """Writes the shims, and gives the variables that lead a build to them."""
    names = {"ninja"}
    names.update(name for name, any_of in TOOLKIT_VARIABLES.items() if any(map(os.getenv, any_of)))
    for folder in os.get_exec_path():
        with suppress(OSError):
            names.update(filter(COMPILER.fullmatch, os.listdir(folder)))
    for name in filter(find, names):
        write_script(SHIMS / name, *(["ninja"] if name == "ninja" else ["call", name]))

    variables = {"PATH": os.pathsep.join([str(SHIMS), *os.get_exec_path()])}
    variables["VBAKE_COMPILER_SHIMS"] = str(SHIMS)
    write_script(LAUNCHER, "call")
    variables["VBAKE_COMPILER_PTH"] = write_pth()
    for language in ("C", "CXX", "CUDA", "HIP"):
        name = f"CMAKE_{language}_COMPILER_LAUNCHER"
        variables[name] = os.environ.get(name, str(LAUNCHER))
    for name in ("CC", "CXX"):
        program, space, flags = os.environ.get(name, "").partition(" ")
        if os.path.isabs(program) and COMPILER.fullmatch(Path(program).name) and find(program):
            shim = write_script(ROOT / name / Path(program).name, "call", program)
            variables[name] = shim + space + flags
    return variables


def later_folders() -> list[str]:
    """PATH after the shims. Whatever is before them has had its turn, and may have called them."""
    if NESTED in os.environ:
        return os.environ[NESTED].split(os.pathsep)
    folders = os.get_exec_path()
    return without_shims(folders[folders.index(str(SHIMS)) :] if str(SHIMS) in folders else folders)


def without_shims(folders: list[str]) -> list[str]:
    return [folder for folder in folders if folder != str(SHIMS)]


def find(program: str) -> str | None:
    """The real program, past the shims and any links to the image's own ccache."""
    found = [shutil.which(program, path=folder) for folder in later_folders()]
    found += [shutil.which(Path(program).name, path=folder) for folder in later_folders()]
    real = (path for path in found if path and Path(path).resolve().name != "ccache")
    return next((path for path in real if Path(path).parent != SHIMS), None)


def find_or_exit(program: str) -> str:
    found = find(program) if "/" not in program or shutil.which(program) else None
    if not found:
        print(f"{program}: not found", file=sys.stderr)
        sys.exit(127)
    return found


def become(argv: list[str]) -> NoReturn:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(argv[0], argv)


def run_call(arguments: list[str]) -> int:
    """Takes a compiler's whole command line."""
    argv = [find_or_exit(arguments[0]), *arguments[1:]]
    if Path(argv[0]).parent.parent == ROOT:  # The shim for CC or CXX, which knows the compiler.
        become(argv)
    is_nested = NESTED in os.environ
    os.environ[NESTED] = os.pathsep.join(later_folders())
    # The compiler may itself be a wrapper, which runs the first other of its name on PATH.
    os.environ["PATH"] = os.pathsep.join(without_shims(os.get_exec_path()))
    if not is_nested:
        slots.acquire()
    if not is_nested and {"-c", "-dc"}.intersection(argv):
        import cached

        code = cached.through_ccache(argv)
        if code is not None:
            return code
    become(argv)


def run_ninja(arguments: list[str]) -> int:
    """torch's build files name nvcc or hipcc by its full path, so ninja gets an edited copy."""
    if not any(argument.startswith(("-f", "-C")) for argument in arguments):
        with suppress(OSError):
            text = Path("build.ninja").read_bytes()
            text, count = re.subn(rb"(?m)^nvcc = (?=/)", b"nvcc = %b " % bytes(LAUNCHER), text)
            if count and text.startswith(b"ninja_required_version"):
                copy = SCRATCH / f"{os.getpid()}.ninja"
                copy.write_bytes(text)
                arguments = ["-f", str(copy), *arguments]
    become([find_or_exit("ninja"), *arguments])
