"""Installs the wheel argv[1] into the folder argv[2], for an image whose Python has no pip."""

import configparser
import re
import sys
import zipfile
from pathlib import Path

site = Path(sys.argv[2])


def write(path: str, content: bytes, is_program: bool) -> None:
    file = site / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    file.chmod(0o755 if is_program else 0o644)


def write_scripts(entry_points: str) -> None:
    groups = configparser.ConfigParser(delimiters=("=",), interpolation=None)
    groups.optionxform = str  # type: ignore[assignment,method-assign]
    groups.read_string(entry_points)
    for name, target in groups.items("console_scripts") if "console_scripts" in groups else []:
        module, _, function = re.sub(r"\s|\[.*", "", target).partition(":")
        call = f"import sys\nimport {module}\nsys.exit({module}.{function}())\n"
        write(f"bin/{name}", f"#!{sys.executable}\n{call}".encode(), True)


with zipfile.ZipFile(sys.argv[1]) as wheel:
    for member in wheel.infolist():
        content = wheel.read(member)
        path = re.sub(r"^[^/]+\.data/(purelib|platlib|data)/", "", member.filename)
        path, is_script = re.subn(r"^[^/]+\.data/scripts/", "bin/", path)
        if is_script and content.startswith(b"#!python"):
            content = f"#!{sys.executable}\n".encode() + content.partition(b"\n")[2]
        write(path, content, bool(is_script or member.external_attr >> 16 & 0o100))
        if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", path):
            write_scripts(content.decode())
