"""The five-torch example against the serial script that such projects keep."""

import json
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .frame import DEBIAN, REPO, Bench, Command

VERSIONS = os.environ.get("TORCH", "2.6,2.7,2.8,2.9,2.10").split(",")
VARIANTS = ["torch" + version.replace(".", "") for version in VERSIONS]

SERIAL_SCRIPT = """
for variant in "$@"; do
  docker exec -w "$PWD" "$PREFIX$variant" sh -c 'rm -rf build && sh build_plugin.sh'
  mkdir -p "demo_ops/plugin/$variant"
  docker cp "$PREFIX$variant:$PWD/build/libops.so" "demo_ops/plugin/$variant/"
done
docker exec -w "$PWD" "$PREFIX$1" python3 setup.py bdist_wheel
"""

# The floor for any tool that gives each variant a fresh container: the compiles, and nothing else.
BARE_COMPILES = """
printf '%s\\n' "$@" | xargs -P 0 -I VARIANT \\
  docker run --rm -v "$PWD:/in:ro" -w /work "localhost/${PREFIX}VARIANT" \\
  sh -c 'cp -r /in/csrc . && sh /in/build_plugin.sh'
"""

SETUP = """
from setuptools import setup
setup(packages=["demo_ops"], package_data={"demo_ops": ["plugin/*/*.so"]})
"""

# The same work on both sides: no kernels, and no test of the wheel.
OVERRIDE = """
wheel "plain" {
  plugins = { "demo_ops/plugin" = "ops" }
  loader  = "demo_ops/plugin/__init__.py"
}
"""


def run(bench: Bench) -> None:
    ours, theirs = copy_example(bench, "ours"), copy_example(bench, "theirs")
    shutil.copytree(REPO / "containers", bench.scratch / "containers")
    (ours / "plain.hcl").write_text(OVERRIDE)
    (theirs / "setup.py").write_text(SETUP)
    prefix = f"vbake-bench-{uuid.uuid4().hex[:8]}-"

    def vbake(arguments: str, *, forget: bool = False) -> Command:
        flags = "--allow fs.read=../../containers -f vbake.hcl -f plain.hcl"
        before = (lambda: forget_results(bench.store(ours))) if forget else None
        return bench.vbake(f"matrix {flags} {arguments}", ours, before, BASE_IMAGE=DEBIAN)

    with ExitStack() as containers:
        for variant in VARIANTS:
            tag = f"--set env-{variant}.tags=localhost/{prefix}{variant}"
            vbake(f"env-{variant} --load {tag}").run()
            containers.enter_context(container(prefix + variant, theirs))
        vbake("plain").run()

        serial, bare = (
            Command(["sh", "-ec", text, "sh", *VARIANTS], theirs, {"PREFIX": prefix})
            for text in (SERIAL_SCRIPT, BARE_COMPILES)
        )
        cases = [
            ("empty result cache", vbake("plain", forget=True), 1.8),
            ("one variant rebuilt", vbake(f"plain --rebuild {VARIANTS[-1]}"), 4),
            ("nothing changed", vbake("plain"), 300),
        ]
        # The script does the same work whatever has changed, so one run serves all three cases.
        commands = [serial, bare, *(case[1] for case in cases)]
        script, floor, *timings = bench.time(*commands, runs=3, warm_up=False)
    for (name, _, goal), timing in zip(cases, timings, strict=True):
        note = f"vbake {timing}; script {script.seconds:.3g} s"
        bench.figure(name, script.over(timing), "x", at_least=goal, note=note)
    note = f"{floor.seconds:.3g} s; vbake takes {timings[0].over(floor):.2f} times that"
    bench.figure("the bare compiles, all at once", script.over(floor), "x", note=note)


def copy_example(bench: Bench, name: str) -> Path:
    outputs = shutil.ignore_patterns("dist", "out")
    return shutil.copytree(REPO / "bake/multi-torch", bench.scratch / "bake" / name, ignore=outputs)


def forget_results(store: Path) -> None:
    """Removes what jobs and wheels made, and keeps what is known about the images."""
    for result in store.glob("results/*.json"):
        if not json.loads(result.read_text())["value"]["step"].startswith("env-"):
            result.unlink()


@contextmanager
def container(name: str, mounted: Path) -> Iterator[None]:
    def docker(*arguments: str) -> None:
        subprocess.run(["docker", *arguments], check=True, stdout=subprocess.DEVNULL)

    image = f"localhost/{name}"
    docker("run", "-d", "--name", name, "-v", f"{mounted}:{mounted}", image, "sleep", "infinity")
    try:
        yield
    finally:
        docker("rm", "--force", name)
        docker("rmi", "--no-prune", image)
