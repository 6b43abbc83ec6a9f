"""Finds and loads the native files that were built for the running torch and GPU.

vbake generated this module. It needs only the standard library, and torch where a variant does.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import threading
from contextlib import suppress
from enum import IntEnum
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

__all__ = ["File", "Variant", "import_module", "load", "path", "variants"]


class File(NamedTuple):
    """One file of a variant."""

    name: str
    path: str  # From the folder that the wheel is installed in.
    is_library: bool
    python: str | None  # The Python ABI that it needs, such as "cp311".


class Variant(NamedTuple):
    """One build, and what it is for."""

    name: str
    folder: str
    torch: str | None
    cxx11_abi: bool | None
    gfx: tuple[str, ...]
    labels: dict[str, str]
    files: tuple[File, ...]

    @property
    def sm(self) -> tuple[str, ...]:
        """Its NVIDIA targets."""
        return _SM.get(self.name, ())


# What this wheel holds.
_PROJECT: str = ""
_VARIANT_VARIABLE: str = ""
_GFX_VARIABLE: str = ""
_SM_VARIABLE: str = ""
_SELECT: str = ""
_DEPTH: int = 0
_VARIANTS: tuple[Variant, ...] = ()
_SHA256: dict[str, str] = {}  # By path.
_RUNTIMES: dict[str, str] = {}  # By variant, such as "rocm6.4", if its torch version does not say.
_SM: dict[str, tuple[str, ...]] = {}  # By variant.
_DEVICE_WHEELS: dict[str, tuple[str, str]] = {}  # By variant: its extra, and a file that it adds.
_STABLE_ABI: tuple[str, ...] = ()  # The variants that also serve every later torch.
_GENERIC_TARGETS: dict[str, tuple[str, ...]] = {}
# The rest is the same in every wheel.

_ROOT = Path(os.path.abspath(__file__)).parents[_DEPTH]
_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_TEGRA = (53, 62, 72, 87, 110)  # These share machine code with no other GPU.
_lock = threading.RLock()
_loaded: set[str] = set()
_modules: dict[File, ModuleType] = {}


def variants() -> list[Variant]:
    """Lists what the wheel holds."""
    return list(_VARIANTS)


def path(name: str, gfx: str | None = None, sm: str | None = None) -> Path:
    """Returns the right variant of the file `name`, for the GPU named or else the one in use."""
    return _ROOT / _choose(name, _files_named(name), _Running(gfx, sm)).file.path


def load(name: str | None = None) -> None:
    """Loads the library `name`, or every library built for the running torch, once."""
    running = _Running(None)
    for each in _libraries_for(running) if name is None else [name]:
        choice = _choose(each, _files_named(each), running)
        with _lock:
            if _SHA256[choice.file.path] not in _loaded:
                _load_library(choice, running)
                _loaded.add(_SHA256[choice.file.path])


def import_module(name: str) -> ModuleType:
    """Imports the right variant of the extension module `name`, under that name."""
    running = _Running(None)
    choice = _choose(name, _modules_named(name), running)
    with _lock:
        if choice.file not in _modules:
            _modules[choice.file] = _import_extension(choice, running)
        return _modules[choice.file]


class _Choice(NamedTuple):
    variant: Variant
    file: File


class _GfxTarget(NamedTuple):
    """A gfx target id, such as gfx90a:sramecc+:xnack-."""

    processor: str
    features: dict[str, str]

    @staticmethod
    def parse(text: str) -> _GfxTarget:
        processor, *features = text.strip().split(":")
        return _GfxTarget(processor, {feature[:-1]: feature[-1:] for feature in features})

    def fit(self, code: _GfxTarget) -> int:
        """How closely `code` was built for this device, or 0 if it cannot run there."""
        has_xnack = os.environ.get("HSA_XNACK") == "1" or self.processor.startswith("gfx125")
        features = {"xnack": "+" if has_xnack else "-", **self.features}
        if any(features.get(name, setting) != setting for name, setting in code.features.items()):
            return 0
        if self.processor == code.processor:
            return 10 + len(code.features)
        is_in_family = self.processor.startswith(_GENERIC_TARGETS.get(code.processor, ()))
        return 1 + len(code.features) if is_in_family and "-" not in self.processor else 0


class _SmTarget(NamedTuple):
    """An NVIDIA target, such as sm_90a or compute_80."""

    number: int  # The compute capability without its dot.
    suffix: str
    is_ptx: bool

    @staticmethod
    def parse(text: str) -> _SmTarget:
        found = re.fullmatch(r"(sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)", text.strip())
        if not found:
            raise ImportError(f"{text!r} names no NVIDIA GPU; `sm` and {_SM_VARIABLE} take 'sm_90'")
        number = int(found[2] + found[3])
        # CUDA 13 renamed 10.1 to 11.0.
        return _SmTarget(110 if number == 101 else number, found[4], found[1] == "compute_")

    def fit(self, code: _SmTarget) -> int:
        """How closely `code` was built for this device, or 0 if it cannot run there."""
        if code.number == self.number:
            runs = True
        elif code.number > self.number or code.suffix == "a":
            runs = False
        elif code.is_ptx and not code.suffix:
            runs = True
        else:
            is_tegra = code.number in _TEGRA or self.number in _TEGRA
            runs = code.number // 10 == self.number // 10 and not is_tegra
        if not runs:
            return 0
        # Machine code spares the driver a compilation, and a suffix allows quicker instructions.
        return (0 if code.is_ptx else 10_000) + code.number * 3 + ("", "f", "a").index(code.suffix)


class _Runtime(NamedTuple):
    """The GPU runtime that a torch was built for."""

    vendor: str | None  # "cu", "rocm", "xpu" or "cpu".
    major: int = 0
    minor: int = 0

    @staticmethod
    def parse(text: str) -> _Runtime | None:
        """Reads what follows the + of a torch version, such as cu128 or rocm7.0.2.git1a2b3c4."""
        found = re.search(r"(cu)(\d+)(\d)|(cu|rocm)(?:da)?(\d+)\.(\d+)|(cpu|xpu)", text)
        if not found:
            return None
        vendor, *numbers = filter(None, found.groups())
        return _Runtime(vendor, *map(int, numbers))


class _RuntimeFit(IntEnum):
    """How well the runtime of a variant's torch suits that of the running one."""

    OTHER_VENDOR = 0
    NO_RUNTIME = 1  # A build that has only CPU code loads all the same.
    NEEDS_NONE = 2
    SAME_VENDOR = 3
    SAME_MAJOR = 4


