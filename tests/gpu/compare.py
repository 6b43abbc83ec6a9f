"""Compares the CUDA targets that `vbake audit` finds with those that cuobjdump lists.

python3 compare.py VBAKE CUOBJDUMP_13 CUOBJDUMP_12 FILE...
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

vbake, cuobjdump_13, cuobjdump_12, *files = sys.argv[1:]


def listed(path):
    dump = subprocess.run([cuobjdump_13, path], capture_output=True, text=True)
    if "Invalid ELF" in dump.stderr:  # It stops at some cubins of CUDA 12.0 to 12.2.
        dump = subprocess.run([cuobjdump_12, path], capture_output=True, text=True)
    entries = re.findall(r"Fatbin (elf|ptx) code:\s+=+\s+arch = sm_(\w+)", dump.stdout)
    return [{"elf": "sm_", "ptx": "compute_"}[kind] + number for kind, number in entries]


def listed_in(file, member):
    if not file.endswith(".whl"):
        return listed(file)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(file) as wheel:
        return listed(wheel.extract(member, folder))


differences = entries = 0
for file in files:
    audit = json.loads(subprocess.run([vbake, "audit", "--json", file], capture_output=True).stdout)
    problems = [fault for fault in audit["faults"] if "is malformed" in fault]
    for binary in audit["binaries"]:
        theirs = listed_in(file, binary["path"])
        entries += len(theirs)
        if set(theirs) != set(binary["sm"]):
            problems.append(f"{binary['path']}: {list(binary['sm'])}, not {sorted(set(theirs))}")
    print(f"{Path(file).name}: {' '.join(audit['sm'])}", *problems, sep="\n  DIFFERS: ")
    differences += len(problems)
print(f"{len(files)} files, {entries} entries, {differences} differences")
sys.exit(differences > 0 or entries == 0)
