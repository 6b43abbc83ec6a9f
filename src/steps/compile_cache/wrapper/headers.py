"""Precompiles the installed headers that a file begins with, and keeps them for other files.

A header is used only if the compiler then reads the same lines from the same places as it would
without. Only GCC's objects are the same with one, and only without debug information.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import preprocessed
import toolchain
from command import SOURCE, Command
from preprocessed import Span
from state import SCRATCH, digest, digest_of, locked, once_per_job, read_json, settings, write_json
from toolchain import Plan

FEWEST_LINES = 30_000
# A last include with less than this share of the lines is left out, so that more files match.
SMALLEST_SHARE = 0.05
# In a folder with this many sources, the first file's headers are likely to be the others' too.
FEWEST_NEIGHBOURS = 4
SIZE_LIMIT = 3 << 30
DISK_TO_LEAVE = 8 << 30
# These differ between the libraries of a project. If a header reads one, its lines do not match.
PER_LIBRARY = re.compile(r"-D(TORCH_EXTENSION_NAME=.*|\w+_EXPORTS)")
UNSUITABLE = re.compile(r"-(include|imacros|x|flto|frecord-gcc|fsanitize|fopenacc|fcompare-debug)")
HARMLESS_PRAGMA = re.compile(
    rb"#pragma (GCC (diagnostic|unroll|ivdep|novector)|omp (?!requires|.*declare target)"
    rb"|unroll|message|clang|warning|nv_|hd_|region|endregion)"
)


class Prefix(NamedTuple):
    """The installed headers that come before a file's own code."""

    includes: bytes
    spans: list[Span]
    # The rest of the preprocessed file.
    rest: list[Span]


def find_or_make(
    command: Command, plan: Plan, text: bytes, files: dict[str, str], is_new: bool
) -> Path | None:
    """The header for `-include`, given the preprocessed `text` and the digests of its `files`."""
    is_suitable = plan.driver == "gcc" and not plan.has_debug_info
    if (
        not is_suitable
        or command.source.endswith(".c")
        or any(map(UNSUITABLE.match, command.flags))
    ):
        return None
    prefix = find_prefix(command.source, preprocessed.spans(text))
    if count_lines(prefix.spans) < FEWEST_LINES:
        return None

    flags = [flag for flag in command.flags if not PER_LIBRARY.fullmatch(flag)]
    shared = toolchain.plan(Command(command.argv, "any.cpp", "any.o", flags, []))
    key = digest_of(
        [shared.programs, shared.arguments, digest(prefix.includes)],
        digest(b"".join(b"\n# %d\n%b" % (span.number, span.text) for span in prefix.spans)),
        [(span.file, files.get(span.file)) for span in prefix.spans],
    )
    header = Path(settings()["headers"], key, "prefix.h")
    with locked(key):
        is_ready = is_whole(header)
        is_due = not is_ready and is_worth_making(header, command.source, is_new)
    # Other files compile plainly meanwhile, which is sooner done than the header.
    if is_due:
        is_ready = make(header, prefix, [command.compiler, *flags])
    if is_ready and remainder(command, header) == preprocessed.code(prefix.rest):
        return header
    return None


def count_lines(spans: list[Span]) -> int:
    return sum(span.text.count(b"\n") + 1 for span in spans)


def find_prefix(source: str, spans: list[Span]) -> Prefix:
    # Each directive of the project's, and the positions of the installed spans that it brings.
    includes: list[tuple[bytes, list[int]]] = []
    for position, span in enumerate(spans):
        if preprocessed.is_own(span.file, source):
            if preprocessed.code([span]):
                break
            includes += [(line.text, []) for line in preprocessed.lines([span])]
        elif includes:
            includes[-1][1].append(position)
        else:
            break
    # What is left out here names the project's own headers, or ones that were read already.
    found = [(directive, brought) for directive, brought in includes if brought]
    sizes = [count_lines([spans[position] for position in brought]) for _, brought in found]
    while found and sizes[len(found) - 1] <= sum(sizes) * SMALLEST_SHARE:
        found.pop()
    positions = [position for _, brought in found for position in brought]
    return Prefix(
        b"".join(directive + b"\n" for directive, _ in found),
        [spans[position] for position in positions],
        spans[max(positions, default=-1) + 1 :],
    )


