"""startup.py SCENARIO: a rank that does not come to init_process_group, or to NCCL's exchange of an id."""

import os
import sys
import time

import torch.distributed as dist


def never_inits():
    if rank == 2:
        time.sleep(600)
    dist.init_process_group("gloo")  # waiting


def never_sets_the_id(init_method="env://"):
    """Asks the store for the key that ProcessGroupNCCL would, which needs no CUDA."""
    dist.init_process_group("gloo", init_method, rank=rank, world_size=3)
    if rank == 0:
        time.sleep(600)
    dist.distributed_c10d._get_default_store().get("0//cuda//0")  # waiting


def never_writes_the_id():
    never_sets_the_id(f"file://{os.environ['WHYHANG_DIR']}-{os.environ['MASTER_PORT']}.store")


rank = int(os.environ["RANK"])
globals()[sys.argv[1]]()
