"""The batches that do not go round are dropped, so every rank gets the same number.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def work(rank: int, device: str) -> None:
    model = DistributedDataParallel(nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    size = dist.get_world_size()
    batches = [torch.randn(4, 8, device=device) for _ in range(8)]
    batches = batches[: len(batches) // size * size]
    for batch in batches[rank::size]:
        loss = model(batch).square().mean()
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
