"""Compares what vbake and buildx print for generated definitions."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from generate import Case, Generator
from generate_compose import ComposeGenerator

GENERATORS: dict[str, type[Generator | ComposeGenerator]] = {
    "hcl": Generator,
    "compose": ComposeGenerator,
}


def printed(program: str, case: Case, folder: Path) -> object:
    """The definition with the members of its groups sorted, or the word for a refusal."""
    command = [program, "bake", "--print", "--progress=quiet", *case.arguments]
    env = {"HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/none.sock", **case.variables}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, check=False)
    if done.returncode != 0:
        return "refused" if done.returncode in (1, 2) else f"crashed: {done.stderr!r}"
    definition = json.loads(done.stdout)
    for group in definition["group"].values():
        group["targets"].sort()
    return definition


def differences(ours: object, theirs: object, path: str = "") -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted({*ours, *theirs}):
            yield from differences(ours.get(key), theirs.get(key), f"{path}.{key}")
    elif ours != theirs:
        yield f"{path}: vbake has {ours!r:.200}, and buildx {theirs!r:.200}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vbake", help="the absolute path of the program")
    parser.add_argument("buildx", help="the absolute path of docker-buildx")
    parser.add_argument("--language", choices=GENERATORS, default="hcl")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=100)
    args = parser.parse_args()
    accepted = differing = 0
    for seed in range(args.first, args.first + args.runs):
        case = GENERATORS[args.language](seed).case()
        with tempfile.TemporaryDirectory() as scratch:
            for name, text in case.files.items():
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).write_text(text, encoding="utf-8")
            ours, theirs = (printed(it, case, Path(scratch)) for it in (args.vbake, args.buildx))
        found = [f"seed {seed} {difference}" for difference in differences(ours, theirs)]
        print(*found, sep="\n", end="\n" if found else "", flush=True)
        accepted += isinstance(theirs, dict)
        differing += bool(found)
    print(f"{args.runs} definitions, {accepted} accepted by buildx, {differing} different")
    return 1 if differing or accepted < args.runs / 2 else 0


if __name__ == "__main__":
    sys.exit(main())
