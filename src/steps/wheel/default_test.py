"""Imports each top-level package of the installed wheel, and loads the libraries in argv."""

import ctypes
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

SITE = Path(os.environ["VBAKE_WHEEL_DIR"])
# What a project packs by accident, and cannot be imported without its test requirements.
NOT_IMPORTED = {"benchmarks", "conftest", "docs", "examples", "setup", "test", "tests"}


def packages(name: str) -> Iterator[str]:
    """`name`, or the packages in it if it is only a namespace."""
    folder = SITE.joinpath(*name.split("."))
    if not folder.is_dir() or (folder / "__init__.py").exists():
        yield name
        return
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and inner.name.isidentifier():
            yield from packages(f"{name}.{inner.name}")


def loads_alone(library: str) -> bool:
    """In a process of its own, as two builds for different processors may define one operator."""
    child = os.fork()
    if child == 0:
        try:
            ctypes.CDLL(str(SITE / library))
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


if importlib.util.find_spec("torch"):
    importlib.import_module("torch")
# One may count on its package to have loaded another first.
postponed = [library for library in sys.argv[1:] if not loads_alone(library)]
for top in sorted(set(os.environ["VBAKE_WHEEL_NAMES"].split()) - NOT_IMPORTED):
    for package in packages(top):
        importlib.import_module(package)
        print(f"imported {package}", flush=True)
for library in postponed:
    ctypes.CDLL(str(SITE / library))
print(f"native libraries loaded: {len(sys.argv) - 1}")
