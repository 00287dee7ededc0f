"""cluster_faults.py SCENARIO: a job that takes its rank from torchrun, mpirun or srun. The last rank is at fault."""

import os
import sys
import time

import torch
import torch.distributed as dist


def from_launcher(*names):
    return next(int(os.environ[name]) for name in names if name in os.environ)


def healthy():
    pass


def endless():
    while True:
        dist.all_reduce(torch.ones(4))
        time.sleep(0.05)


def stuck():
    if odd:
        time.sleep(600)  # culprit
    dist.all_reduce(torch.ones(4))


def slow():
    while odd and not os.path.exists(sys.argv[2]):
        time.sleep(0.1)
    endless()


def busy_elsewhere():
    alone = dist.new_group([world - 1])
    for _ in range(100):
        dist.all_reduce(torch.ones(4))
        time.sleep(0.05)
    while odd:
        dist.all_reduce(torch.ones(4), group=alone)
        time.sleep(0.05)
    dist.all_reduce(torch.ones(4))


def pairs_across_hosts():
    even, uneven = dist.new_group([0, 2]), dist.new_group([1, 3])
    while rank % 2 == 0:
        dist.all_reduce(torch.ones(4), group=even)  # waiting
        time.sleep(0.05)
    while True:
        dist.barrier(group=uneven)  # waiting
        time.sleep(0.05)


def other_group():
    group = dist.new_group()
    dist.all_reduce(torch.ones(4), group=group if odd else None)


def stuck_after_restart():
    if not os.path.exists(sys.argv[2]):
        dist.barrier()
        if odd:
            open(sys.argv[2], "x").close()
            os._exit(1)
        dist.barrier()
    stuck()


rank = from_launcher("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
world = from_launcher("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS")
odd = rank == world - 1
dist.init_process_group("gloo", rank=rank, world_size=world)
for _ in range(3):
    dist.all_reduce(torch.ones(4))
print(f"rank {rank} is training, as process {os.getpid()}", flush=True)
globals()[sys.argv[1]]()
dist.destroy_process_group()
