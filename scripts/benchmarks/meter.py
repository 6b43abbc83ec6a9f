"""Measures what a command costs in the containers of one image, on this machine's engine."""

import json
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .frame import Command

SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    """The command's own and its containers', without the engine's."""
    compiler_seconds: float
    """The longest that GCC compiled in any one container. Preprocessing alone does not count."""
    release_seconds: float = 0
    """Merging and testing the wheel, which the peers do not do."""

    def __str__(self) -> str:
        parts = f"{self.cpu_seconds:.0f} of CPU, {self.compiler_seconds:.0f} compiling"
        release = f", {self.release_seconds:.1f} to merge and test" if self.release_seconds else ""
        return f"{self.seconds:.1f} s ({parts}{release})"


class Meter:
    """For the containers whose label `benchmark` is `label`."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.is_labelled: dict[str, bool] = {}
        self.volumes: set[str] = set()

    def measure(self, command: Command) -> Cost:
        used: dict[str, float] = {}
        compiling: dict[str, float] = defaultdict(float)
        done = threading.Event()

        def sample() -> None:
            now = time.monotonic()
            while not done.wait(SAMPLE_SECONDS):
                before, now = now, time.monotonic()
                for container, group, seconds in control_groups():
                    if self.follows(container):
                        used[container] = seconds
                        compiling[container] += (now - before) * is_compiling(group)

        sampler = threading.Thread(target=sample)
        sampler.start()
        with tempfile.NamedTemporaryFile("r") as times:
            try:
                timer = ["time", "--quiet", "--format=%U %S", f"--output={times.name}"]
                seconds = command.run(timer)
            finally:
                done.set()
                sampler.join()
            own = sum(map(float, times.read().split()))
        return Cost(seconds, own + sum(used.values()), max(compiling.values(), default=0))

    def follows(self, container: str) -> bool:
        if container not in self.is_labelled:
            self.is_labelled[container] = False
            with suppress(subprocess.CalledProcessError):
                found = json.loads(docker("inspect", container))[0]
                if (found["Config"]["Labels"] or {}).get("benchmark") == self.label:
                    self.is_labelled[container] = True
                    self.volumes.update(it["Name"] for it in found["Mounts"] if "Name" in it)
        return self.is_labelled[container]

    def close(self) -> None:
        """Removes the volumes of the containers so far."""
        if self.volumes:
            docker("volume", "rm", "--force", *self.volumes)


def docker(*arguments: str) -> str:
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout


def control_groups() -> Iterator[tuple[str, Path, float]]:
    """Each container, its group of either version, and its processor time."""
    root = Path("/sys/fs/cgroup")
    for counter in root.glob("cpuacct/docker/*/cpuacct.usage"):
        with suppress(OSError):
            yield counter.parent.name, counter.parent, int(counter.read_text()) / 1e9
    for counter in [*root.glob("system.slice/docker-*/cpu.stat"), *root.glob("docker/*/cpu.stat")]:
        with suppress(OSError):
            name = counter.parent.stem.removeprefix("docker-")
            yield name, counter.parent, int(counter.read_text().split()[1]) / 1e6


def is_compiling(group: Path) -> bool:
    with suppress(OSError):
        for process in (group / "cgroup.procs").read_text().split():
            argv = Path("/proc", process, "cmdline").read_bytes().split(b"\0")
            if argv[0].endswith(b"/cc1plus") and b"-E" not in argv:
                return True
    return False
