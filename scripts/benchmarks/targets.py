"""`bake` and `build` against those of buildx, with the same features on both sides."""

import os
import random
import shutil
import subprocess
import time
import uuid
from pathlib import Path

from .frame import BUSYBOX, Bench

TARGETS = """
variable "SIDE" {}
target "default" {
  name   = "t${n}"
  matrix = { n = range(%d) }
  args   = { N = n }
  tags   = ["%s:${SIDE}${n}"]
}
"""
DOCKERFILE = f"FROM {BUSYBOX}\nCOPY src /src\nARG N\nRUN echo $N > /n\n"
IMAGE = "localhost/vbake-bench-targets"

# vbake reads a file again until its times are this old.
SETTLING_SECONDS = 2.1


def run(bench: Bench) -> None:
    machine, modern = os.environ["VBAKE_TEST_ENGINE"], os.environ["VBAKE_TEST_MODERN_ENGINE"]
    try:
        warm(bench, "Docker 20.10", machine, goals=(2, 1.5, 20))
        warm(bench, "containerd store", modern, goals=(1, 1, 1))
    finally:
        for host in (machine, modern):
            names = [f"{IMAGE}:{side}{n}" for side in ("ours", "theirs") for n in range(20)]
            subprocess.run(["docker", "-H", host, "rmi", *names], capture_output=True, check=False)
    cold_context(bench, modern)


def warm(bench: Bench, engine: str, host: str, goals: tuple[float, float, float]) -> None:
    one, twenty = (project(bench, count) for count in (1, 20))
    time.sleep(SETTLING_SECONDS)
    cases = [("1 target", one, ""), ("20 targets", twenty, "")]
    cases.append(("20 targets, --skip-unchanged", twenty, " --skip-unchanged"))
    for (name, folder, flag), goal in zip(cases, goals, strict=True):
        # Each side has its own tags, as a moved tag rightly makes vbake build again.
        ours = bench.vbake(f"bake --progress plain{flag}", folder, DOCKER_HOST=host, SIDE="ours")
        theirs = bench.buildx("bake --progress plain", folder, DOCKER_HOST=host, SIDE="theirs")
        runs = 31 if folder == one else 7
        bench.compare(f"{engine}, warm, {name}", ours, theirs, at_least=goal, runs=runs)

    build = f"build --progress plain --build-arg N=0 . -t {IMAGE}"
    ours = bench.vbake(f"{build}:ours0", one, DOCKER_HOST=host)
    theirs = bench.buildx(f"{build}:theirs0", one, DOCKER_HOST=host)
    bench.compare(f"{engine}, warm, build", ours, theirs, at_least=1, runs=31)


def project(bench: Bench, count: int) -> Path:
    files = {f"src/{n}.c": f"int f{n};\n" for n in range(50)}
    files |= {"docker-bake.hcl": TARGETS % (count, IMAGE), "Dockerfile": DOCKERFILE}
    return bench.folder(f"targets{count}", files)


def cold_context(bench: Bench, host: str) -> None:
    """A gigabyte in 1,000 files that the engine has not seen, mounted so that nothing is copied."""
    files = {
        "docker-bake.hcl": 'target "default" { output = ["type=cacheonly"] }',
        "Dockerfile": f"FROM {BUSYBOX}\nRUN --mount=source=data,target=/data ls /data/0\n",
    }
    folder = bench.folder("cold", files)
    block = random.Random(1).randbytes(1_000_000)
    bench.folder("cold", {f"data/{n}": block for n in range(1000)})

    def make_new() -> None:
        (folder / "data/0").write_text(uuid.uuid4().hex)
        for path in (folder / "data").iterdir():
            path.touch()
        os.sync()

    ours = bench.vbake("bake --progress plain", folder, before=make_new, DOCKER_HOST=host)
    theirs = bench.buildx("bake --progress plain", folder, before=make_new, DOCKER_HOST=host)
    timing = bench.compare("containerd store, cold 1 GB context", ours, theirs, at_least=1, runs=3)
    bench.figure("peak memory while sending 1 GB", timing.megabytes, "MB", at_most=100)
    shutil.rmtree(folder)