class _Running:
    """This process. Each fact is sought only when a choice depends on it."""

    def __init__(self, gfx: str | None, sm: str | None = None) -> None:
        self.given_gfx = gfx or (None if sm else os.environ.get(_GFX_VARIABLE))
        self.given_sm = sm or (None if gfx else os.environ.get(_SM_VARIABLE))
        # To name a GPU of one vendor is to say that the other's are not meant.
        self._seeks_gpu = not (self.given_gfx or self.given_sm)
        self.torch_error: Exception | None = None

    @cached_property
    def torch(self) -> Any:  # noqa: ANN401
        try:
            return importlib.import_module("torch")
        except (ImportError, OSError) as error:
            self.torch_error = error
            return None

    @property
    def version(self) -> str:
        return str(self.torch.__version__)

    @property
    def cxx11_abi(self) -> bool | None:
        if hasattr(self.torch, "compiled_with_cxx11_abi"):
            return bool(self.torch.compiled_with_cxx11_abi())
        abi = getattr(getattr(self.torch, "_C", None), "_GLIBCXX_USE_CXX11_ABI", None)
        return None if abi is None else bool(abi)

    @property
    def python(self) -> str:
        return f"cp{sys.version_info[0]}{sys.version_info[1]}{sys.abiflags.replace('d', '')}"

    @cached_property
    def runtime(self) -> _Runtime:
        facts = getattr(self.torch, "version", None)
        hip, cuda = getattr(facts, "hip", None), getattr(facts, "cuda", None)
        stated = f"rocm{hip}" if hip else f"cuda{cuda}"
        local = self.version.partition("+")[2]
        return _Runtime.parse(local) or _Runtime.parse(stated) or _Runtime(None)

    @cached_property
    def gfx(self) -> str | None:
        """The device's target. Asking torch starts the GPU runtime, which a fork cannot use."""
        return (self._gfx_from_torch() or _gfx_from_driver()) if self._seeks_gpu else self.given_gfx

    @property
    def likely_gfx(self) -> str | None:
        """The device's target, as far as it is known without starting the GPU runtime."""
        return (vars(self).get("gfx") or _gfx_from_driver()) if self._seeks_gpu else self.given_gfx

    @cached_property
    def sm(self) -> str | None:
        """As `gfx`, for NVIDIA."""
        return (self._sm_from_torch() or _sm_from_driver()) if self._seeks_gpu else self.given_sm

    @property
    def likely_sm(self) -> str | None:
        return (vars(self).get("sm") or _sm_from_driver()) if self._seeks_gpu else self.given_sm

    def _sm_from_torch(self) -> str | None:
        if self.torch is None or self.runtime.vendor == "rocm":  # It numbers AMD's GPUs too.
            return None
        try:
            major, minor = self.torch.cuda.get_device_capability()
        except Exception:
            return None
        return f"sm_{major}{minor}"

    def _gfx_from_torch(self) -> str | None:
        try:
            cuda = self.torch.cuda
            name = str(cuda.get_device_properties(cuda.current_device()).gcnArchName)
        except Exception:  # Each build of torch has its own way to say that there is no GPU.
            return None
        return name if name.startswith("gfx") else None

    def describe(self, choices: list[_Choice]) -> str:
        facts = [f"Python {self.python}"]
        if any(choice.variant.torch for choice in choices):
            has_torch = self.torch is not None
            facts.append(_torch_text(self.version, self.cxx11_abi) if has_torch else "no torch")
        if any(_targets(choice.variant) for choice in choices):
            sm = self.likely_sm if any(choice.variant.sm for choice in choices) else self.given_sm
            facts.append(sm or self.likely_gfx or "no known GPU")
        return ", ".join(facts)


