"""A test's `sitecustomize`: the installed wheel wins over any copy of its source on sys.path."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

SITE = os.path.dirname(__file__)
NAMES = set(os.environ.get("VBAKE_WHEEL_NAMES", "").split()) - {"test", "tests"}


class InstalledFirst:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [SITE]) if name in NAMES else None
        return spec if spec and spec.loader else None


sys.meta_path.insert(0, InstalledFirst)
