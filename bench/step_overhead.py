"""What recording adds to a DDP step that is nearly all framework overhead: 300 small parameters, 2 ranks, Gloo."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

from live_jobs import FLIGHT_RECORDER_ENTRIES, Workload, main

LAYERS = 150
STEPS_IN_A_BLOCK = 3


def build_ddp(device: str) -> Any:
    import torch

    layers = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(LAYERS))).to(device)
    return torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.04)


def prepare(build: Callable[[str], Any], device: str) -> Callable[[], float]:
    import torch

    torch.distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    torch.manual_seed(0)
    model = build(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.randn(8, 16, device=device)
    for _ in range(FLIGHT_RECORDER_ENTRIES):  # as in any job past its first minutes, a new entry replaces an old one
        torch.distributed.all_reduce(torch.zeros(1, device=device))

    def time_a_step() -> float:
        started = time.perf_counter()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    return lambda: statistics.median(time_a_step() for _ in range(STEPS_IN_A_BLOCK))


def compare_steps(build: Callable[[str], Any], description: str) -> None:
    """`build` makes the wrapped model on a device."""
    on_the_cpu = Workload("step", STEPS_IN_A_BLOCK, 2, lambda: prepare(build, "cpu"))
    main(on_the_cpu, Workload("step", STEPS_IN_A_BLOCK, 1, lambda: prepare(build, "cuda")), description)


if __name__ == "__main__":
    compare_steps(build_ddp, __doc__)
