import torch
import torchsort

x = torch.tensor([[8.0, 0.0, 5.0, 3.0]], requires_grad=True)
ordered = torchsort.soft_sort(x, regularization_strength=1e-3)
torch.testing.assert_close(ordered, x.sort().values, atol=1e-2, rtol=0)
assert torchsort.soft_rank(x, regularization_strength=1e-3).tolist() == [[4, 1, 3, 2]]
ordered[0, 0].backward()
assert x.grad.tolist() == [[0, 1, 0, 0]]
