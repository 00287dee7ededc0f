"""Hangs: the thread that reads ahead stops at the end of a short shard, and its rank waits for one more batch.

whyhang check --timeout 5 -- torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os
import queue
import threading

import torch
import torch.distributed as dist

STEPS = 3


def read_ahead(batches: queue.Queue[torch.Tensor], count: int) -> None:
    for _ in range(count):
        batches.put(torch.ones(4))


def work(rank: int, device: str) -> None:
    batches: queue.Queue[torch.Tensor] = queue.Queue()
    threading.Thread(target=read_ahead, args=(batches, STEPS - 1 if rank == 1 else STEPS)).start()
    for _ in range(STEPS):
        batch = batches.get()
        total = batch.to(device)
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