def _gfx_from_driver() -> str | None:
    """The target of the machine's AMD GPUs, if they are all alike."""
    override = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", os.environ.get("HSA_OVERRIDE_GFX_VERSION", ""))
    if override:
        return "gfx{}{:x}{:x}".format(*map(int, override.groups()))
    numbers = set()
    for properties in _KFD_NODES.glob("*/properties"):
        try:
            found = re.search(r"^gfx_target_version ([1-9]\d*)", properties.read_text(), re.M)
        except OSError:  # A container may not read the nodes of GPUs that it was not given.
            continue
        if found:
            numbers.add(int(found[1]))
    if len(numbers) != 1:
        return None
    number = numbers.pop()
    return f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}"


@cache
def _sm_from_driver() -> str | None:
    """The target of the machine's NVIDIA GPUs, if they are all alike. NVML does not start CUDA."""
    ctypes = importlib.import_module("ctypes")
    count, major, minor, device = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    found = set()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() != 0:
            return None
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            failed = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
            numbers = ctypes.byref(major), ctypes.byref(minor)
            if not failed and nvml.nvmlDeviceGetCudaComputeCapability(device, *numbers) == 0:
                found.add(f"sm_{major.value}{minor.value}")
        nvml.nvmlShutdown()
    except (OSError, AttributeError):  # There is no driver, or a very old one.
        return None
    return found.pop() if len(found) == 1 else None


def _targets(variant: Variant) -> tuple[str, ...]:
    return variant.gfx + variant.sm


def _all_files() -> list[_Choice]:
    return [_Choice(variant, file) for variant in _VARIANTS for file in variant.files]


def _full_name(choice: _Choice) -> str:
    return f"{choice.variant.folder}/{choice.file.name}"


def _module_name(choice: _Choice) -> str:
    return choice.file.name.rpartition("/")[2].partition(".")[0]


def _files_named(name: str) -> list[_Choice]:
    return [each for each in _all_files() if name in (each.file.name, _full_name(each))]


def _modules_named(name: str) -> list[_Choice]:
    def names(choice: _Choice) -> tuple[str, str]:
        return _module_name(choice), f"{choice.variant.folder}/{_module_name(choice)}"

    return [each for each in _all_files() if each.file.is_library and name in names(each)]


