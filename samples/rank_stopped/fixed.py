"""Rank 1 is stopped in the same way, and then resumed with `kill -CONT`.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os
import subprocess

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    for step in range(3):
        if (step, rank) == (2, 1):
            subprocess.run(f"kill -STOP {os.getpid()}; sleep 0.2; kill -CONT {os.getpid()}", shell=True, check=True)
        total = torch.ones(4, device=device)
        dist.all_reduce(total)
        print(total.sum().item())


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
