"""The same program on machines whose links are sound.

whyhang check --timeout 5 -- ../../build/emulator/emulate --numerics torchrun --nproc-per-node 3 fixed.py
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    for _ in range(5):
        total = torch.ones(4, device=device)
        dist.all_reduce(total)
        print(total.sum().item())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", choices=["nccl"], default="nccl")
    backend = parser.parse_args().backend
    device = f"cuda:{os.environ['LOCAL_RANK']}"
    torch.cuda.set_device(device)
    dist.init_process_group(backend)
    work(dist.get_rank(), device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
