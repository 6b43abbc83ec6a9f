"""Gives each of several Pythons its own wheel, from one build where that serves them all.

`reuse` comes before the build, and fails if one is needed. `retag` comes after either.
"""

import re
import sys
import sysconfig
from pathlib import Path

MINOR = sys.version_info.minor
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def serves_this_python(wheel: Path) -> bool:
    python, abis = wheel.name.split("-")[-3:-1]
    oldest = re.fullmatch(r"(py|cp)3(\d+)", python)
    if not oldest or int(oldest[2]) > MINOR:
        return False
    stable = "abi3t" if IS_FREE_THREADED else "abi3"
    return (oldest[1], abis) == ("py", "none") or stable in abis.split(".")


def reuse() -> None:
    """It goes by the tag that vbake proved from the symbols, as a backend's own may be false."""
    wheels = list(Path("first-wheel").glob("*.whl"))
    if not wheels or not all(map(serves_this_python, wheels)):
        sys.exit(1)
    Path("first-build").rename("wheel")
    print(f"compiling nothing, as the libraries of {wheels[0].name} serve this Python too")


def retag() -> None:
    """With the backend's tag for many Pythons, all the wheels would have one name."""
    for file in Path("wheel").glob("*.dist-info/WHEEL"):
        text = file.read_text(encoding="utf-8")
        no_abi = f"cp3{MINOR}-cp3{MINOR}t" if IS_FREE_THREADED else f"py3{MINOR}-none"
        text = re.sub(r"(?m)^Tag: py\d+-none-", f"Tag: {no_abi}-", text)
        text = re.sub(r"(?m)^Tag: cp\d+-abi3", f"Tag: cp3{MINOR}-abi3", text)
        file.write_text(text, encoding="utf-8")


{"reuse": reuse, "retag": retag}[sys.argv[1]]()
