"""unprepared.py SCENARIO: jobs that hang and stay so, for `whyhang attach`. The last rank is at fault."""

import contextlib
import ctypes
import hashlib
import os
import queue
import re
import signal
import sys
import threading
import time
import types
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = nn.Linear(8, 8), nn.ModuleDict({"main": nn.Linear(8, 2), "aux": nn.Linear(8, 3)})

    def forward(self, tasks=("main", "aux")):
        hidden = self.body(torch.randn(4, 8))
        return sum(self.heads[task](hidden).sum() for task in tasks)


def reduce(group=None):
    value = torch.ones(4)
    dist.all_reduce(value, group=group)
    return value.sum().item()


def leaves_out_a_head():
    trainer = types.SimpleNamespace(strategy=types.SimpleNamespace(models={"policy": DDP(Net())}))
    for step in range(5):
        trainer.strategy.models["policy"](("main",) if odd and step == 3 else ("main", "aux")).backward()
        dist.barrier()


def skips_a_backward():
    model = DDP(Net())
    for step in range(6):
        loss = model()
        if not (odd and step == 2):
            loss.backward()
    dist.barrier()
    time.sleep(600)


def runs_short():
    model = DDP(Net())
    for _ in range(5 - odd):
        model().backward()
    dist.barrier()
    time.sleep(600)


def makes_another_call():
    for step in range(4):
        if odd and step == 3:  # branch
            dist.broadcast(torch.ones(4), 0)
        reduce()


def names_itself_the_root():
    for step in range(4):
        dist.broadcast(torch.ones(4), rank if odd and step == 3 else 0)
        dist.barrier()


def names_a_rank_that_is_no_root():
    for step in range(4):
        dist.broadcast(torch.ones(4), 0 if odd and step == 3 else 1)
        dist.barrier()


def takes_groups_in_another_order():
    groups = [dist.new_group(), dist.new_group()]
    for step in range(4):
        for group in groups[:: -1 if odd and step == 3 else 1]:
            reduce(group)


def all_send_first():
    dist.send(torch.ones(4), (rank + 1) % size)
    dist.recv(torch.ones(4), (rank - 1) % size)


def sticks():
    reduce()
    if odd:
        password = "swordfish-in-a-local"
        queue.Queue().get(password)
    reduce()


def spins():
    reduce()
    if odd:
        re.match(r"(a+)+$", "a" * 80 + "b")
    reduce()


def hold_the_gil():
    ctypes.PyDLL(None).sleep(600)


def loses_the_gil():
    reduce()
    if odd:
        threading.Timer(0.1, hold_the_gil).start()
        time.sleep(0.2)
    reduce()


def raises_behind_finally():
    try:
        reduce()
        if odd:
            int("seven")
        reduce()
    finally:
        dist.barrier()


def retries_a_wait():
    if odd:
        queue.Queue().get()
    work = dist.all_reduce(torch.ones(4), async_op=True)
    while True:
        with contextlib.suppress(RuntimeError):
            work.wait(timedelta(seconds=0.3))


def stops():
    reduce()
    if odd:
        os.kill(os.getpid(), signal.SIGSTOP)
    reduce()


def leaves():
    reduce()
    if odd:
        os._exit(0)
    reduce()


def cannot_be_read():
    """What stands in its copy of the environment comes to more than a look may read. It then writes the file READY."""
    reduce()
    if odd:
        os.environ._data.update(dict.fromkeys(range(300), bytes(4 << 20)))
        Path(os.environ["READY"]).write_text(str(os.getpid()))
        queue.Queue().get()
    reduce()


def awaits_a_group_of_its_own():
    store = dist.PrefixStore("own", dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
    group = dist.ProcessGroupGloo(store, rank, size)
    if odd:
        queue.Queue().get()
    group.allreduce([torch.ones(4)]).wait()


def trains_until_told():
    """It pauses between its steps until the file HURRY exists."""
    torch.manual_seed(0)
    model = DDP(Net())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(rank)
    for _ in range(3000):
        optimizer.zero_grad()
        model().backward()
        optimizer.step()
        time.sleep(0.1 * (not os.path.exists(os.environ["HURRY"])))
    weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    os.write(1, f"digest {rank} {hashlib.sha256(weights.cpu().numpy()).hexdigest()}\n".encode())


rank, size = start()
odd = rank == size - 1
globals()[sys.argv[1]]()
