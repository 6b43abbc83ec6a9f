"""Runs the benchmark modules, each in a scratch folder of its own."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

from .frame import Bench, hardware

HELPERS = ("__main__", "frame", "meter")


def main() -> int:
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    modules = [module.name for module in found if module.name not in HELPERS]
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--vbake", type=Path, required=True)
    parser.add_argument("--runs", type=int)
    parser.add_argument("modules", nargs="*")
    arguments = parser.parse_args()
    for name in arguments.modules:
        if name not in modules:
            parser.error(f"there is no module {name}; there are: {', '.join(modules)}")

    print(hardware())
    missed: list[str] = []
    for name in arguments.modules or modules:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="vbake-bench-", dir="/var/tmp") as scratch:
            bench = Bench(arguments.vbake.resolve(), Path(scratch), arguments.runs)
            importlib.import_module(f"{__package__}.{name}").run(bench)
        missed += bench.missed
    if missed:
        print("\nShort of the goal:", *missed, sep="\n  ")
    return 1 if missed else 0


sys.exit(main())
