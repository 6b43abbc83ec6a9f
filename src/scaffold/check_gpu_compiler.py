"""Refuses the targets in argv that the image's nvcc or hipcc does not know, before the build."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys


def ask(compiler: str, home: str, *arguments: str) -> str:
    """What it prints. Nothing if it is absent, as the build may install one itself."""
    program = shutil.which(compiler, path=f"{os.environ.get(home, '')}/bin:{os.environ['PATH']}")
    if program is None:
        return ""
    result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    return result.stdout + result.stderr


def check_sm(target: str) -> None:
    known = [int(it) for it in re.findall(r"sm_(\d+)", ask("nvcc", "CUDA_HOME", "--list-gpu-code"))]
    number = int(re.sub(r"\D", "", target))
    if known and number not in known:
        nearest = min(known, key=lambda it: abs(it - number))
        sys.exit(f"vbake: the image's nvcc does not know {target}; its nearest is sm_{nearest}")


def check_gfx(target: str) -> None:
    def plan(arch: str) -> str:
        return ask(
            "hipcc", "ROCM_HOME", f"--offload-arch={arch}", "-###", "-xhip", "-c", os.devnull
        )

    if not re.search(r"error: .*(target ID|gpu architecture)", plan(target)):
        return
    clang = re.search(r'"(/[^"]+)" "-cc1"', plan("gfx906"))
    listed = ask(clang[1], "", "--target=amdgcn-amd-amdhsa", "-mcpu=help") if clang else ""
    known = re.findall(r"(?m)^\s+(gfx\w+)$", listed)[::-1]
    nearest = max(known, key=lambda it: len(os.path.commonprefix([it, target])), default="unknown")
    sys.exit(
        f"vbake: the image's hipcc does not know {target}; its nearest is {nearest}. "
        "Name an image with a newer one in `--rocm-image`"
    )


for each in sys.argv[1:]:
    (check_gfx if each.startswith("gfx") else check_sm)(each)