def _libraries_for(running: _Running) -> list[str]:
    """The full names of the libraries that each folder has for the best runtime and torch."""
    libraries = [each for each in _all_files() if each.file.is_library]
    libraries = [each for each in libraries if each.variant.torch] or libraries
    if not libraries:
        raise ImportError(f"{_PROJECT} holds no library to load")
    # A folder may be for one vendor alone.
    served = {each.variant.folder for each in libraries if _runtime_fit(each.variant, running)}
    served.update(each.variant.folder for each in _named_by_variable(libraries))
    names: list[str] = []
    for folder in sorted(served or {each.variant.folder for each in libraries}):
        choices = [each for each in libraries if each.variant.folder == folder]
        usable = _named_by_variable(choices) or [
            each for each in choices if not _software_refusal(each, running)
        ]
        if not usable:
            raise _no_fit(folder, choices, running)
        # A library for the stable ABI goes with those of any torch.
        releases = {
            each.variant.name: _release(each.variant.torch or "")[:2]
            for each in usable
            if each.variant.name not in _STABLE_ABI
        }
        newest = max(releases.values(), default=())
        ranks = [
            (_runtime_fit(each.variant, running), releases.get(each.variant.name, newest))
            for each in usable
        ]
        best = max(ranks)
        wanted = (best, (_RuntimeFit.NEEDS_NONE, best[1]))
        names += [_full_name(each) for at, each in enumerate(usable) if ranks[at] in wanted]
    return list(dict.fromkeys(names))


def _missing_extra(variant: Variant) -> str | None:
    """The extra that installs the variant's device wheel, if that very build is not installed."""
    extra, marker = _DEVICE_WHEELS.get(variant.name, (None, ""))
    return None if extra is None or (_ROOT / marker).exists() else extra


def _choose(name: str, choices: list[_Choice], running: _Running) -> _Choice:
    """An installed device wheel may stand in for a missing one, but a build for the CPU may not."""
    installed = [each for each in choices if not _missing_extra(each.variant)]
    if len(installed) < len(choices) and not _named_by_variable(choices):
        with suppress(ImportError):
            choice = _best_choice(name, installed, running)
            if choice.variant.name in _DEVICE_WHEELS:
                return choice
    choice = _best_choice(name, choices, running)
    extra = _missing_extra(choice.variant)
    if extra:
        raise ImportError(
            f"{_PROJECT} needs its code for {extra}, which is not installed, "
            f"or is from another build.\nInstall it with: pip install '{_PROJECT}[{extra}]'"
        )
    return choice


def _best_choice(name: str, choices: list[_Choice], running: _Running) -> _Choice:
    if not choices:
        known = ", ".join(sorted({each.file.name for each in _all_files()}))
        raise ImportError(f"{_PROJECT} holds nothing named {name!r}; it holds {known}")
    folders = sorted({each.variant.folder for each in choices})
    if len(folders) > 1:
        spelt = " or ".join(repr(f"{folder}/{name}") for folder in folders)
        raise ImportError(f"{_PROJECT} holds {name!r} in several folders; ask for {spelt}")
    named = _named_by_variable(choices)
    if len(named) == 1:
        return named[0]
    choices = named or choices
    usable = [each for each in choices if not _software_refusal(each, running)]
    obvious = _best_on_any_gpu(usable, running)
    if obvious is not None:
        return obvious
    fitting = [each for each in usable if not _gpu_refusal(each, running)]
    if not fitting:
        raise _no_fit(name, choices, running)
    best = max(_rank(each, running) for each in fitting)
    winners = [each for each in fitting if _rank(each, running) == best]
    if len(winners) > 1:
        rivals = ", ".join(each.variant.name for each in winners)
        raise ImportError(
            f"{_PROJECT} has several variants of {name} that fit equally well: {rivals}.\n"
            f"Set {_VARIANT_VARIABLE} to one of them."
        )
    return winners[0]


def _best_on_any_gpu(usable: list[_Choice], running: _Running) -> _Choice | None:
    """The choice that needs no word from the GPU, if there is one. It may load with no GPU."""
    ranks = [_torch_rank(each.variant, running) for each in usable]
    best = max(ranks, default=())
    if ranks.count(best) != 1:
        return None
    choice = usable[ranks.index(best)]
    rivals = [each for at, each in enumerate(usable) if ranks[at][0] == best[0]]
    if any(set(_targets(each.variant)) - set(_targets(choice.variant)) for each in rivals):
        return None
    gfx = running.likely_gfx if choice.variant.gfx else None
    sm = running.likely_sm if choice.variant.sm else None
    return choice if not (gfx or sm) or _target_fit(choice.variant, gfx, sm) else None


def _named_by_variable(choices: list[_Choice]) -> list[_Choice]:
    names = {name.strip() for name in os.environ.get(_VARIANT_VARIABLE, "").split(",")} - {""}
    known = [variant.name for variant in _VARIANTS]
    unknown = sorted(names.difference(known))
    if unknown:
        raise ImportError(
            f"{_VARIANT_VARIABLE} names {unknown[0]!r}, but the variants of {_PROJECT} are "
            + ", ".join(known)
        )
    return [each for each in choices if each.variant.name in names]


