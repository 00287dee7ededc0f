"""Each rank releases the lock before it waits at the barrier.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import fcntl
import os
import tempfile
import time

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    path = os.path.join(tempfile.gettempdir(), f"whyhang-sample-{os.environ['MASTER_PORT']}.lock")
    dist.all_reduce(ready := torch.ones(1, device=device))
    time.sleep(0.5 * min(rank, ready.item(), 1))  # rank 0 comes first
    with open(path, "w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        print("filling the cache")
    dist.barrier()
    if rank == 0:
        os.remove(path)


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
