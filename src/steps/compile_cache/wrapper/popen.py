"""Run by a build's own Python as it starts. It sends that Python's GPU compiles to the launcher.

Without ninja, torch's `BuildExtension` starts nvcc or hipcc by its full path, and takes no other.
"""

import os
import subprocess
from collections.abc import Callable

COMPILERS = ("/nvcc", "/hipcc")
LAUNCHER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "launcher")
start: Callable[..., None] = subprocess.Popen.__init__


def start_through_launcher(self: object, args: object, *others: object, **options: object) -> None:
    is_plain = not (others or options.get("executable") or options.get("shell"))
    if is_plain and isinstance(args, list) and "-c" in args and str(args[0]).endswith(COMPILERS):
        args = [LAUNCHER, *args]
    start(self, args, *others, **options)


subprocess.Popen.__init__ = start_through_launcher  # type: ignore[method-assign]
