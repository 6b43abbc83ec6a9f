"""Rebuilds of torch-cluster, against a loop of `pip wheel` with and without ccache.

In full it takes about an hour on two cores. TORCH names the versions, and EXTENSIONS narrows the
project to some of its libraries, such as `fps,grid,rw`.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from .frame import DEBIAN, REPO, Bench, Command

VERSIONS = os.environ.get("TORCH", "2.6,2.10").split(",")
EXTENSIONS = [name for name in os.environ.get("EXTENSIONS", "").split(",") if name]
RELEASE = "torch-cluster==1.6.3"
EDITED = f"csrc/cpu/{(EXTENSIONS or ['fps'])[0]}_cpu.cpp"

# Each build starts from a clean copy at one path, which is what lets ccache hit.
PIP_LOOP = """
for torch in "$@"; do
  docker run --rm --pull never -v "$PWD:/in:ro" -v "$PWD/../ccache:/ccache" \\
    -e CCACHE_DIR=/ccache "$IMAGE:$torch" sh -ec "$PREPARE"'
      cp -r /in /project
      pip wheel --no-build-isolation --no-deps --no-index --wheel-dir /dist /project'
done
"""
USE_CCACHE = """
mkdir /links; for name in gcc g++ c++; do ln -s "$(command -v ccache)" /links/$name; done
PATH=/links:$PATH
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    release_seconds: float = 0
    """Merging and testing the wheel, which the peers do not do."""

    def __str__(self) -> str:
        release = f", {self.release_seconds:.1f} to merge and test" if self.release_seconds else ""
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} of CPU{release})"


def run(bench: Bench) -> None:
    project = unpack_release(bench)
    ccache = bench.folder("ccache")
    shared = f"--result-cache type=local,dir={bench.scratch}/shared"

    with images(bench, project) as image:

        def ours() -> tuple[Cost, int]:
            """The cost of a build, and the most files that any variant compiled."""
            flags = f"--image {image}:{{torch}} --torch {','.join(VERSIONS)} --test true {shared}"
            command = bench.vbake(f"wheel {flags} --dest ../dist --report ../report.json", project)
            cost = measure(command, image)
            steps = json.loads((bench.scratch / "report.json").read_text())["steps"]
            cost = replace(cost, release_seconds=steps["release"]["seconds"])
            caches = [steps[step_name(version)]["compile_cache"] for version in VERSIONS]
            return cost, max(cache["misses"] + cache["uncacheable"] for cache in caches)

        def peer(prepare: str, versions: list[str]) -> Command:
            variables = {"IMAGE": image, "PREPARE": prepare}
            return Command(["sh", "-ec", PIP_LOOP, "sh", *versions], project, variables)

        def loop(prepare: str) -> Cost:
            return measure(peer(prepare, VERSIONS), image)

        def compare(name: str, mine: Cost, theirs: Cost, goal: float) -> None:
            note = (
                f"{theirs.cpu_seconds / mine.cpu_seconds:.2f}x in CPU; vbake {mine}; peer {theirs}"
            )
            bench.figure(name, theirs.seconds / mine.seconds, "x", at_least=goal, note=note)

        def edit(path: str) -> None:
            with (project / path).open("a") as file:
                file.write(f"\nint edit_{uuid.uuid4().hex};\n")

        with ThreadPoolExecutor() as warming:
            list(warming.map(lambda version: peer(USE_CCACHE, [version]).run(), VERSIONS))
        # The plain loop does the same work whatever has changed, so one run serves each row.
        plain = loop("")
        print(f"  the loop takes {plain}", flush=True)
        compare("from nothing, over the loop", ours()[0], plain, 2.5)

        edit(EDITED)
        mine, _ = ours()
        compare("one file edited, over the loop", mine, plain, 10)
        compare("one file edited, over the loop with ccache", mine, loop(USE_CCACHE), 2.5)

        edit("README.md")
        mine, compiled = ours()
        compare("the README edited, over the loop with ccache", mine, loop(USE_CCACHE), 3)
        bench.figure("the README edited: files compiled", compiled, "", at_most=0)

        edit(EDITED)
        shutil.rmtree(bench.store(project))
        remove_volumes(image)
        mine, compiled = ours()
        name = "one file edited, on a fresh store: files compiled"
        bench.figure(name, compiled, "", at_most=1, note=f"vbake {mine}")
        docker(
            "run", "--rm", "-v", f"{ccache}:/c", f"{image}:{VERSIONS[0]}", "sh", "-c", "rm -rf /c/*"
        )


def step_name(version: str) -> str:
    return "torch" + version.replace(".", "")


def docker(*arguments: str) -> str:
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout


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
        remove_volumes(image)
        docker("rmi", "--no-prune", *(f"{image}:{version}" for version in VERSIONS))


# The containers of each image that were seen running, with their volumes.
seen: dict[str, dict[str, list[str]]] = {}


def remove_volumes(image: str) -> None:
    volumes = {volume for names in seen.get(image, {}).values() for volume in names}
    if volumes:
        docker("volume", "rm", "--force", *volumes)


def cpu_by_container() -> Iterator[tuple[str, float]]:
    """From the control groups of either version, so the engine must be on this machine."""
    root = Path("/sys/fs/cgroup")
    for counter in root.glob("cpuacct/docker/*/cpuacct.usage"):
        with suppress(OSError):
            yield counter.parent.name, int(counter.read_text()) / 1e9
    for counter in [*root.glob("system.slice/docker-*/cpu.stat"), *root.glob("docker/*/cpu.stat")]:
        with suppress(OSError):
            name = counter.parent.stem.removeprefix("docker-")
            yield name, int(counter.read_text().split()[1]) / 1e6


def measure(command: Command, image: str) -> Cost:
    """CPU time is the command's own and that of the image's containers, without the engine's."""
    used: dict[str, float] = {}
    ours, asked, done = seen.setdefault(image, {}), set(), threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            for container, seconds in cpu_by_container():
                used[container] = seconds
                if container not in asked:
                    with suppress(subprocess.CalledProcessError):
                        found = json.loads(docker("inspect", container))[0]
                        if (found["Config"]["Labels"] or {}).get("benchmark") == image:
                            ours[container] = [it["Name"] for it in found["Mounts"] if "Name" in it]
                    asked.add(container)

    sampler = threading.Thread(target=sample)
    sampler.start()
    with tempfile.NamedTemporaryFile("r") as times:
        try:
            seconds = command.run(["time", "--quiet", "--format=%U %S", f"--output={times.name}"])
        finally:
            done.set()
            sampler.join()
        own = sum(map(float, times.read().split()))
    return Cost(seconds, own + sum(used[container] for container in used if container in ours))
