"""Rebuilds of torch-cluster, against a loop of `pip wheel` with and without ccache.

In full it takes about an hour on two cores. TORCH names the versions, and EXTENSIONS narrows the
project to some of its libraries, such as `fps,grid,rw`.
"""

import json
import os
import shutil
import sys
import tarfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from .frame import DEBIAN, REPO, Bench, Command
from .meter import Cost, Meter, docker

VERSIONS = os.environ.get("TORCH", "2.6,2.10").split(",")
EXTENSIONS = [name for name in os.environ.get("EXTENSIONS", "").split(",") if name]
RELEASE = "torch-cluster==1.6.3"
EDITED = f"csrc/cpu/{(EXTENSIONS or ['fps'])[0]}_cpu.cpp"

# Each build starts from a clean copy at one path, which is what lets ccache hit.
PIP_LOOP = """
printf '%s\\n' "$@" | xargs -P "$AT_ONCE" -I TORCH \\
  docker run --rm --pull never -v "$PWD:/in:ro" -v "$PWD/../ccache:/ccache" \\
    -e CCACHE_DIR=/ccache "$IMAGE:TORCH" sh -ec "$PREPARE"'
      cp -r /in /project
      pip wheel --no-build-isolation --no-deps --no-index --wheel-dir /dist /project'
"""
USE_CCACHE = """
mkdir /links; for name in gcc g++ c++; do ln -s "$(command -v ccache)" /links/$name; done
PATH=/links:$PATH
"""


def run(bench: Bench) -> None:
    project = unpack_release(bench)
    ccache = bench.folder("ccache")
    shared = f"--result-cache type=local,dir={bench.scratch}/shared"

    with images(bench, project) as image, closing(Meter(image)) as meter:

        def ours() -> Cost:
            flags = f"--image {image}:{{torch}} --torch {','.join(VERSIONS)} --test true {shared}"
            command = bench.vbake(f"wheel {flags} --dest ../dist --report ../report.json", project)
            cost = meter.measure(command)
            return replace(cost, release_seconds=steps()["release"]["seconds"])

        def steps() -> dict[str, Any]:
            return dict(json.loads((bench.scratch / "report.json").read_text())["steps"])

        def most_files_compiled() -> int:
            caches = [steps()[step_name(version)]["compile_cache"] for version in VERSIONS]
            return max(int(cache["misses"] + cache["uncacheable"]) for cache in caches)

        def loop(prepare: str, at_once: int = 1) -> Cost:
            variables = {"IMAGE": image, "PREPARE": prepare, "AT_ONCE": str(at_once)}
            argv = ["sh", "-ec", PIP_LOOP, "sh", *VERSIONS]
            return meter.measure(Command(argv, project, variables))

        def compare(name: str, rounds: list[tuple[Cost, Cost]], goal: float | None) -> None:
            """Reports the round with the median ratio."""
            rounds = sorted(rounds, key=lambda pair: pair[1].seconds / pair[0].seconds)
            mine, theirs = rounds[len(rounds) // 2]
            note = f"{mine}; peer {theirs}"
            bench.figure(name, theirs.seconds / mine.seconds, "x", at_least=goal, note=note)

        def after_edits(path: str, count: int) -> Iterator[Cost]:
            start = "int" if path.endswith(".cpp") else "#"
            for _ in range(count):
                with (project / path).open("a") as file:
                    file.write(f"\n{start} edit_{uuid.uuid4().hex};\n")
                yield ours()

        cold = ours()
        loop(USE_CCACHE, at_once=len(VERSIONS))
        # The plain loop does the same work whatever has changed, so one run serves each row.
        plain = loop("")
        compare("from nothing, over the loop", [(cold, plain)], 2.5)

        count = bench.forced_runs or 3
        rounds = [(mine, loop(USE_CCACHE)) for mine in after_edits(EDITED, count)]
        compare("one file edited, over the loop", [(mine, plain) for mine, _ in rounds], 10)
        compare("one file edited, over the loop with ccache", rounds, 2.5)

        for name, path in ("a Python file", "torch_cluster/fps.py"), ("the README", "README.md"):
            rounds = [(mine, loop(USE_CCACHE)) for mine in after_edits(path, count)]
            compare(f"{name} edited, over the loop with ccache", rounds, 3)
            bench.figure(f"{name} edited: files compiled", most_files_compiled(), "", at_most=0)
        rounds = [(loop(USE_CCACHE, len(VERSIONS)), serial) for _, serial in rounds]
        compare("the loop with ccache, all at once", rounds, None)

        shutil.rmtree(bench.store(project))
        meter.close()
        note = str(next(after_edits(EDITED, 1)))
        name = "one file edited, on a fresh store: files compiled"
        bench.figure(name, most_files_compiled(), "", at_most=1, note=note)
        docker(
            "run", "--rm", "-v", f"{ccache}:/c", f"{image}:{VERSIONS[0]}", "sh", "-c", "rm -rf /c/*"
        )


def step_name(version: str) -> str:
    return "torch" + version.replace(".", "")


def unpack_release(bench: Bench) -> Path:
    listed = (REPO / "tests/releases/list.txt").read_text().splitlines()
    expected = next(line.split()[1] for line in listed if line.startswith(RELEASE))
    archive = bench.scratch / "release.tar.gz"
    finder: list[str | Path] = [sys.executable, "-I", REPO / "src/scaffold/find_release.py"]
    Command([*finder, *RELEASE.split("=="), archive], bench.scratch).run()
    if sha256(archive.read_bytes()).hexdigest() != expected:
        raise SystemExit(f"{RELEASE} is not the listed release")
    with tarfile.open(archive) as tar:
        tar.extractall(bench.scratch / "release")
    project = next((bench.scratch / "release").iterdir()).rename(bench.scratch / "project")
    for main in project.glob("csrc/*.cpp"):
        if EXTENSIONS and main.stem not in EXTENSIONS:
            main.unlink()
    return project


@contextmanager
def images(bench: Bench, project: Path) -> Iterator[str]:
    """The images that `vbake wheel` makes, under a name and a label of their own."""
    image = f"localhost/vbake-bench-{uuid.uuid4().hex[:8]}"
    flags = f"--torch {','.join(VERSIONS)} --torch-from conda-forge --base-image {DEBIAN}"
    bench.vbake(f"wheel {flags} --eject", project).run()
    flags = "--load"
    for version in VERSIONS:
        target = f"env-{step_name(version)}"
        flags += f" {target} --set {target}.tags={image}:{version}"
        flags += f" --set {target}.labels.benchmark={image}"
    bench.vbake(f"matrix {flags}", project).run()
    (project / "vbake.hcl").unlink()
    try:
        yield image
    finally:
        docker("rmi", "--no-prune", *(f"{image}:{version}" for version in VERSIONS))
