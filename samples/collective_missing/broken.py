"""Hangs or fails: the others wait at a barrier for rank 0 to report, and it ends without calling that barrier.

torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    loss = torch.ones(1, device=device)
    dist.all_reduce(loss)
    if rank == 0:
        print("final loss:", loss.item())
    else:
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
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
