import torch
from torch_spline_conv import spline_basis, spline_weighting

is_open = torch.tensor([1], dtype=torch.uint8)
basis, index = spline_basis(torch.tensor([[0.3125]]), torch.tensor([5]), is_open, 1)
assert (basis.tolist(), index.tolist()) == ([[0.75, 0.25]], [[1, 2]])
weights = torch.arange(5.0).view(5, 1, 1)
assert spline_weighting(torch.tensor([[2.0]]), weights, basis, index).tolist() == [[2.5]]
