"""with_geometric.py SCENARIO: PyTorch Geometric under DDP, on graphs with two kinds of edge."""

import sys

import torch
import torch.distributed as dist
from digests import print_digest
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import HeteroConv, SAGEConv

CITES, EXTENDS = ("paper", "cites", "paper"), ("paper", "extends", "paper")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = HeteroConv({kind: SAGEConv(4, 4) for kind in (CITES, EXTENDS)})

    def forward(self, graphs):
        return self.conv(graphs.x_dict, graphs.edge_index_dict)


def make_graph(index):
    graph = HeteroData()
    graph["paper"].x = torch.randn(3 + rank + index, 4)
    graph[CITES].edge_index = torch.randint(3, (2, 5))
    if sys.argv[1] == "healthy" or (rank, index) != (1, 2):
        graph[EXTENDS].edge_index = torch.randint(3, (2, index))  # the first has no edge, which is legal
    return graph


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DistributedDataParallel(Net())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for graphs in DataLoader([make_graph(index) for index in range(4)]):
    optimizer.zero_grad()
    loss = model(graphs)["paper"].square().mean()
    loss.backward()
    optimizer.step()
print_digest("graphs", model)
dist.destroy_process_group()
