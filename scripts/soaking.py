"""The endurance runs behind scripts/soak."""

import argparse
import hashlib
import json
import os
import random
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from benchmarks.frame import BUSYBOX, Bench, Command

WHEEL_PROJECT = """
target "env" {
  dockerfile-inline = "FROM %(image)s\\nENV GREETING=hello"
}
job "part" {
  name      = "%(tag)s-${n}"
  matrix    = { n = [1, 2] }
  image     = "target:env"
  inputs    = ["demo"]
  run       = "{ echo $GREETING; seq ${n} 300000; } >table.txt"
  artifacts = ["table.txt"]
}
wheel "demo" {
  plugins = { "demo/plugin" = "part" }
  loader  = "demo/plugin/__init__.py"
}
"""

MANY_JOBS = """
job "many" {
  name      = "%(tag)s-${n}"
  matrix    = { n = range(%(count)d) }
  image     = "%(image)s"
  inputs    = []
  run       = "echo ${n} >n; [ ${n} != 0 ] || yes $(printf %%099d 0) | head -c 1000000000"
  artifacts = ["n"]
}
"""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {otherwise}")


def outputs(project: Path, *, hidden: bool) -> dict[str, str]:
    """The digest of each file that vbake has published."""
    files = [*project.glob("out/**/*"), *project.glob("dist/**/*")]
    return {
        str(file.relative_to(project)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
        if file.is_file() and (hidden or "/." not in str(file.relative_to(project)))
    }


def require_nothing_left(tag: str, store: Path) -> None:
    listing = ["docker", "ps", "--all", "--quiet", "--filter", f"name={tag}"]
    left = subprocess.check_output(listing, text=True).split()
    require(not left, f"containers are left: {left}")
    scraps = [*store.glob("runs/*"), *store.glob("locks/*")]
    require(not scraps, f"scratch files are left: {scraps}")


def kill_after(command: Command, seconds: float) -> bool:
    """Returns whether the command was still running."""
    env = {**os.environ, **command.env}
    with subprocess.Popen(command.argv, cwd=command.cwd, env=env, stderr=subprocess.DEVNULL) as run:
        try:
            run.wait(seconds)
        except subprocess.TimeoutExpired:
            run.kill()
            return True
    return False


def killed_builds(bench: Bench, kills: int, chance: random.Random) -> None:
    tag = f"soak{uuid.uuid4().hex[:8]}"
    files = {
        "vbake.hcl": WHEEL_PROJECT % {"image": BUSYBOX, "tag": tag},
        "pyproject.toml": '[project]\nname = "demo"\nversion = "1"\n',
        "demo/__init__.py": "",
    }
    project = bench.folder("killed", files)
    store, build = bench.store(project), bench.vbake("matrix", project)

    def forget() -> None:
        for folder in (store / "results", store / "blobs", project / "out", project / "dist"):
            shutil.rmtree(folder, ignore_errors=True)

    seconds = build.run()
    clean = outputs(project, hidden=True)
    require(any(name.endswith(".whl") for name in clean), "the clean build made no wheel")
    killed = 0
    while killed < kills:
        forget()
        start, moment = time.perf_counter(), chance.uniform(0, seconds)
        if not kill_after(build, moment):
            # The machine has become quicker, so the moments must come sooner.
            seconds = time.perf_counter() - start
            continue
        killed += 1
        when = f"after kill {killed}, at {moment:.3f} s"
        require(outputs(project, hidden=False).items() <= clean.items(), f"a partial file {when}")
        build.run()
        require(outputs(project, hidden=True) == clean, f"other outputs {when}")
    build.run()
    require_nothing_left(tag, store)
    print(f"{killed} builds were killed, and each resumed to the clean build's wheel")


def many_jobs(bench: Bench, count: int) -> None:
    tag = f"soak{uuid.uuid4().hex[:8]}"
    definition = MANY_JOBS % {"image": BUSYBOX, "tag": tag, "count": count}
    project = bench.folder("many", {"vbake.hcl": definition})
    seconds, megabytes = bench.vbake("matrix --report report.json", project).run_for_memory()

    steps = json.loads((project / "report.json").read_text())["steps"]
    for n in range(count):
        require(steps[f"{tag}-{n}"]["status"] == "built", f"job {n} was not built")
        require((project / f"out/{tag}-{n}/n").read_text() == f"{n}\n", f"job {n} has wrong bytes")
    require(Path(steps[f"{tag}-0"]["log"]).stat().st_size == 10**9, "the large log is not whole")
    require_nothing_left(tag, bench.store(project))
    require(megabytes < 200, f"vbake took {megabytes:.0f} MB")
    print(f"{count} jobs, one printing 1 GB, took {seconds:.0f} s and at most {megabytes:.0f} MB")


def cargo_test(vbake: Path, *arguments: str, **variables: str) -> None:
    env = os.environ | variables | {"VBAKE_TEST_PROGRAM": str(vbake.resolve())}
    subprocess.run(["cargo", "test", *arguments], cwd=Path(__file__).parent, env=env, check=True)


def model_steps(vbake: Path, count: int, seed: int) -> None:
    variables = {"VBAKE_MODEL_STEPS": str(count), "VBAKE_MODEL_SEED": str(seed)}
    cargo_test(vbake, "--test", "e2e", "stale_hits::model::", **variables)
    print(f"{count} random edits and faults each gave a clean build's result")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak")
    parser.add_argument("--vbake", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-long-tests", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="vbake-soak-", dir="/var/tmp") as scratch:
        bench = Bench(arguments.vbake.resolve(), Path(scratch), None)
        if arguments.kills:
            killed_builds(bench, arguments.kills, random.Random(arguments.seed))
        if arguments.jobs:
            many_jobs(bench, arguments.jobs)
    if arguments.steps:
        model_steps(arguments.vbake, arguments.steps, arguments.seed)
    if not arguments.no_long_tests:
        cargo_test(arguments.vbake, "--test", "soak", "--", "--test-threads=1")


if __name__ == "__main__":
    main()
