"""Each rank reduces a different number of elements, and then goes on computing."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
values = torch.ones(rank + 1, device="cuda")
dist.barrier()

dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))  # Only now, since ranks may be slow to start.
dist.all_reduce(values)
total = (values * 2).sum()
print("ran ahead", flush=True)
print("total", total.item(), flush=True)
