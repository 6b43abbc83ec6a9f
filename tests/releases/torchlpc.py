import torch
import torchlpc

# It has a slower way to go on, if its extension does not load.
assert torchlpc.EXTENSION_LOADED
impulse, feedback = torch.tensor([[1.0, 0.0, 0.0, 0.0]]), torch.tensor([-0.5, -0.25])
assert torchlpc.sample_wise_lpc(impulse, feedback.repeat(1, 4, 1)).tolist() == [
    [1, 0.5, 0.5, 0.375]
]
