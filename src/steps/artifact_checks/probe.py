"""Run by an image's Python to describe itself and its torch. The answer is a line of JSON."""

import importlib
import importlib.util
import json
import os
import re
import sys
from types import ModuleType


def find() -> object:
    """Without importing torch: which one an import would get, and whether it has been touched."""
    spec = importlib.util.find_spec("torch")
    stamp: list[object] = []
    if spec is not None and spec.origin is not None:
        for path in (spec.origin, os.path.join(os.path.dirname(spec.origin), "version.py")):
            if os.path.exists(path):
                status = os.stat(path)
                stamp += [path, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        names = [name for name in os.environ if name.startswith(("PYTHON", "LD_", "TORCH"))]
        stamp += [sys.executable, *(f"{name}={os.environ[name]}" for name in sorted(names))]
    abi = f"cp{sys.version_info[0]}{sys.version_info[1]}{sys.abiflags.replace('d', '')}"
    version = ".".join(map(str, sys.version_info[:3]))
    return {"abi": abi, "version": version, "torch-stamp": stamp}


def runtime(torch: ModuleType) -> object:
    """The GPU runtime of a torch whose version does not name it, as those built from source."""
    if re.search(r"\+.*(cu\d|rocm\d|cpu|xpu)", str(torch.__version__)):
        return None
    for name, attribute in (("rocm", "hip"), ("cuda", "cuda")):
        version = getattr(getattr(torch, "version", None), attribute, None)
        if version:
            return name + ".".join(str(version).split(".")[:2])
    return "cpu" if hasattr(torch, "version") else None


def describe() -> object:
    torch = importlib.import_module("torch")
    if hasattr(torch, "compiled_with_cxx11_abi"):
        abi = torch.compiled_with_cxx11_abi()
    else:
        abi = getattr(getattr(torch, "_C", None), "_GLIBCXX_USE_CXX11_ABI", None)
    with open("/proc/self/maps", errors="replace") as maps:
        mapped = {line.rstrip("\n").split(None, 5)[-1] for line in maps}
    return {
        "version": str(torch.__version__),
        "runtime": runtime(torch),
        "cxx11-abi": None if abi is None else bool(abi),
        "machine": os.uname().machine,
        "folder": os.path.realpath(os.path.dirname(str(torch.__file__))),
        "loaded": sorted(path for path in mapped if path.startswith("/") and ".so" in path),
    }


def in_global_scope() -> object:
    """Which of the symbols named a library finds without naming the library that has them."""
    importlib.import_module("torch")
    process = importlib.import_module("ctypes").CDLL(None)
    return [symbol for symbol in sys.argv[2:] if hasattr(process, symbol)]


sys.path[:] = filter(None, sys.path)  # The job's own files are no part of the image.
QUESTIONS = {"find": find, "describe": describe, "in-global-scope": in_global_scope}
print("\nvbake-answer " + json.dumps(QUESTIONS[sys.argv[1]]()), flush=True)
os._exit(0)  # Shutting torch down takes a while.
