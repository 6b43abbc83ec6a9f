"""As much of torch as vbake and its loader touch."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

_HERE = Path(__file__).parent
__version__, _abi = (_HERE / "release").read_text().split()
_c10 = ctypes.CDLL(str(_HERE / "lib/libc10.so"))
loaded: list[ctypes.CDLL] = []
ops = SimpleNamespace(load_library=lambda path: loaded.append(ctypes.CDLL(path)))
Path("/tmp/torch-was-imported").touch()


def compiled_with_cxx11_abi() -> bool:
    return _abi == "1"
