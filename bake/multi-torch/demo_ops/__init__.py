"""An operator that works under any of the torch versions that this wheel was built for."""

import torch

from .plugin import load  # The loader, which vbake writes.

load()

scale_add = torch.ops.demo_ops.scale_add
built_for = torch.ops.demo_ops.built_for
