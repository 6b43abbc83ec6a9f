"""Digests of which files exist.

ccache skips the preprocessor when each file that a compile read last time is unchanged. That
overlooks a new header which hides another, or which `__has_include` finds. So it may skip only
while these digests are unchanged too. When they change, a file is preprocessed, not compiled.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from command import Command
from state import digest, digest_of, settings
from toolchain import Plan

# What a build writes beside its sources, and no source includes.
OUTPUT = re.compile(r"\.(o|d|a|so|pyc|tmp|ninja|ninja_\w+)$|^(\.git|__pycache__)$")
HEADER = re.compile(r"\.(h|hh|hpp|hxx|cuh|inc|inl|ipp|tcc)$")
SEARCH_VARIABLES = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"]
SYSTEM_FOLDERS = ["/usr/include", "/usr/local/include"]
MOST_NAMES = 200_000


def walk(roots: Iterable[str]) -> Iterator[str]:
    pending, seen = sorted(set(roots)), set()
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            found = os.stat(folder)
            if (found.st_dev, found.st_ino) in seen:
                continue
            seen.add((found.st_dev, found.st_ino))
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if entry.is_dir() and not entry.name.startswith((".git", "__pycache__")):
                    pending.append(entry.path)
                elif not OUTPUT.search(entry.name):
                    yield entry.path


def listing(roots: Iterable[str]) -> list[str]:
    """With too many files to list, something that matches no other listing."""
    names = [name for name, _ in zip(walk(roots), range(MOST_NAMES))]
    return names if len(names) < MOST_NAMES else [os.urandom(16).hex()]


def of_inputs(workdir: str) -> str:
    """Covers includes that leave the search path through `..`, and which headers are copies.

    GCC passes over a copy of a `#pragma once` header without naming it, until one is edited.
    """
    names = listing([workdir])
    copies: dict[str, list[str]] = {}
    for name in filter(HEADER.search, names):
        with suppress(OSError):
            copies.setdefault(digest(Path(name).read_bytes()), []).append(name)
    return digest_of(names, [group for group in copies.values() if len(group) > 1])


def of_search_path(command: Command, plan: Plan) -> str:
    roots = [*plan.include_folders, *SYSTEM_FOLDERS, os.path.dirname(command.source) or "."]
    for name in filter(os.getenv, SEARCH_VARIABLES):
        roots += [folder or "." for folder in os.environ[name].split(os.pathsep)]
    if plan.driver != "nvcc" and {"-include", "-imacros"}.intersection(command.flags):
        roots.append(".")
    # The image stands for the folders that are built into the compiler.
    return digest_of(settings()["image"], settings()["inputs"], listing(roots))
