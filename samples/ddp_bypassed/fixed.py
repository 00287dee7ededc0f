"""The loss comes from the forward of the wrapper.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 2), nn.Linear(2, 8))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return (self.layers(inputs) - inputs).square().mean()


def work(rank: int, device: str) -> None:
    model = DistributedDataParallel(Autoencoder().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(4):
        loss = model(torch.randn(4, 8, device=device) + rank)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    backend = parser.parse_args().backend
    device = f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu"
    if backend == "nccl":
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    work(dist.get_rank(), device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
