"""One compile through ccache, which calls back to preprocess and, on a miss, to compile.

Both callbacks work from the build's own command line, and ignore the one that ccache gives them.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import command as commands
import names
import preprocessed
import reasons
import toolchain
from command import Command
from state import (
    CALLS,
    CHANGED,
    ENTRIES,
    ROOT,
    SCRATCH,
    Uncacheable,
    digest,
    digest_of,
    read_json,
    settings,
    shown,
    stamp,
    write_json,
)
from toolchain import Plan

# Names the folder in which the processes of one compile leave files for each other.
CALL_FOLDER = "VBAKE_COMPILE_FOLDER"
DIGESTS = SCRATCH / "digests.json"
READS_OTHER_FILES = re.compile(rb'#\s*embed\b|__has_embed|\.(incbin|include)\s*\\"')
# An error in the source, which would be the same without a precompiled header.
SOURCE_ERROR = re.compile(rb":\d+:\d+: error: (?!.*-Werror)")


def through_ccache(argv: list[str]) -> int | None:
    """The exit code, or nothing if the compiler has yet to be run."""
    command = commands.parse(argv)
    if not command:
        return None
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(dir=settings()["temporary"]) as folder:
            code, call = ask_ccache(command, toolchain.plan(command), Path(folder))
    except Exception as error:
        reason = str(error) if isinstance(error, Uncacheable) else f"the cache failed: {error!r}"
        code, call = run(argv), {"outcome": "uncacheable", "reason": reason}
    call.update(file=shown(command.source), seconds=round(time.monotonic() - began, 3))
    with suppress(OSError), CALLS.open("a") as calls:
        calls.write(json.dumps(call) + "\n")
    return code


def run(argv: list[str]) -> int:
    code = subprocess.call(argv)
    return 128 - code if code < 0 else code


def ask_ccache(command: Command, plan: Plan, folder: Path) -> tuple[int, dict[str, object]]:
    write_json(folder / "request", [command, plan])
    variables = {name: it for name, it in os.environ.items() if not name.startswith("CCACHE_")}
    variables |= {
        CALL_FOLDER: str(folder),
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_DIR": str(ENTRIES),
        "CCACHE_TEMPDIR": str(folder.parent),
        "CCACHE_MAXSIZE": "0",
        "CCACHE_NOSTATS": "1",
        "CCACHE_" + settings()["inode_cache"]: "1",
        "CCACHE_COMPILERTYPE": "gcc",
        "CCACHE_COMPILERCHECK": "string:"
        + digest_of(settings()["revision"], plan.programs, plan.arguments, command.argv[1:]),
        "CCACHE_PREFIX_CPP": str(ROOT / "preprocess"),
        "CCACHE_PREFIX": str(ROOT / "compile"),
    }
    # ccache refuses the flags that it knows to be unsafe, but misreads many of those for GPUs.
    flags = ["-c", "-x", "c++"] if plan.is_for_gpu else command.flags
    # It hashes `-I` only to decide whether it may skip the preprocessor.
    guard = f"-I/{names.of_search_path(command, plan)}"
    argv = [command.compiler, *flags, guard, *command.dependency_flags, command.source]
    argv = [settings()["ccache"], *argv, "-o", command.output]
    answer = subprocess.run(argv, env=variables, capture_output=True)

    compiled = read_json(folder / "compiled")
    if answer.returncode and not (compiled and compiled["code"]):
        raise Uncacheable(f"ccache failed with exit code {answer.returncode}")
    sys.stdout.buffer.write(answer.stdout)
    sys.stderr.buffer.write(answer.stderr)
    return (compiled.pop("code"), compiled) if compiled else (0, {"outcome": "hit"})


def request() -> tuple[Path, Command, Plan]:
    folder = Path(os.environ[CALL_FOLDER])
    # The compiler may be a script that calls a ccache of its own.
    for name in [name for name in os.environ if name.startswith("CCACHE_")]:
        del os.environ[name]
    os.environ["CCACHE_DISABLE"] = "1"
    command, plan = read_json(folder / "request")
    return folder, Command(*command), Plan(*plan)


def run_preprocess(arguments: list[str]) -> int:
    """Prints what ccache is to hash: the source as each target sees it, and its files' digests.

    The digests are for what preprocessing drops and an object can hold, such as column numbers.
    """
    folder, command, plan = request()
    # A compile with a precompiled header would not list the same dependencies.
    extra = command.dependency_flags if plan.driver == "gcc" else []
    text = b""
    for argv in plan.preprocessors:
        text += subprocess.run([*argv, *extra], stdout=subprocess.PIPE, check=True).stdout
    paths = {command.source, *preprocessed.included_files(text)}
    files = installed_digests([it for it in paths if not preprocessed.is_own(it, command.source)])
    for path in paths - set(files):
        content = Path(path).read_bytes()
        files[path] = digest(content)
        if READS_OTHER_FILES.search(content) or os.path.exists(path + ".gch"):
            write_json(folder / "refusal", f"`{shown(path)}` embeds a file or is precompiled")
            return 1
    (folder / "preprocessed").write_bytes(text)
    write_json(folder / "files", files)
    CHANGED.touch()

    text += b"\n%b\n" % digest_of(files).encode()
    if "-o" in arguments:
        Path(arguments[arguments.index("-o") + 1]).write_bytes(text)
    else:
        sys.stdout.buffer.write(text)
    return 0


def installed_digests(paths: list[str]) -> dict[str, str]:
    """Each file of a project includes the same thousands, which are read once for each job."""
    known = read_json(DIGESTS) or {}
    stamps = {path: stamp(path) for path in paths}
    new = {it: digest(Path(path).read_bytes()) for path, it in stamps.items() if it not in known}
    if new:
        known |= new
        write_json(DIGESTS, known)
    return {path: known[it] for path, it in stamps.items()}


def run_compile(_: list[str]) -> int:
    """The one place where a cacheable file is really compiled."""
    folder, command, plan = request()
    refusal = read_json(folder / "refusal") or "ccache refuses it, or it does not preprocess"
    call: dict[str, object] = {"outcome": "uncacheable", "reason": refusal}
    header = None
    if files := read_json(folder / "files"):
        import headers

        call = {"outcome": "miss"}
        with suppress(Exception):
            call["reason"] = reasons.explain_and_record(command, plan, files)
        with suppress(OSError, subprocess.SubprocessError, Uncacheable):
            text = (folder / "preprocessed").read_bytes()
            is_new = call.get("reason") == reasons.NEW
            header = headers.find_or_make(command, plan, text, files, is_new)

    code = compile_with(header, command) if header else None
    call["precompiled_header"] = code is not None
    if code is None:
        code = run(command.argv)
    write_json(folder / "compiled", {**call, "code": code})
    return code


def compile_with(header: Path, command: Command) -> int | None:
    """The exit code, or nothing after a failure that the header may have caused."""
    argv = [command.compiler, *command.flags, "-include", str(header), command.source]
    answer = subprocess.run([*argv, "-o", command.output], stderr=subprocess.PIPE)
    if answer.returncode and not SOURCE_ERROR.search(answer.stderr):
        return None
    sys.stderr.buffer.write(answer.stderr)
    return answer.returncode
