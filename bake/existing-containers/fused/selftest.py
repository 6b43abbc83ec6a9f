import torch

assert torch.ops.fused.multiply_add(6, 7, 8) == 50
assert torch.__version__.startswith(torch.ops.fused.built_for())
print(f"multiply_add is right under torch {torch.__version__}")
