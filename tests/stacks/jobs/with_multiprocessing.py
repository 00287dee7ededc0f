"""with_multiprocessing.py spawn|fork SCENARIO: ranks with no launcher and no variables, each with a forked loader."""

import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from digests import print_digest
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


def train(rank, store, scenario):
    dist.init_process_group("gloo", store, rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = DistributedDataParallel(nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, batch in enumerate(DataLoader(torch.randn(16, 4), 4, num_workers=2, multiprocessing_context="fork")):
        if (scenario, rank, step) == ("raises", 1, 2):
            raise KeyError("label")
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    print_digest("linear", model)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(train, (f"file://{folder}/store", sys.argv[2]), nprocs=2, start_method=sys.argv[1])
