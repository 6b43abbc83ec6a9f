import deepmd_gnn.op  # noqa: F401
import torch

neighbours, kinds = torch.tensor([[1, -1], [0, -1]]), torch.tensor([0, 0])
edges = torch.ops.deepmd_gnn.edge_index(neighbours, kinds, torch.tensor([], dtype=torch.int64))
assert edges.tolist() == [[1, 0], [0, 1]]