def leaves_pragmas_open(lines: list[Span]) -> bool:
    """A precompiled header does not carry the state that pragmas such as `pack` set."""
    depth = 0
    for line in lines:
        if line.text.startswith(b"#pragma") and not HARMLESS_PRAGMA.match(line.text):
            change = (b"push" in line.text) - (b"pop" in line.text)
            if not change and not depth:
                return True
            depth += change
    return depth != 0


def is_whole(header: Path) -> bool:
    compiled = header.with_suffix(".h.gch")
    if not compiled.exists():
        return False
    if read_json(header.with_name("checksum")) != once_per_job("sum", str(compiled), checksum):
        compiled.unlink()
        return False
    os.utime(header.parent)
    return True


def checksum(path: str) -> str:
    argv = [settings()["ccache"], "--checksum-file", path]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def is_first_time(topic: str) -> bool:
    """In this run of the job."""
    try:
        (SCRATCH / digest_of("first time", topic)).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def is_worth_making(header: Path, source: str, is_new: bool) -> bool:
    """Making one costs more than a compile, so there must be a sign that it will be used again."""
    was_wanted = header.parent.exists()
    header.parent.mkdir(exist_ok=True)
    folder = Path(source).absolute().parent
    # The neighbours of a file that was compiled before are likely to be hits.
    is_first = is_new and is_first_time(str(folder))
    has_neighbours = sum(map(bool, map(SOURCE.fullmatch, os.listdir(folder)))) >= FEWEST_NEIGHBOURS
    return (was_wanted or (is_first and has_neighbours)) and is_first_time(str(header))


def make(header: Path, prefix: Prefix, compiler: list[str]) -> bool:
    folder, lines = header.parent, preprocessed.code(prefix.spans)
    if leaves_pragmas_open(lines) or not make_room(folder.parent):
        return False
    with (folder / "lock").open("w") as lock:
        # Another run of this job has the same volume.
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        header.write_bytes(prefix.includes)
        argv = [*compiler, "-x", "c++-header", str(header)]
        # They differ if a `#define` above the includes matters to them.
        alone = subprocess.run([*argv, "-E"], capture_output=True).stdout
        if preprocessed.code(preprocessed.spans(alone)) != lines:
            return False
        draft, compiled = folder / "draft", header.with_suffix(".h.gch")
        if subprocess.run([*argv, "-o", str(draft)], capture_output=True).returncode:
            draft.unlink(missing_ok=True)
            return False
        with locked(folder.name):
            draft.replace(compiled)
            write_json(folder / "checksum", once_per_job("sum", str(compiled), checksum))
    return True


def make_room(headers: Path) -> bool:
    """Removes the least recently used headers, but none that this run has used."""
    with locked("headers"):
        folders = sorted(headers.glob("[0-9a-f]*"), key=lambda folder: folder.stat().st_mtime)
        sizes = {it: sum(file.stat().st_size for file in it.iterdir()) for it in folders}
        for folder in folders:
            is_in_use = (SCRATCH / f"{folder.name}.lock").exists()
            if sum(sizes.values()) >= SIZE_LIMIT and not is_in_use:
                shutil.rmtree(folder)
                del sizes[folder]
        return sum(sizes.values()) < SIZE_LIMIT and shutil.disk_usage(headers).free > DISK_TO_LEAVE


def remainder(command: Command, header: Path) -> list[Span] | None:
    """What the compiler reads after the header, if it takes the precompiled one."""
    argv = [command.compiler, *command.flags, "-include", str(header), command.source]
    text = subprocess.run([*argv, "-E", "-fpch-preprocess"], capture_output=True).stdout
    lines = list(preprocessed.lines(preprocessed.spans(text)))
    return lines[1:] if lines and b"pch_preprocess" in lines[0].text else None
