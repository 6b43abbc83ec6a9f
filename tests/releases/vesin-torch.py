import torch
from vesin_torch import NeighborList

points = torch.tensor([[0, 0, 0], [3, 4, 0], [30, 0, 0]], dtype=torch.float64)
box = torch.zeros(3, 3, dtype=torch.float64)
found = NeighborList(cutoff=6.0, full_list=False).compute(points, box, False, "ijd")
assert [each.tolist() for each in found] == [[0], [1], [5.0]]
