"""What vbake itself costs: around an empty job, over many inputs, and as a build grows."""

import os
import random
import shutil
import subprocess
import time
from pathlib import Path

from .frame import BUSYBOX, Bench, Command

JOBS = """
job "j" {
  name   = "j${n}"
  matrix = { n = range(%d) }
  image  = "%s"
  env    = { N = n }
  run    = "true"
  %s
}
"""

# vbake reads a file again until its times are this old.
SETTLING_SECONDS = 2.1


def run(bench: Bench) -> None:
    empty_job(bench)
    many_files(bench)
    growth(bench, "variants", [jobs(bench, f"variants{n}", n, "inputs = []") for n in (3, 30)])
    growth(bench, "bytes", [one_large_file(bench, megabytes) for megabytes in (30, 300)])


def jobs(bench: Bench, name: str, count: int, attributes: str) -> Path:
    return bench.folder(name, {"vbake.hcl": JOBS % (count, BUSYBOX, attributes)})


def from_nothing(bench: Bench, project: Path) -> Command:
    def forget() -> None:
        shutil.rmtree(bench.store(project), ignore_errors=True)
        shutil.rmtree(project / "out", ignore_errors=True)

    return bench.vbake("matrix", project, before=forget)


def empty_job(bench: Bench) -> None:
    project = jobs(bench, "empty", 1, "inputs = []")
    engine = Command(["docker", "run", "--rm", BUSYBOX, "/bin/sh", "-ec", "true"], project)
    ours, theirs = bench.time(from_nothing(bench, project), engine, runs=15)
    added, note = 100 * (ours.over(theirs) - 1), f"vbake {ours}; docker run {theirs}"
    bench.figure("an empty job: time added to the engine's", added, "%", at_most=25, note=note)


def many_files(bench: Bench) -> None:
    few, many = (source_tree(bench, count) for count in (10_000, 100_000))
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]
    time.sleep(SETTLING_SECONDS)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "files"]):
        subprocess.check_call([*git, *arguments], cwd=many)

    # The first run sends the files, which takes minutes on an engine with fuse-overlayfs.
    host = os.environ["VBAKE_TEST_MODERN_ENGINE"]
    unchanged = [bench.vbake("matrix", project, DOCKER_HOST=host) for project in (few, many)]
    for command in unchanged:
        command.run()
    small, ours, theirs = bench.time(*unchanged, Command(["git", "status"], many), runs=9)
    note = f"vbake {ours}; git {theirs}"
    bench.figure(
        "no change in 100,000 files, over git status", ours.over(theirs), "x", at_most=2, note=note
    )
    bench.figure("ten times the files, unchanged", ours.over(small), "x", at_most=12)
    growth(bench, "files", [source_tree(bench, 1_000), few])


def source_tree(bench: Bench, count: int) -> Path:
    jobs(bench, f"files{count}", 1, 'inputs = ["src"]')
    files = {f"src/{n // 1000}/{n // 50 % 20}/{n}.c": f"int f{n};\n" for n in range(count)}
    return bench.folder(f"files{count}", files)


def one_large_file(bench: Bench, megabytes: int) -> Path:
    jobs(bench, f"bytes{megabytes}", 1, 'artifacts = ["data"]')
    return bench.folder(f"bytes{megabytes}", {"data": random.randbytes(10**6) * megabytes})


def growth(bench: Bench, what: str, projects: list[Path]) -> None:
    small, large = bench.time(*(from_nothing(bench, it) for it in projects), runs=3, warm_up=False)
    note = f"{small}; {large}"
    bench.figure(
        f"ten times the {what}, from nothing", large.over(small), "x", at_most=12, note=note
    )
