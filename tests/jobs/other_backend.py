"""other_backend.py SCENARIO: jobs over a backend of their own, which meets in the store. The last rank is at fault."""

import os
import pickle
import queue
import sys

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, _create_work_from_future


class StoreBackend(Backend):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.store, self.calls = store, 0

    def getBackendName(self):
        return "over_a_store"

    def exchange(self, name, tensors, combine):
        if tensors[0].dtype == torch.bool:
            raise TypeError("this backend has no bool")
        self.calls += 1
        self.store.set(f"{name} {self.calls} {self.rank()}", pickle.dumps(tensors[0].tolist()))
        parts = [pickle.loads(self.store.get(f"{name} {self.calls} {rank}")) for rank in range(self.size())]
        tensors[0].copy_(combine(torch.tensor(parts)))
        future = torch.futures.Future()
        future.set_result(tensors)
        return _create_work_from_future(future)

    def allreduce(self, tensors, options):
        return self.exchange("allreduce", tensors, lambda parts: parts.sum(0))

    def broadcast(self, tensors, options):
        return self.exchange("broadcast", tensors, lambda parts: parts[options.rootRank])


def is_healthy():
    pair = dist.new_group([0, 2])
    if odd:
        try:
            dist.all_reduce(torch.ones(4, dtype=torch.bool))
        except TypeError:
            print("refused")
    dist.all_reduce(torch.ones(4))
    if dist.get_rank() != 1:
        dist.broadcast(torch.ones(2), 2, pair)
    dist.all_reduce(torch.ones(4))


def makes_another_call():
    for step in range(4):
        if odd and step == 3:
            dist.broadcast(torch.ones(4), 0)
        dist.all_reduce(torch.ones(4))


def sticks():
    dist.all_reduce(torch.ones(4))
    if odd:
        queue.Queue().get()
    dist.all_reduce(torch.ones(4))


dist.Backend.register_backend("over_a_store", StoreBackend, devices=["cpu"])
dist.init_process_group("over_a_store")
odd = int(os.environ["RANK"]) == 2
globals()[sys.argv[1]]()
store = dist.distributed_c10d._get_default_store()
store.set(f"done {dist.get_rank()}", "")
if dist.get_rank() == 0:  # it serves the store
    store.wait(["done 1", "done 2"])
dist.destroy_process_group()