def _release(version: str) -> tuple[int, ...]:
    """The three numbers of a version such as 2.10.0.dev20260101+rocm7.1."""
    found = re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(int(number or 0) for number in found.groups()) if found else (0, 0, 0)


def _software_refusal(choice: _Choice, running: _Running) -> str | None:
    variant, python = choice.variant, choice.file.python
    stable = {"abi3": not running.python.endswith("t"), "abi3t": sys.version_info >= (3, 15)}
    if python is not None and not stable.get(python, python == running.python):
        return f"it is for Python {python}"
    if variant.torch is None:
        return None
    if running.torch is None:
        return f"torch cannot be imported ({running.torch_error})"
    if _runtime_fit(variant, running) == _RuntimeFit.OTHER_VENDOR:
        return "it is for another vendor's GPUs"
    built, now = _release(variant.torch), _release(running.version)
    if variant.name in _STABLE_ABI:  # It is all C, so the C++ ABI plays no part.
        return f"it needs torch {built[0]}.{built[1]} or later" if built[:2] > now[:2] else None
    if _SELECT == "floor" and built > now:
        return "it is for a newer torch"
    if _SELECT == "exact" and built[:2] != now[:2]:
        return f"it needs torch {built[0]}.{built[1]}"
    if {variant.cxx11_abi, running.cxx11_abi} == {True, False}:
        return "it has the other C++ ABI"
    return None


def _runtime_of(variant: Variant, running: _Running) -> _Runtime:
    stated = _Runtime.parse(_RUNTIMES.get(variant.name, (variant.torch or "").partition("+")[2]))
    return stated or (running.runtime if variant.torch == running.version else _Runtime(None))


def _runtime_fit(variant: Variant, running: _Running) -> _RuntimeFit:
    if variant.torch is None or running.torch is None:
        return _RuntimeFit.NEEDS_NONE
    built, now = _runtime_of(variant, running), running.runtime
    needs_none = built.vendor in (None, "cpu")
    # Code for one vendor may have been built with the other's torch, or with that for the CPU.
    is_amd_under_cuda = now.vendor == "cu" and variant.gfx and not (variant.sm or running.given_gfx)
    if is_amd_under_cuda and built.vendor != "rocm":
        return _RuntimeFit.NO_RUNTIME
    if now.vendor == "rocm" and variant.sm and not variant.gfx and needs_none:
        return _RuntimeFit.NO_RUNTIME
    if built.vendor == now.vendor and not needs_none:
        return _RuntimeFit.SAME_MAJOR if built.major == now.major else _RuntimeFit.SAME_VENDOR
    if variant.gfx and now.vendor == "rocm":  # hipcc needs no more of torch than its headers.
        return _RuntimeFit.SAME_VENDOR
    if variant.sm and now.vendor == "cu":  # Nor does nvcc.
        return _RuntimeFit.SAME_VENDOR
    if needs_none:
        return _RuntimeFit.NEEDS_NONE
    return _RuntimeFit.NO_RUNTIME if now.vendor in (None, "cpu") else _RuntimeFit.OTHER_VENDOR


def _target_fit(variant: Variant, gfx: str | None, sm: str | None) -> int:
    fits = [_GfxTarget.parse(gfx).fit(_GfxTarget.parse(code)) for code in variant.gfx if gfx]
    fits += [_SmTarget.parse(sm).fit(_SmTarget.parse(code)) for code in variant.sm if sm]
    return max(fits, default=0)


def _gpu_fit(variant: Variant, running: _Running) -> int:
    gfx, sm = running.gfx if variant.gfx else None, running.sm if variant.sm else None
    return _target_fit(variant, gfx, sm)


def _gpu_refusal(choice: _Choice, running: _Running) -> str | None:
    variant = choice.variant
    if not _targets(variant) or _gpu_fit(variant, running):
        return None
    found = (running.sm or running.gfx) if variant.sm else (running.gfx or running.given_sm)
    if found:
        return f"it has no code for {found}"
    vendor, variable = ("NVIDIA", _SM_VARIABLE) if variant.sm else ("AMD", _GFX_VARIABLE)
    return f"no one kind of {vendor} GPU was found (set {variable} to name one)"


