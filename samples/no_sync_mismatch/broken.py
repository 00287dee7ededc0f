"""Hangs: each rank accumulates gradients until it has seen enough tokens, and one has longer sequences.

torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

TOKENS_PER_UPDATE = 12


def work(rank: int, device: str) -> None:
    model = DistributedDataParallel(nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    tokens_seen = 0
    for _ in range(6):
        tokens = torch.randn(6 if rank == 1 else 4, 8, device=device)
        tokens_seen += len(tokens)
        is_last = tokens_seen >= TOKENS_PER_UPDATE
        with nullcontext() if is_last else model.no_sync():
            model(tokens).square().mean().backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()
            tokens_seen = 0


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
