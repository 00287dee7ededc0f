"""The send and the receive are posted together.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist


def work(rank: int, device: str) -> None:
    size = dist.get_world_size()
    outgoing, incoming = torch.ones(1 << 16, device=device), torch.empty(1 << 16, device=device)
    dist.barrier()
    send = dist.P2POp(dist.isend, outgoing, (rank + 1) % size)
    receive = dist.P2POp(dist.irecv, incoming, (rank - 1) % size)
    for transfer in dist.batch_isend_irecv([send, receive]):
        transfer.wait()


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
