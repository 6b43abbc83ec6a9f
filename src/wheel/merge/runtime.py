"""Picks the build that fits the running torch, and leads the package's own code to it.

vbake merged this wheel from one wheel for each variant. What differs between them is in the
folders beside this file. Importing it fails if no variant fits.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import importlib.util
import linecache
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

loader: Any = importlib.import_module(".loader", __name__)

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def _choose() -> Any:  # noqa: ANN401
    def narrowest(files: Any) -> Any:  # noqa: ANN401
        """The file that loads in the fewest Pythons."""
        order = {None: 0, "abi3t": 1, "abi3": 2}
        every = [loader.File("", "", False, None), *files]
        return max(every, key=lambda file: order.get(file.python, 3))

    choices = [loader._Choice(each, narrowest(each.files)) for each in loader.variants()]
    return loader._choose("its native code", choices, loader._Running(None)).variant


variant = _choose()
_own = {file.name: os.path.join(_ROOT, file.path) for file in variant.files}
# By the real path of a library's old place: where it is now, or None if it is another variant's.
_libraries: dict[str, str | None] = {
    os.path.realpath(os.path.join(_ROOT, file.name)): _own.get(file.name)
    for each in loader.variants()
    for file in each.files
    if not file.name.endswith(".py")
    if file.path != file.name or file.name not in _own
}


def run_module(namespace: dict[str, Any], name: str) -> None:
    """Runs the variant's source of the module `name`, which keeps its `__file__`."""
    source = SourceFileLoader(namespace["__name__"], _own[name])
    # `inspect`, and so TorchScript, seeks the source of a class under its module's `__file__`.
    lines = (source.get_source(source.name) or "").splitlines(keepends=True)
    linecache.cache[namespace["__file__"]] = (0, None, lines, namespace["__file__"])
    exec(source.get_code(source.name) or "", namespace)


def import_package(module: str, name: str) -> None:
    """Puts the variant's whole copy of a package in the place of `module`."""
    _replace(module, _own[name])


def import_extension(module: str, stem: str) -> None:
    """Puts the extension module whose file begins with `stem` in the place of `module`."""
    paths = (os.path.join(_ROOT, stem + each) for each in importlib.machinery.EXTENSION_SUFFIXES)
    path = next((path for path in paths if os.path.relpath(path, _ROOT) in _own), None)
    if path is None:
        raise ModuleNotFoundError(f"No module named {module!r}", name=module)
    _replace(module, path)


def _replace(name: str, path: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot import {path}", name=name, path=path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _redirect(path: str, error: type[Exception]) -> str:
    # Without a slash, it is a name for the dynamic linker to seek.
    found = _libraries.get(os.path.realpath(path), path) if "/" in path else path
    if found is None:
        raise error(f"{path} was built for another variant than {variant.name}")
    return found


def _redirect_ctypes() -> None:
    """Also serves `torch.ops.load_library` and numpy, which call ctypes."""
    original = ctypes.CDLL.__init__

    @functools.wraps(original)
    def init(self: ctypes.CDLL, name: Any, *args: Any, **keywords: Any) -> None:  # noqa: ANN401
        if isinstance(name, (str, bytes, os.PathLike)):
            path = os.fsdecode(name)
            found = _redirect(path, OSError)
            name = name if found == path else found
        original(self, name, *args, **keywords)

    ctypes.CDLL.__init__ = init  # type: ignore[method-assign]


def _redirect_extensions() -> None:
    original = ExtensionFileLoader.create_module

    @functools.wraps(original)
    def create_module(self: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        found = spec.origin and _redirect(spec.origin, ImportError)
        if found == spec.origin:
            return original(self, spec)
        moved = copy.copy(spec)
        moved.origin = found
        module = original(self, moved)
        module.__file__ = spec.origin
        return module

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign]


# `find_spec` gives the stand-in of an extension module that is outside any package.
for _name, _path in _own.items():
    _folder, _file = os.path.split(os.path.join(_ROOT, _name))
    _stand_in = os.path.join(_folder, _file.partition(".")[0], "__init__.py")
    if _name.endswith(".so") and os.path.isfile(_stand_in):
        _libraries[os.path.realpath(_stand_in)] = _path

if _libraries:
    _redirect_ctypes()
    _redirect_extensions()
