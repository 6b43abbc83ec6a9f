"""Asks a compiler's driver what it would run, which its command line alone does not tell.

The answer has the effects of wrapper scripts, specs, variables and `-march=native`, and a command
for each GPU target.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from typing import NamedTuple

from command import Command
from state import SCRATCH, Uncacheable, digest_of, once_per_job

# With these, a compile reads or writes files that the preprocessor does not show.
UNSUPPORTED = re.compile(
    r"@|-P$|-Wp,-M|-Wa,-a|--?(keep|save-temps|coverage|serialize-diag|time$)|-gsplit-dwarf|-MJ"
    r"|-include-pch|-aux-info|-f(profile-(?!update)|auto-profile|branch-probabilities|test-coverage"
    r"|plugin|modules|module-file|dump-|stack-usage|callgraph-info|time-trace|opt-info"
    r"|save-optimization|preprocessed|directives-only)"
)
INCLUDE_FLAG = re.compile(r"(?:-I|-iquote|-idirafter|-[\w-]*isystem)(.*)")
CLANG_ACTIONS = {"-emit-obj", "-emit-llvm", "-emit-llvm-bc", "-S"}


class Plan(NamedTuple):
    driver: str
    is_for_gpu: bool
    has_debug_info: bool
    # Digests of the programs' bytes, and of their arguments.
    programs: str
    arguments: str
    include_folders: list[str]
    # Commands that print the preprocessed source: one for the host, and one for each GPU target.
    preprocessors: list[list[str]]


def plan(command: Command) -> Plan:
    refuse_unsupported(command.flags)
    argv = [command.compiler, *command.flags, command.source, "-o", command.output]
    is_nvcc = os.path.basename(command.compiler) == "nvcc"
    with tempfile.TemporaryDirectory(dir=SCRATCH) as temporary:
        steps = nvcc_steps(argv, temporary) if is_nvcc else driver_steps(argv, temporary)
    words = [word for step in steps for word in step]
    refuse_unsupported(words)

    if is_nvcc:
        driver, preprocessors = "nvcc", [without_output(step) for step in steps if "-E" in step]
    elif "-cc1" in words:
        driver = "clang"
        preprocessors = [clang_preprocessor(step) for step in steps if "-cc1" in step]
    else:
        driver = "gcc"
        preprocessors = [[command.compiler, *command.flags, "-E", "-dI", command.source]]
    is_known = driver != "gcc" or any(re.search(r"/cc1(plus)?$", step[0]) for step in steps)
    if not (is_known and preprocessors):
        raise Uncacheable("its compiler is not one that the cache knows")

    levels = [word for word in words if re.match(r"-g(?!no)|-debug-info-kind", word)]
    has_debug_info = bool(levels) and levels[-1] != "-g0"
    folder = os.getcwd() if has_debug_info or is_nvcc else None
    varying = (
        re.escape(temporary) + r"[^,]*|tmpxft_\w+|-f\w+-compilation-dir=" + re.escape(os.getcwd())
    )
    steady = [re.sub(varying, "", word) for word in words]
    # Such as bitcode libraries, and lists for a sanitizer.
    named = {word.rpartition("=")[2] for word in words}
    named -= {command.source, command.output, os.path.abspath(command.source)}
    named -= {os.path.basename(command.source), os.path.basename(command.output)}
    programs = [command.compiler, *(step[0] for step in steps)]
    files = [once_per_job("file", it, file_digest) for it in named if os.path.isfile(it)]
    return Plan(
        driver,
        is_nvcc or "-fcuda-is-device" in words or "-aux-triple" in words,
        has_debug_info,
        digest_of([program_digest(program) for program in programs]),
        digest_of(steady, sorted(files), folder),
        include_folders(words),
        preprocessors,
    )


def refuse_unsupported(words: list[str]) -> None:
    for word in filter(UNSUPPORTED.match, words):
        raise Uncacheable(f"it is compiled with `{word.partition('=')[0]}`")


def ask(argv: list[str], temporary: str) -> list[str]:
    variables = {**os.environ, "TMPDIR": temporary, "LC_ALL": "C"}
    answer = subprocess.run(argv, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
    if answer.returncode:
        raise Uncacheable("its compiler does not say what it would run")
    return os.fsdecode(answer.stderr).splitlines()


def driver_steps(argv: list[str], temporary: str) -> list[list[str]]:
    lines = ask([*argv, "-###"], temporary)
    return [shlex.split(line) for line in lines if re.match(r" [^ (]", line)]


def nvcc_steps(argv: list[str], temporary: str) -> list[list[str]]:
    variables: dict[str, str] = {}
    steps = []
    for line in ask([*argv, "--dryrun"], temporary):
        if setting := re.fullmatch(r"#\$ (\w+)=(.*)", line):
            variables[setting[1]] = setting[2]
        elif re.match(r"#\$ (?!rm |-- )", line):
            program, *arguments = shlex.split(line[3:])
            program = re.sub(r"\$(\w+)", lambda name: variables.get(name[1], ""), program)
            steps.append([shutil.which(program, path=variables.get("PATH")) or program, *arguments])
    # The last step is the host compiler's, which is a driver too.
    host = [os.devnull if word.startswith(temporary) else word for word in steps[-1]]
    return steps + [step for step in driver_steps(host, temporary) if "-E" not in step]


def without_output(step: list[str]) -> list[str]:
    position = step.index("-o")
    return step[:position] + step[position + 2 :]


def clang_preprocessor(step: list[str]) -> list[str]:
    return [word for word in without_output(step) if word not in CLANG_ACTIONS] + ["-E"]


def include_folders(words: list[str]) -> list[str]:
    flags = zip(map(INCLUDE_FLAG.fullmatch, words), [*words[1:], ""])
    return [flag[1] or following for flag, following in flags if flag]


def file_digest(path: str) -> str:
    hashed = hashlib.blake2b(digest_size=20)
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            hashed.update(chunk)
    return hashed.hexdigest()


def program_digest(program: str) -> list[str]:
    """Of the program and its libraries, as nearly all of clang is in those."""
    path = shutil.which(program)
    if not path:
        raise Uncacheable(f"its compiler runs `{program}`, which is not on PATH")
    files = [path, *once_per_job("libraries", path, libraries)]
    return [once_per_job("file", os.path.realpath(file), file_digest) for file in files]


def libraries(program: str) -> list[str]:
    if not shutil.which("ldd"):
        return []
    listed = subprocess.run(["ldd", os.path.realpath(program)], capture_output=True).stdout
    return re.findall(r"=> (/.*) \(0x", os.fsdecode(listed))
