"""Packing real machine code, against `wheel pack` on the same files."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

from .frame import Bench, Command

FILE_SIZE = 60_000_000
NAME = "demo-1.0-py3-none-any.whl"
PROJECT = {
    "vbake.hcl": 'wheel "demo" {}\n',
    "pyproject.toml": '[project]\nname = "demo"\nversion = "1.0"\n',
    "demo/__init__.py": "",
}
UNPACKED = {
    "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
    "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}


def machine_code() -> list[bytes]:
    """Five slices of Rust's own compiler and its LLVM, which begin past their ELF headers."""
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    libraries = sorted(Path(sysroot, "lib").glob("lib*.so*"), key=lambda path: -path.stat().st_size)
    code = b"".join(path.read_bytes() for path in libraries[:2])
    code *= 1 + 5 * FILE_SIZE // len(code)
    return [code[1 + number * FILE_SIZE :][:FILE_SIZE] for number in range(5)]


def run(bench: Bench) -> None:
    files = {f"demo/code{number}": code for number, code in enumerate(machine_code())}
    project = bench.folder("wheel", {**PROJECT, **files})
    unpacked = bench.folder("wheel-unpacked", UNPACKED)
    shutil.copytree(project / "demo", unpacked / "demo", copy_function=os.link)
    peer_dist = bench.folder("wheel-peer-dist")
    changes = itertools.count()

    def forget(folder: Path = project) -> None:
        shutil.rmtree(bench.store(folder), ignore_errors=True)
        shutil.rmtree(folder / "dist", ignore_errors=True)

    def change_one_file() -> None:
        with (project / "demo/code2").open("r+b") as file:
            file.write(f"change {next(changes)}".encode())

    clean, changed, peer = bench.time(
        bench.vbake("bake demo", project, before=forget),
        bench.vbake("bake demo", project, before=change_one_file),
        Command(["wheel", "pack", unpacked, "--dest-dir", peer_dist], project),
        runs=3,
        warm_up=False,
    )
    for name, ours, goal in [("300 MB", clean, 5), ("300 MB, one file changed", changed, 15)]:
        note = f"vbake {ours}; peer {peer}"
        bench.figure(f"pack {name}", peer.over(ours), "x", at_least=goal, note=note)
    size, peer_size = ((folder / NAME).stat().st_size for folder in (project / "dist", peer_dist))
    note = f"vbake {size / 1e6:.1f} MB; peer {peer_size / 1e6:.1f} MB"
    bench.figure(
        "wheel size over the peer's", 100 * (size / peer_size - 1), "%", at_most=4, note=note
    )
    bench.figure("memory to pack 300 MB", clean.megabytes, "MB", at_most=100)

    large = bench.folder("wheel-large", PROJECT)
    for copy, name in itertools.product(range(10), files):
        os.link(project / name, large / f"{name}-{copy}")
    seconds, megabytes = bench.vbake("bake demo", large).run_for_memory()
    bench.figure("memory to pack 3 GB", megabytes, "MB", at_most=100, note=f"{seconds:.0f} s")
    forget(large)
