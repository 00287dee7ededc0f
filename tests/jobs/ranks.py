"""What the jobs share. BACKEND=nccl moves a job to CUDA tensors."""

import os

import torch
import torch.distributed as dist


def start():
    backend = os.environ.get("BACKEND", "gloo")
    if backend == "nccl":
        if torch.cuda.device_count() < int(os.environ["WORLD_SIZE"]):
            # NCCL refuses two ranks on one GPU unless it takes them for different hosts, and then it uses sockets.
            os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_IB_DISABLE="1")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.set_default_device("cuda")
    dist.init_process_group(backend)
    torch.manual_seed(dist.get_rank())
    return dist.get_rank(), dist.get_world_size()
