"""ends_in_a_handler.py SCENARIO: ranks of multiprocessing that are slow to go, with an exception in their hands."""

import multiprocessing.util
import sys
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, store, scenario):
    dist.init_process_group("gloo", store, rank=rank, world_size=2)
    multiprocessing.util.Finalize(None, time.sleep, [2.5], exitpriority=0)
    dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()
    if scenario == "stops_early":
        try:
            raise ValueError("good enough")
        except ValueError:
            sys.exit(0)
    if (scenario, rank) == ("raises", 1):
        raise KeyError("label")


def launch():
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(train, (f"file://{folder}/store", sys.argv[1]), nprocs=2, start_method="fork")


if sys.argv[1] == "retries":
    try:
        raise MemoryError("try a smaller batch")
    except MemoryError:
        launch()
else:
    launch()
