"""Precompiles the installed headers that a file begins with, and keeps them for other files.

A header is used only if the compiler then reads the same lines from the same places as it would
without. Only GCC's objects are the same with one, and only without debug information.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import preprocessed
import toolchain
from command import Command
from preprocessed import Line
from state import SCRATCH, digest, digest_of, locked, once_per_job, read_json, settings, write_json
from toolchain import Plan

FEWEST_LINES = 30_000
# A last include with less than this share of the lines is left out, so that more files match.
SMALLEST_SHARE = 0.05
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
    lines: list[Line]


def find_or_make(command: Command, plan: Plan, text: bytes, files: dict[str, str]) -> Path | None:
    """The header for `-include`, given the preprocessed `text` and the digests of its `files`."""
    is_suitable = plan.driver == "gcc" and not plan.has_debug_info
    if (
        not is_suitable
        or command.source.endswith(".c")
        or any(map(UNSUITABLE.match, command.flags))
    ):
        return None
    lines = list(preprocessed.lines(text))
    prefix = find_prefix(command.source, lines)
    if len(prefix.lines) < FEWEST_LINES or leaves_pragmas_open(prefix.lines):
        return None

    flags = [flag for flag in command.flags if not PER_LIBRARY.fullmatch(flag)]
    shared = toolchain.plan(Command(command.argv, "any.cpp", "any.o", flags, []))
    installed = {line.file for line in prefix.lines}
    key = digest_of(
        [shared.programs, shared.arguments, digest(prefix.includes)],
        digest(b"\n".join(line.text for line in prefix.lines)),
        {file: files.get(file) for file in installed},
    )
    header = Path(settings()["headers"], key, "prefix.h")
    with locked(key):
        is_ready = is_whole(header) or make(header, prefix, [command.compiler, *flags])
    if is_ready and remainder(command, header) == code(lines)[len(prefix.lines) :]:
        return header
    return None


def code(lines: list[Line]) -> list[Line]:
    return [line for line in lines if not line.text.startswith(b"#include")]


def find_prefix(source: str, lines: list[Line]) -> Prefix:
    includes: list[tuple[bytes, list[Line]]] = []
    for line in lines:
        is_own = preprocessed.is_own(line.file, source)
        if line.text.startswith(b"#include"):
            if is_own:
                includes.append((line.text, []))
            elif includes:
                includes[-1][1].append(line)
        elif is_own or not includes:
            break
        else:
            includes[-1][1].append(line)
    # What is left out here names the project's own headers, or ones that were read already.
    found = [(directive, code(lines)) for directive, lines in includes if lines]
    total = sum(len(lines) for _, lines in found)
    while found and len(found[-1][1]) <= total * SMALLEST_SHARE:
        found.pop()
    text = b"".join(directive + b"\n" for directive, _ in found)
    return Prefix(text, [line for _, lines in found for line in lines])


def leaves_pragmas_open(lines: list[Line]) -> bool:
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


def make(header: Path, prefix: Prefix, compiler: list[str]) -> bool:
    """Making one costs more than a compile, so the first file to want it goes without."""
    folder, tried = header.parent, SCRATCH / f"{header.parent.name}.tried"
    if not folder.exists():
        folder.mkdir()
        return False
    if tried.exists() or not make_room(folder.parent):
        return False
    tried.touch()
    header.write_bytes(prefix.includes)
    argv = [*compiler, "-x", "c++-header", str(header)]
    # They differ if a `#define` above the includes matters to them.
    alone = subprocess.run([*argv, "-E"], capture_output=True).stdout
    if list(preprocessed.lines(alone)) != prefix.lines:
        return False
    draft, compiled = folder / "draft", header.with_suffix(".h.gch")
    if subprocess.run([*argv, "-o", str(draft)], capture_output=True).returncode:
        draft.unlink(missing_ok=True)
        return False
    draft.replace(compiled)
    write_json(folder / "checksum", once_per_job("sum", str(compiled), checksum))
    return True


def make_room(headers: Path) -> bool:
    """Removes the least recently used headers, but none that this run has used."""
    with locked("headers"):
        folders = sorted(headers.iterdir(), key=lambda folder: folder.stat().st_mtime)
        sizes = {it: sum(file.stat().st_size for file in it.iterdir()) for it in folders}
        for folder in folders:
            is_in_use = (SCRATCH / f"{folder.name}.lock").exists()
            if sum(sizes.values()) >= SIZE_LIMIT and not is_in_use:
                shutil.rmtree(folder)
                del sizes[folder]
        return sum(sizes.values()) < SIZE_LIMIT and shutil.disk_usage(headers).free > DISK_TO_LEAVE


def remainder(command: Command, header: Path) -> list[Line] | None:
    """What the compiler reads after the header, if it takes the precompiled one."""
    argv = [command.compiler, *command.flags, "-include", str(header), command.source]
    text = subprocess.run([*argv, "-E", "-fpch-preprocess"], capture_output=True).stdout
    lines = list(preprocessed.lines(text))
    return lines[1:] if lines and b"pch_preprocess" in lines[0].text else None
