"""`--print` against buildx, on a small file and on huge matrices; and how soon a limit bites."""

from dataclasses import replace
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


def doubling(first: str, step: str) -> str:
    """Sixty attributes, each of which has the one before it wherever `step` has `@`."""
    lines = (f"A{n} = {step.replace('@', f'A{n - 1}')}\n" for n in range(1, 61))
    return f"A0 = {first}\n" + "".join(lines)


def loops(body: str) -> str:
    """A billion evaluations of `body`, none of which is kept."""
    loop = "length([for %s in R : 0 if %s > 0])"
    return "R = range(1000)\nA = " + loop % ("a", loop % ("b", loop % ("c", body)))


PAST_A_LIMIT = {
    "nesting.hcl": "A = " + "[" * 100_000,
    "tokens.hcl": "A = [" + "1," * 1_500_000 + "]",
    "blocks.hcl": "".join(f'target "t{n}" {{ pull = true }}\n' for n in range(100_000)),
    "truncated.hcl": "".join(f'target "t{n}" {{ pull = true }}\n' for n in range(50_000))[:-3],
    "string.hcl": doubling('"x"', '"${@}${@}"'),
    "collection.hcl": doubling("1", "[@, @]"),
    "arithmetic.hcl": loops("a + b + c"),
    "fractions.hcl": loops("(a + 1) / 7"),
    "failures.hcl": loops("try(R[a + 1000], 1)"),
    "patterns.hcl": loops('length(regexall("${a}|${b}|${c}", "123"))'),
    "steps.hcl": 'target "a" { matrix = { a = range(999), b = range(999) } }',
    "values.json": '{"A": [' + "1," * 1_500_000 + "1]}",
    "aliases.yaml": "x0: &a0 x\n"
    + "".join(f"x{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
}


def refusals(bench: Bench) -> None:
    folder = bench.folder("limits", PAST_A_LIMIT)
    commands = (bench.vbake(f"bake --print -f {name}", folder) for name in PAST_A_LIMIT)
    timings = bench.time(*(replace(command, exit_code=2) for command in commands), runs=3)
    by_name = dict(zip(PAST_A_LIMIT, timings, strict=True))
    slowest = max(by_name, key=lambda name: by_name[name].seconds)
    bench.figure("the slowest refusal", by_name[slowest].seconds, "s", at_most=1, note=slowest)
    bench.figure("the most memory for one", max(it.megabytes for it in timings), "MB", at_most=2000)


def run(bench: Bench) -> None:
    if ROCM.exists():
        folder = bench.folder("rocm", {"docker-bake.hcl": ROCM.read_bytes()})
        ours, peer = bench.vbake("bake --print", folder), bench.buildx("bake --print", folder)
        bench.compare("--print, the ROCm file", ours, peer, at_least=10, runs=101)
    else:
        print(f"  skipped the ROCm file: there is no {ROCM}")

    folder = matrix(bench, 30)
    ours, peer = bench.vbake("bake --print", folder), bench.buildx("bake --print", folder)
    bench.compare("--print, a matrix of 3,000", ours, peer, at_least=50, runs=3, warm_up=False)

    large, small = bench.time(bench.vbake("bake --print", matrix(bench, 300)), ours)
    growth = large.over(small)
    bench.figure("--print, 30,000 against 3,000", growth, "x", at_most=13, note=str(large))
    bench.figure("--print, 30,000: peak memory", large.megabytes, "MB", at_most=300)
    refusals(bench)
