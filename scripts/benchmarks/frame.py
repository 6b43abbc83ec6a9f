"""Times commands in alternation, and reports medians of ratios and peak memory."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

REPO = Path(__file__).resolve().parents[2]
BUSYBOX = "localhost/vbake/busybox:1"
DEBIAN = "localhost/vbake/debian:1"


@dataclass(frozen=True)
class Command:
    argv: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    before: Callable[[], object] | None = None
    """Prepares each run, off the clock."""
    exit_code: int = 0

    def run(self, wrapper: Sequence[str] = ()) -> float:
        """Returns the seconds that one run takes. A failure ends the benchmark."""
        if self.before:
            self.before()
        argv = [*wrapper, *map(str, self.argv)]
        env = {**os.environ, **self.env}
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            code = subprocess.call(
                argv, cwd=self.cwd, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            seconds = time.perf_counter() - start
            if code != self.exit_code:
                log.seek(0)
                tail = log.read()[-4000:].decode(errors="replace")
                raise SystemExit(f"{shlex.join(argv)} exited with {code}:\n{tail}")
        return seconds

    def run_for_memory(self) -> tuple[float, float]:
        """Returns the seconds and the peak megabytes of one run."""
        # A direct child's peak would start from this process's own.
        with tempfile.NamedTemporaryFile("r") as peak:
            seconds = self.run(["time", "--quiet", "--format=%M", f"--output={peak.name}"])
            return seconds, int(peak.read()) * 1024 / 1e6


@dataclass(frozen=True)
class Timing:
    runs: list[float]
    megabytes: float

    @property
    def seconds(self) -> float:
        return median(self.runs)

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:.0f} MB"

    def over(self, other: "Timing") -> float:
        """The median ratio of this one's time to the other's, round by round."""
        return median(mine / theirs for mine, theirs in zip(self.runs, other.runs, strict=True))


@dataclass
class Bench:
    program: Path
    scratch: Path
    forced_runs: int | None
    missed: list[str] = field(default_factory=list)

    def folder(self, name: str, files: Mapping[str, str | bytes] | None = None) -> Path:
        """Makes a scratch folder that holds `files`."""
        folder = self.scratch / name
        folder.mkdir(parents=True, exist_ok=True)
        for relative, content in (files or {}).items():
            path = folder / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    def store(self, project: Path) -> Path:
        """The store that `vbake` uses for a project."""
        return self.scratch / "stores" / project.name

    def vbake(
        self, arguments: str, cwd: Path, before: Callable[[], object] | None = None, **env: str
    ) -> Command:
        env = {"VBAKE_CACHE_DIR": str(self.store(cwd)), **env}
        return Command([self.program, *shlex.split(arguments)], cwd, env, before)

    def buildx(
        self, arguments: str, cwd: Path, before: Callable[[], object] | None = None, **env: str
    ) -> Command:
        env = {"BUILDX_CONFIG": str(self.scratch / "buildx"), **env}
        return Command(["docker-buildx", *shlex.split(arguments)], cwd, env, before)

    def time(self, *commands: Command, runs: int = 5, warm_up: bool = True) -> list[Timing]:
        """Runs the commands in turn. Memory is read in the first round, which may only warm up."""
        first = [command.run_for_memory() for command in commands]
        timings = [Timing([] if warm_up else [seconds], peak) for seconds, peak in first]
        while len(timings[0].runs) < (self.forced_runs or runs):
            for command, timing in zip(commands, timings, strict=True):
                timing.runs.append(command.run())
        return timings

    def compare(
        self,
        name: str,
        ours: Command,
        peer: Command,
        *,
        at_least: float,
        runs: int = 5,
        warm_up: bool = True,
    ) -> Timing:
        """Reports how many times as fast vbake is as its peer, and returns vbake's timing."""
        mine, theirs = self.time(ours, peer, runs=runs, warm_up=warm_up)
        note = f"vbake {mine}; peer {theirs}"
        self.figure(name, theirs.over(mine), "x", at_least=at_least, note=note)
        return mine

    def figure(
        self,
        name: str,
        value: float,
        unit: str,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        note: str = "",
    ) -> None:
        """Reports one figure against its goal."""
        goal, met = "", True
        if at_least is not None:
            goal, met = f">= {at_least:g}", value >= at_least
        if at_most is not None:
            goal, met = f"<= {at_most:g}", value <= at_most
        if not met:
            self.missed.append(name)
        verdict = "" if met else "MISSED"
        print(f"  {name:<52} {value:>8.2f} {unit:<2} {goal:<7} {verdict:<6} {note}", flush=True)


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else os.uname().machine}, {memory:.0f} GiB"
