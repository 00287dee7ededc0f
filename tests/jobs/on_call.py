"""on_call.py FOLDER SCENARIO...: each attempt plays the next scenario. Rank 1 is at fault."""

import os
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def finishes():
    dist.barrier()
    print("FINISHED", flush=True)


def deadlocks():
    dist.recv(torch.ones(1), 1 - rank)


def sleeps():
    if rank == 1:
        time.sleep(600)
    dist.barrier()


def raises():
    if rank == 1:
        raise ValueError("a bug")
    dist.barrier()


def loses_its_memory():
    if rank == 1:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered\nsecret 4711")
    dist.barrier()


def fails_on_node_a():
    loses_its_memory() if socket.gethostname() == "node-a" else finishes()


def work(slow):
    time.sleep(0.05)
    if slow and rank == 1:
        time.sleep(0.3)  # culprit


def trains_until_told(slow_after=0):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    began, stop = time.monotonic(), torch.zeros(1)
    while not stop:
        work(slow=time.monotonic() - began >= slow_after)
        model(torch.ones(2)).sum().backward()
        stop.fill_((folder / "stop").exists())
        dist.all_reduce(stop)


def turns_slow_late():
    trains_until_told(slow_after=100)


def pipes_until_told():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    class Layer(torch.nn.Linear):
        def forward(self, x):
            work(slow=True)
            return super().forward(x)

    layer = Layer(2, 2)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    schedule = ScheduleGPipe(PipelineStage(layer, rank, 2, "cpu"), 4, torch.nn.functional.mse_loss)
    for _ in range(1000):
        schedule.step(torch.ones(4, 2)) if rank == 0 else schedule.step(target=torch.ones(4, 2))
        optimizer.step()


folder, scenarios = Path(sys.argv[1]), sys.argv[2:]
rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
with (folder / f"attempts-of-{rank}").open("a") as attempts:
    attempt = attempts.tell()
    attempts.write("x")
dist.init_process_group("gloo", init_method=f"file://{folder}/store{attempt}", rank=rank, world_size=2)
for _ in range(3):
    dist.barrier()
globals()[scenarios[min(attempt, len(scenarios) - 1)]]()
dist.destroy_process_group()
