"""Every rank calls new_group for every group.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    learner = dist.get_world_size() - 1
    actors = dist.new_group(list(range(learner)))
    everyone = dist.new_group()
    weights = torch.ones(4, device=device)
    dist.broadcast(weights, learner, group=everyone)
    if rank != learner:
        dist.all_reduce(weights, group=actors)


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
