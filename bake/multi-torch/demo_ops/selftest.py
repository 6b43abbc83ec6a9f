"""Calls the operator and checks its values. vbake runs this under every torch."""

import torch

import demo_ops

x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
y = torch.tensor([[10.0, 20.0], [30.0, 40.0]])
assert demo_ops.scale_add(x, y, 2.0).tolist() == [[12.0, 24.0], [36.0, 48.0]]
assert demo_ops.scale_add(x.T, y, -1.0).tolist() == [[9.0, 17.0], [28.0, 36.0]]
assert demo_ops.built_for().split(".")[:2] == torch.__version__.split(".")[:2]
print(f"scale_add is right under torch {torch.__version__}")
