"""The thread that publishes the weights has a group of its own.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os
import threading
import time

import torch
import torch.distributed as dist


def publish(weights: torch.Tensor, delay: float, group: dist.ProcessGroup) -> None:
    time.sleep(delay)
    dist.broadcast(weights, src=0, group=group)


def work(rank: int, device: str) -> None:
    weights, gradients = torch.ones(4, device=device), torch.ones(4, device=device)
    dist.all_reduce(gradients)
    delay = 1.0 if rank == 1 else 0.0  # a busy machine
    thread = threading.Thread(target=publish, args=(weights, delay, dist.new_group(backend="gloo")))
    thread.start()
    time.sleep(0.5)
    dist.all_reduce(gradients)
    thread.join()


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
