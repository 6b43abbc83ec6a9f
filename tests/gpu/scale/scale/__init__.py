import torch

from . import _C  # noqa: F401

scale = torch.ops.scale.scale
backend = ["cpu", "cuda", "rocm"][torch.ops.scale.backend()]
