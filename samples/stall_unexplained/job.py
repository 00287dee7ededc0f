"""A correct job of three ranks, of which the last is slow to save a checkpoint. broken.sh and fixed.sh run it."""

import os
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 3


def save_checkpoint() -> None:
    time.sleep(5)


def work(rank: int, folder: str) -> None:
    Path(f"rank-{rank}.pid").write_text(str(os.getpid()))
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    dist.all_reduce(torch.ones(4))
    if rank == RANKS - 1:
        save_checkpoint()
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, (folder,), nprocs=RANKS, start_method="fork")


if __name__ == "__main__":
    main()
