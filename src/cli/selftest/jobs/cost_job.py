"""The time of a small collective and of a DDP step that is nearly all framework, where recording shows most."""

from __future__ import annotations

import contextlib
import pickle
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from rank_context import Rank
from torch import nn
from torch.nn.parallel import DistributedDataParallel

LAYERS = 50


def time_of(rank: Rank, work: Callable[[], object], repeats: int, warm_up_blocks: int, blocks: int) -> float:
    """Each block ends when the device has, so that the markers' time counts there too."""
    times = []
    for _ in range(warm_up_blocks + blocks):
        started = time.perf_counter()
        for _ in range(repeats):
            work()
        rank.synchronize()
        times.append((time.perf_counter() - started) / repeats)
    return statistics.median(times[warm_up_blocks:])


def has_flight_records() -> bool:
    """Which buffer a backend writes to, and how that is read, depends on PyTorch's version."""
    c10d = torch._C._distributed_c10d
    traces = []
    for dump, options in [("_dump_nccl_trace", {}), ("_dump_fr_trace", {}), ("_dump_fr_trace", {"backend": "nccl2"})]:
        with contextlib.suppress(AttributeError, TypeError):
            traces.append(pickle.loads(getattr(c10d, dump)(**options)))
    return any(trace.get("entries") if isinstance(trace, dict) else trace for trace in traces)


def cost(rank: Rank) -> None:
    rank.join()
    value = torch.zeros(16, device=rank.device)
    layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range(LAYERS))).to(rank.device)
    model = DistributedDataParallel(layers, bucket_cap_mb=0.02)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.001), torch.ones(8, 16, device=rank.device)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    # The warm-up fills Flight Recorder's 2,000 entries, and has the library make all its events.
    rank.tell(collective=time_of(rank, lambda: dist.all_reduce(value), repeats=100, warm_up_blocks=20, blocks=25))
    rank.tell(step=time_of(rank, step, repeats=1, warm_up_blocks=5, blocks=25))
    rank.tell(has_flight_records=has_flight_records())
    rank.leave()
