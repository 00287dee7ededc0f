"""One process and four devices, with batches that do not fill them all."""

import torch
from torch import nn

if not hasattr(torch.jit, "script"):  # PyTorch Geometric still calls it when it is imported
    torch.jit.script = lambda function: function

from torch_geometric.data import Data
from torch_geometric.nn import DataParallel


class OnGraphs(nn.Linear):
    def forward(self, graphs):
        return super().forward(graphs.x)


devices = [0, 1, 2, 3]
model = nn.DataParallel(nn.Linear(4, 2).cuda(), devices)
for rows in (8, 7, 3, 1):
    model(torch.ones(rows, 4)).sum().backward()

model = DataParallel(OnGraphs(4, 2).cuda(), devices)
for sizes in ([2] * 8, [9, 1, 1, 1, 1], [2, 2], [3]):
    model([Data(x=torch.ones(size, 4)) for size in sizes]).sum().backward()
assert model([]) is None
torch.cuda.synchronize()
