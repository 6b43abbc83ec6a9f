"""The scheduler on a simulated clock. It is a unit test, so this compiles the crate once more."""

import re
import subprocess

from .frame import REPO, Bench


def run(bench: Bench) -> None:
    test = ["cargo", "test", "--locked", "--release", "--lib", "ten_thousand_jobs"]
    said = subprocess.run(test, cwd=REPO, check=True, capture_output=True, text=True).stderr
    [(ratio, seconds)] = re.findall(r"simulated: ratio (\S+) seconds (\S+)", said)
    bench.figure("10,000 jobs on 100 hosts, over the lower bound", float(ratio), "x", at_most=1.1)
    bench.figure("placing them all", float(seconds), "s", at_most=1)
