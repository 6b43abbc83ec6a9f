"""What the wrapper's processes share: folders, settings and digests."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

Json = Any

ROOT = Path(__file__).parent.parent
SHIMS = ROOT / "bin"
# What vbake keeps between runs: ccache's own folder, and what each file was last compiled from.
KEPT = ROOT / "kept"
ENTRIES = KEPT / "ccache"
RECORDS = KEPT / "records"
# These end with the container.
SETTINGS = ROOT / "settings.json"
CALLS = ROOT / "calls.jsonl"
CHANGED = ROOT / "changed"
SCRATCH = ROOT / "scratch"


class Uncacheable(Exception):
    """Why a file is compiled as if there were no cache."""


@cache
def settings() -> dict[str, str]:
    return dict(json.loads(SETTINGS.read_text()))


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=20).hexdigest()


def digest_of(*values: object) -> str:
    return digest(json.dumps(values, sort_keys=True).encode())


def shown(path: str) -> str:
    """A path as the user knows it."""
    return os.path.abspath(path).removeprefix(settings()["workdir"].rstrip("/") + "/")


def write_json(path: Path, value: object) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def read_json(path: Path) -> Json:
    """Nothing, if the file is absent or damaged."""
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return None


@contextmanager
def locked(name: str) -> Iterator[None]:
    with (SCRATCH / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def stamp(path: str) -> str:
    """Differs once the file is written or replaced."""
    found = os.stat(path)
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns} {os.path.abspath(path)}"


def once_per_job(topic: str, path: str, work: Callable[[str], Json]) -> Json:
    """The result of `work` on a file, which is done again only if the file changes."""
    name = digest_of(topic, stamp(path))
    with locked(name):
        result = read_json(SCRATCH / name)
        if result is None:
            result = work(path)
            write_json(SCRATCH / name, result)
    return result
