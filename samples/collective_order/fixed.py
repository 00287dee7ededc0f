"""Every rank reduces in the same order.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    groups = {name: dist.new_group(group_desc=name) for name in ("dense", "sparse")}
    for step in range(3):
        rows = {"dense": 8, "sparse": 12 if (step, rank) == (2, 2) else 4}
        for name in sorted(rows):
            gradient = torch.ones(16, device=device)
            dist.all_reduce(gradient, group=groups[name])
            print(name, gradient.sum().item())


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
