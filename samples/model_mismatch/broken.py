"""Fails: each rank sizes the classifier by the labels in its own shard, and one shard lacks a class.

torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

LABELS = [0, 1, 2, 1, 2, 0, 2, 1, 1]


def work(rank: int, device: str) -> None:
    labels = LABELS[rank :: dist.get_world_size()]
    classes = len(set(labels))
    model = DistributedDataParallel(nn.Linear(8, classes).to(device))
    logits = model(torch.randn(len(labels), 8, device=device))
    nn.functional.cross_entropy(logits, torch.tensor(labels, device=device)).backward()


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
