import torch
from torch_scatter import scatter_max, segment_coo, segment_csr

values, groups = torch.tensor([1.0, 5.0, 2.0, 7.0]), torch.tensor([0, 0, 1, 1])
assert [each.tolist() for each in scatter_max(values, groups)] == [[5, 7], [1, 3]]
assert segment_coo(values, groups, reduce="sum").tolist() == [6, 9]
assert segment_csr(values, torch.tensor([0, 1, 4]), reduce="min").tolist() == [1, 2]
