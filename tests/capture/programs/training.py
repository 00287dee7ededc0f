"""training.py LIBRARY: a PyTorch job with a kernel of its own, in which rank 1 gets a short batch at step 2."""

import ctypes
import sys

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
kernels = ctypes.CDLL(sys.argv[1])
data = torch.ones(128, device="cuda")
for step in range(4):
    count = b"100!" if (dist.get_rank(), step) == (1, 2) else b"128"
    kernels.launch_smooth(ctypes.c_void_p(data.data_ptr()), count)
    dist.all_reduce(data)
    data.cpu()
