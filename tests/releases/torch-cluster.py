import torch
from torch_cluster import fps, grid_cluster, knn, radius

points, query = torch.tensor([[0.0], [1.0], [4.0], [10.0]]), torch.tensor([[3.5]])
assert knn(points, query, 2)[1].tolist() == [2, 1]
assert sorted(radius(points, query, 3.0)[1].tolist()) == [1, 2]
assert fps(points, ratio=0.5, random_start=False).tolist() == [0, 3]
assert grid_cluster(points, torch.tensor([3.0])).tolist() == [0, 0, 1, 3]
