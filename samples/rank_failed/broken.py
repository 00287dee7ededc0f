"""Hangs with no traceback: one rank meets an unknown label, and its cleanup waits for the others.

torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist

LABELS = {"cat": 0.0, "dog": 1.0}


def work(rank: int, device: str) -> None:
    try:
        for name in ("dog", "Cat" if rank == 1 else "cat"):
            total = torch.full((4,), LABELS[name], device=device)
            dist.all_reduce(total)
            print(total.sum().item())
    finally:
        dist.barrier()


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
