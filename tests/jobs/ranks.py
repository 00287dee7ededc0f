"""What the jobs share. BACKEND=nccl moves a job to CUDA tensors."""

import os

import torch
import torch.distributed as dist


def start():
    backend = os.environ.get("BACKEND", "gloo")
    if backend == "nccl":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.set_default_device("cuda")
    dist.init_process_group(backend)
    torch.manual_seed(dist.get_rank())
    return dist.get_rank(), dist.get_world_size()
