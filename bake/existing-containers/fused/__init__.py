"""The project's own loader, which the wheel keeps."""

from pathlib import Path

import torch

variant = "torch" + "".join(torch.__version__.split(".")[:2])
torch.ops.load_library(Path(__file__).parent / "plugins" / variant / "libfused.so")
