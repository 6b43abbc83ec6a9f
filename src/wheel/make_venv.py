"""Makes the virtual environment argv[1], which has all that this Python has and keeps its torch."""

import importlib.metadata
import importlib.util
import os
import sys
import venv
from pathlib import Path

root = Path(sys.argv[1]).absolute()
venv.create(root, symlinks=True)
site = next(root.glob("lib/python*/site-packages"))
# `--system-site-packages` would miss the packages of an image whose Python is itself in one.
# The standard library stays out, as pip hides all of these from a build that it isolates.
library = Path(os.__file__).parent
standard = {library, library / "lib-dynload"}
folders = [path for path in sys.path if os.path.isdir(path) and Path(path) not in standard]
inherited = "".join(f"import site; site.addsitedir({path!r})\n" for path in folders)
(site / "inherited.pth").write_text(inherited)

kept = ""
try:
    kept = f"torch=={importlib.metadata.version('torch')}"
except importlib.metadata.PackageNotFoundError:
    if importlib.util.find_spec("torch"):  # As in a source tree, where pip would not see it.
        version = importlib.import_module("torch").__version__
        (site / f"torch-{version}.dist-info").mkdir()
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
        (site / f"torch-{version}.dist-info/METADATA").write_text(metadata)
        kept = f"torch=={version}"
(root / "constraints.txt").write_text(kept)
