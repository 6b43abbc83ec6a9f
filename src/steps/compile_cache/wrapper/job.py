"""What vbake runs before and after a job's script. Each prints its answer as JSON."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import names
import shims
from state import (
    CALLS,
    CHANGED,
    ENTRIES,
    KEPT,
    RECORDS,
    ROOT,
    SCRATCH,
    SETTINGS,
    digest,
    read_json,
    settings,
    write_json,
)

OLDEST_CCACHE = (4, 7)
# Before this, ccache's inode cache could miss a quick edit, or hang.
OLDEST_INODE_CACHE = (4, 8)
TEMPORARY_BYTES = 4 << 30
ABANDONED_SECONDS = 24 * 3600
# The time of each file that came from the store, until ccache or the wrapper uses or replaces it.
RESTORED = 1_000_000_000
AGES = KEPT / "ages.json"
# Entries that a run did not use may take twice the room of those that it did, and this much more.
SPARE_BYTES = 64 << 20


def run_begin(arguments: list[str]) -> None:
    """Prints the script's variables, or nothing if vbake has to bring a ccache first."""
    image, headers = arguments
    candidates = filter(None, [str(ROOT / "ccache"), shutil.which("ccache")])
    ccache = next((it for it in candidates if version_of(it) >= OLDEST_CCACHE), None)
    if not ccache:
        print(json.dumps(None))
        return
    for folder in (ENTRIES, RECORDS, SCRATCH, Path(headers)):
        folder.mkdir(parents=True, exist_ok=True)
    for file in files():
        os.utime(file, (RESTORED, RESTORED))
    sources = sorted(Path(__file__).parent.glob("*.py"))
    chosen = {
        "ccache": ccache,
        "headers": headers,
        "image": image,
        "inode_cache": "INODECACHE" if version_of(ccache) >= OLDEST_INODE_CACHE else "NOINODECACHE",
        "inputs": names.of_inputs(os.getcwd()),
        "revision": digest(b"".join(map(Path.read_bytes, sources))),
        "temporary": make_temporary_folder(Path(headers, "tmp")),
        "workdir": os.getcwd(),
    }
    write_json(SETTINGS, chosen)
    for callback in ("preprocess", "compile"):
        shims.write_script(ROOT / callback, callback)
    variables = shims.install()
    subprocess.run([shims.LAUNCHER, "/bin/sh", "-c", ":"], check=True)
    print(json.dumps(variables))


def version_of(ccache: str) -> tuple[int, int]:
    with suppress(OSError):
        printed = subprocess.run([ccache, "--version"], capture_output=True).stdout
        if version := re.match(rb"ccache version (\d+)\.(\d+)", printed):
            return int(version[1]), int(version[2])
    return 0, 0


def make_temporary_folder(in_volume: Path) -> str:
    """For this run alone, as ccache's inode cache is kept there.

    That spares each compile from reading the same thousands of headers. ccache will not keep it on
    a container's own filesystem.
    """
    with suppress(OSError):
        in_volume.mkdir(exist_ok=True)
        for folder in in_volume.iterdir():
            if folder.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)
        if shutil.disk_usage(in_volume).free > TEMPORARY_BYTES:
            return tempfile.mkdtemp(dir=in_volume)
    return tempfile.mkdtemp(dir=SCRATCH)


def files() -> list[Path]:
    return [path for path in KEPT.rglob("*") if path.is_file()]


def run_end(_: list[str]) -> None:
    """Prints the calls, and whether there is anything new to keep."""
    shutil.rmtree(settings()["temporary"], ignore_errors=True)
    calls = []
    with suppress(FileNotFoundError):
        for line in CALLS.read_text().splitlines():
            with suppress(ValueError):
                calls.append(json.loads(line))
    if CHANGED.exists():
        prune()
    print(json.dumps({"calls": calls, "changed": CHANGED.exists()}))


def prune() -> None:
    """The store keeps no times, so a file holds the number of runs since each entry's last use."""
    before, ages, sizes = read_json(AGES) or {}, {}, {}
    for file in files():
        name, found = str(file.relative_to(KEPT)), file.stat()
        if re.fullmatch(r"\w{30,}", file.name):
            ages[name] = before.get(name, 0) + 1 if found.st_mtime == RESTORED else 0
            sizes[name] = found.st_size
        else:
            file.unlink()
    room = 3 * sum(sizes[name] for name in ages if not ages[name]) + SPARE_BYTES
    for name in sorted(ages, key=ages.__getitem__):
        room -= sizes[name]
        if room < 0:
            (KEPT / name).unlink()
            del ages[name]
    write_json(AGES, ages)
