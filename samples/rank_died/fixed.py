"""No rank keeps its batches, so none outgrows its memory and is killed.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os
import signal

import torch
import torch.distributed as dist

MEMORY_LIMIT = 4096


def act_as_the_out_of_memory_killer(tensors: list[torch.Tensor]) -> None:
    if sum(tensor.nbytes for tensor in tensors) > MEMORY_LIMIT:
        os.kill(os.getpid(), signal.SIGKILL)


def work(rank: int, device: str) -> None:
    for _ in range(3):
        batch = torch.ones(400 if rank == 1 else 100, device=device)
        act_as_the_out_of_memory_killer([batch])
        total = batch.sum()
        dist.all_reduce(total)
        print(total.item())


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
