"""Hangs: only the rank that logs the accuracy reduces it, while the others go on to a barrier.

torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    accuracy = torch.rand(4, device=device)
    if rank == 0:
        dist.all_reduce(accuracy)
        print("accuracy of each class:", (accuracy / dist.get_world_size()).tolist())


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