def _nearness(built: tuple[int, ...], now: tuple[int, ...]) -> tuple[int, ...]:
    """Orders versions by how near they are to `now`, with all that are above it last."""
    return (1, *built) if built <= now else (0, *(-number for number in built))


def _torch_rank(variant: Variant, running: _Running) -> tuple[int, ...]:
    if variant.torch is None:
        return (0,)
    built, now = _release(variant.torch), _release(running.version)
    fit, runtime = _runtime_fit(variant, running), _runtime_of(variant, running)
    is_same_flavour = variant.torch.partition("+")[2] == running.version.partition("+")[2]
    is_sure = built[:2] == now[:2] or variant.name in _STABLE_ABI
    by_torch = (variant.torch == running.version, is_sure, *built[:2], is_same_flavour)
    is_comparable = runtime.vendor == running.runtime.vendor and runtime.major > 0
    by_runtime = _nearness(runtime[1:], running.runtime[1:]) if is_comparable else ()
    return (fit, *by_torch, *_nearness(built, now), *by_runtime)


def _rank(choice: _Choice, running: _Running) -> tuple[tuple[int, ...], int, bool]:
    """Orders the variants that fit: by GPU runtime, then by torch, and then by GPU."""
    by_gpu = _gpu_fit(choice.variant, running)
    return _torch_rank(choice.variant, running), by_gpu, choice.file.python == running.python


def _torch_text(version: str, cxx11_abi: bool | None) -> str:
    abi = {True: " with the C++11 ABI", False: " with the old C++ ABI", None: ""}[cxx11_abi]
    return f"torch {version}{abi}"


def _purpose(variant: Variant) -> str:
    torch = [_torch_text(variant.torch, variant.cxx11_abi)] if variant.torch else []
    if variant.name in _STABLE_ABI:
        torch = [f"the stable ABI of torch {variant.torch}"]
    return ", ".join([*torch, *_targets(variant)]) or "any torch and GPU"


def _no_fit(name: str, choices: list[_Choice], running: _Running) -> ImportError:
    lines = [f"{_PROJECT} has no variant of {name} for {running.describe(choices)}:"]
    for each in choices:
        reason = _software_refusal(each, running) or _gpu_refusal(each, running)
        lines.append(f"  {each.variant.name} ({_purpose(each.variant)}): {reason}")
    extras = dict.fromkeys(filter(None, (_missing_extra(each.variant) for each in choices)))
    if extras:
        lines.append("Not installed: " + ", ".join(f"{_PROJECT}[{extra}]" for extra in extras))
    lines.append(f"Set {_VARIANT_VARIABLE} to a variant's name to try it regardless.")
    return ImportError("\n".join(dict.fromkeys(lines)))


def _load_failure(choice: _Choice, running: _Running, error: BaseException) -> ImportError:
    # From 2.9, torch reports only the path, and keeps the dynamic linker's words as the cause.
    while error.__cause__ is not None:
        error = error.__cause__
    return ImportError(
        f"{_PROJECT} cannot load {choice.file.name}: {error}\n"
        f"  variant {choice.variant.name} was built for {_purpose(choice.variant)}\n"
        f"  this process has {running.describe([choice])}\n"
        f"Set {_VARIANT_VARIABLE} to try another variant, or build one with this torch.",
        path=str(_ROOT / choice.file.path),
    )


def _load_library(choice: _Choice, running: _Running) -> None:
    location = str(_ROOT / choice.file.path)
    try:
        if running.torch is None:
            importlib.import_module("ctypes").CDLL(location)
        else:
            running.torch.ops.load_library(location)
    except OSError as error:
        raise _load_failure(choice, running, error) from error


def _import_extension(choice: _Choice, running: _Running) -> ModuleType:
    if choice.variant.torch is not None:
        _ = running.torch  # The extension finds torch's libraries only once they are loaded.
    package = [part for part in choice.variant.folder.split("/") if part != "."]
    name, location = ".".join([*package, _module_name(choice)]), str(_ROOT / choice.file.path)
    loader = importlib.machinery.ExtensionFileLoader(name, location)
    spec = importlib.machinery.ModuleSpec(name, loader, origin=location)
    spec.has_location = True
    try:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
    except ImportError as error:
        sys.modules.pop(name, None)
        raise _load_failure(choice, running, error) from error
    return module
