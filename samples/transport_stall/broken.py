"""Hangs: the program is correct, but a link goes down in its third all_reduce.

No program can break a link, so this one asks whyhang's emulator to. On real GPUs it runs to its end.

whyhang check --timeout 5 -- ../../build/emulator/emulate --numerics torchrun --nproc-per-node 3 broken.py
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    os.environ["WHYHANG_EMULATOR_DEAD_LINK"] = "3"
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
