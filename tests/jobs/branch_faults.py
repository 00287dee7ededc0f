"""branch_faults.py SCENARIO: ranks that part at the marked line, threads that share a group, and their lookalikes."""

import contextlib
import fcntl
import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from ranks import start
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel as DDP


def reduce(size):
    dist.all_reduce(torch.ones(size))


def update(has_gradient):
    if not has_gradient:  # returns_early
        return
    reduce(2)


def returns_early():
    for step in range(3):
        update(not (is_last and step == 1))
        reduce(1)


def exits_from_the_loop():
    for step in range(3):  # exits_from_the_loop
        reduce(1)
        if is_last and step == 1:  # exits_from_the_loop
            sys.exit(0)


def swallows_an_error():
    for step in range(3):
        reduce(1)
        try:
            int("seven" if is_last and step == 1 else "7")
            reduce(2)
        except ValueError:  # swallows_an_error
            continue


def gathers_inside_join():
    model = DDP(torch.nn.Linear(2, 2))
    with Join([model]):
        for batch in torch.ones(3 - is_last, 2):  # gathers_inside_join
            output = model(batch)
            dist.all_gather([torch.empty(2) for _ in range(world)], output.detach())
            output.sum().backward()


def first_stage_has_nothing_to_report():
    losses = {"balance": 1} if rank > 0 else {}
    for step in range(4):
        if rank > 0:
            dist.recv(torch.ones(1), rank - 1)
        if not is_last:  # first_stage_has_nothing_to_report
            dist.send(torch.ones(1), rank + 1)
        for _ in losses if step == 2 else ():  # first_stage_has_nothing_to_report
            reduce(1)


def has_three_ways_to_skip():
    if world > 1:  # noqa: SIM102
        if world < 9:  # noqa: SIM102
            if is_last:
                reduce(1)
    dist.barrier()


def publish(group):
    time.sleep(1 if is_last else 0)
    dist.broadcast(torch.ones(3), 0, group=group)


def race(group):
    thread = threading.Thread(target=publish, args=(group,))
    thread.start()
    time.sleep(0.5)
    reduce(3)
    thread.join()


def threads_share_a_group():
    race(None)


def threads_have_a_group_each():
    race(dist.new_group())


@contextlib.contextmanager
def locked(lock):
    """The last rank gets it first."""
    with open(os.path.join(os.environ["WHYHANG_DIR"], os.pardir, "lock"), "w") as file:
        if is_last:
            lock(file, fcntl.LOCK_EX)
        dist.barrier()
        lock(file, fcntl.LOCK_EX)
        yield


def waits_under_flock():
    with locked(fcntl.flock):
        dist.barrier()


def waits_under_lockf():
    with locked(fcntl.lockf):
        dist.barrier()


def waits_after_the_lock():
    with locked(fcntl.flock):
        time.sleep(0.2)
    dist.barrier()


rank, world = start()
is_last = rank == world - 1
globals()[sys.argv[1]]()
dist.destroy_process_group()
