"""Reads a preprocessor's output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from state import settings

MARKER = re.compile(rb'\n# (\d+) "(.*)"([ \d]*)(?=\n)')
ENTERED = re.compile(rb'\n# \d+ "([^<].*)" 1\b')


class Span(NamedTuple):
    """One or more lines in a row of one file, and the number of the first."""

    file: str
    number: int
    text: bytes


@cache
def unquote(name: bytes) -> str:
    def character(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]

    return os.fsdecode(re.sub(rb"\\([0-7]{3}|.)", character, name))


def included_files(text: bytes) -> set[str]:
    return set(map(unquote, set(ENTERED.findall(text))))


def spans(text: bytes) -> list[Span]:
    """What lies between the line markers, if it is not blank."""
    parts = MARKER.split(b"\n" + text)
    return [
        Span(unquote(name), int(start), body[1:])
        for start, name, body in zip(parts[1::4], parts[2::4], parts[4::4])
        if body and not body.isspace()
    ]


def lines(found: Iterable[Span]) -> Iterator[Span]:
    """Each line that is not blank, without its indent, which depends on the token before."""
    for file, first, text in found:
        for number, line in enumerate(text.split(b"\n"), first):
            if stripped := line.lstrip():
                yield Span(file, number, stripped)


def code(found: Iterable[Span]) -> list[Span]:
    """The lines without the directives that `-dI` adds."""
    return [line for line in lines(found) if not line.text.startswith(b"#include")]


@cache
def is_own(path: str, source: str) -> bool:
    """Whether a file belongs to the project that `source` does, and so is likely to be edited."""
    path = os.path.abspath(path)
    homes = (settings()["workdir"], os.path.dirname(os.path.abspath(source)))
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    return not is_installed and any(path.startswith(home.rstrip("/") + "/") for home in homes)
