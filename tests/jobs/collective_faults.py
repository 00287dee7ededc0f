"""collective_faults.py SCENARIO...: the last rank, or rank 0, is out of step."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from ranks import start


def other_size():
    for step in range(4):
        dist.all_reduce(torch.ones(3 if odd and step == 3 else 4))


def other_reduction():
    dist.all_reduce(torch.ones(4), op=dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM)


def other_root():
    dist.broadcast(torch.ones(4), src=rank if odd else 0)


def other_root_of_a_reduction():
    dist.reduce(torch.ones(4), dst=rank if odd else 0)


def barrier_against_scalar():
    if odd:
        dist.barrier()
    else:
        dist.all_reduce(torch.ones(1))


def leaves_early():
    for _ in range(4 if odd else 5):
        dist.all_reduce(torch.ones(4))
    torch.ones(1).item()  # so that the device has done its part, too
    if odd:
        os._exit(0)


def groups_in_other_order():
    can_describe = torch.__version__ >= "2.4"
    groups = [dist.new_group(**{"group_desc": name} if can_describe else {}) for name in ("dense", "sparse")]
    for step in range(2):
        for group in reversed(groups) if odd and step == 1 else groups:
            value = torch.ones(1)
            dist.all_reduce(value, group=group)
            value.item()


def everyone_sends_first():
    dist.barrier()
    dist.send(torch.ones(4), (rank + 1) % world)
    dist.recv(torch.ones(4), (rank - 1) % world)


def delay_all_but_two():
    if 0 < rank < world - 1:
        time.sleep(3)


def two_come_first_in_other_order():
    groups = [dist.new_group(), dist.new_group()]
    delay_all_but_two()
    for group in reversed(groups) if odd else groups:
        dist.all_reduce(torch.ones(1), group=group)


def sleeps():
    dist.barrier()
    if odd:
        time.sleep(600)


def killed():
    for _ in range(1000):
        dist.all_reduce(torch.ones(4))
    if odd:
        os.kill(os.getpid(), signal.SIGKILL)


rank, world = start()
odd = rank == world - 1
for scenario in sys.argv[1:]:
    globals()[scenario]()
dist.barrier()
dist.destroy_process_group()
