"""Rank 0 uploads its metrics once, at the end.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os
import time

import torch
import torch.distributed as dist


def upload(metrics: list[float]) -> None:
    time.sleep(0.3)
    metrics.clear()


def work(rank: int, device: str) -> None:
    metrics = []
    for _ in range(12):
        loss = torch.ones(1, device=device)
        dist.all_reduce(loss)
        metrics.append(loss.item())
    if rank == 0:
        upload(metrics)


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
