"""`--print` against buildx: on a small file, and on matrices of thousands of targets."""

from pathlib import Path

from .frame import REPO, Bench

ROCM = REPO.parent / "shared/reference-builds/docker-bake-rocm.hcl"


def matrix(bench: Bench, rows: int) -> Path:
    """A folder whose definition has 100 targets for each of `rows`."""
    definition = f"""
target "_base" {{
  platforms = ["linux/amd64"]
  labels    = {{ vendor = "example" }}
}}
target "default" {{
  name     = "app-${{row}}-${{column}}"
  matrix   = {{ row = range({rows}), column = range(100) }}
  inherits = ["_base"]
  tags     = ["example/app:${{row}}.${{column}}"]
  args     = {{ ROW = row, COLUMN = column }}
}}
"""
    return bench.folder(f"matrix-{rows}", {"docker-bake.hcl": definition})


def run(bench: Bench) -> None:
    if ROCM.exists():
        folder = bench.folder("rocm", {"docker-bake.hcl": ROCM.read_bytes()})
        ours, peer = bench.vbake("bake --print", folder), bench.buildx("bake --print", folder)
        bench.compare("--print, the ROCm file", ours, peer, at_least=10, runs=21)
    else:
        print(f"  skipped the ROCm file: there is no {ROCM}")

    folder = matrix(bench, 30)
    ours, peer = bench.vbake("bake --print", folder), bench.buildx("bake --print", folder)
    bench.compare("--print, a matrix of 3,000", ours, peer, at_least=50, runs=3, warm_up=False)

    large, small = bench.time(bench.vbake("bake --print", matrix(bench, 300)), ours)
    growth = large.over(small)
    bench.figure("--print, 30,000 against 3,000", growth, "x", at_most=13, note=str(large))
    bench.figure("--print, 30,000: peak memory", large.megabytes, "MB", at_most=300)
