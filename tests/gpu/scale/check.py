import os

import scale
import torch

assert scale.scale(torch.tensor([1.0, 2.0]), 3).tolist() == [3, 6]
assert os.environ["VBAKE_VARIANT"].endswith(scale.backend), scale.backend
print(f"the {scale.backend} build works under torch {torch.__version__}")
