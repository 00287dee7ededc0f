"""The memory and the trace that whyhang adds to a rank, as a job goes on.

Memory is the resident set, less that of the same job without whyhang at the same point. It includes the mapped trace.
"""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from live_jobs import PLAIN
from measure import EMULATE, SHIM

PARAMETERS = 10_000
CALLS_BETWEEN_DEVICE_WAITS = 1000


def prepare_collectives(device: str) -> Callable[[int], None]:
    import torch

    tensor = torch.empty(16, device=device)

    def call(number: int) -> None:
        torch.distributed.all_reduce(tensor)
        if tensor.is_cuda and number % CALLS_BETWEEN_DEVICE_WAITS == 0:
            torch.cuda.synchronize()

    return call


def prepare_wide_model() -> Callable[[int], None]:
    import torch

    blocks = (torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(10))) for _ in range(PARAMETERS // 20))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*blocks))
    return lambda _: model(torch.ones(2, 4)).sum().backward()


class Workload(NamedTuple):
    backend: str
    prepare: Callable[[], Callable[[int], None]]
    measured_after: Sequence[int]


COLLECTIVES = (1000, 100_000, 1_000_000)
WORKLOADS = {
    "collectives over Gloo": Workload("gloo", functools.partial(prepare_collectives, "cpu"), COLLECTIVES),
    "collectives on the emulator": Workload("nccl", functools.partial(prepare_collectives, "cuda"), COLLECTIVES),
    f"steps with {PARAMETERS} parameters": Workload("gloo", prepare_wide_model, (3, 20, 100)),
}


def run_as_rank(workload: Workload) -> None:
    import torch

    torch.distributed.init_process_group(workload.backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
    act = workload.prepare()
    for number in range(1, workload.measured_after[-1] + 1):
        act(number)
        if number in workload.measured_after:
            print(*re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text()))
    torch.distributed.destroy_process_group()


def resident_mib(name: str, **variables: str) -> list[float]:
    prefix = [EMULATE] if WORKLOADS[name].backend == "nccl" else []
    output = subprocess.check_output(
        [*prefix, sys.executable, __file__, name], env={**os.environ, **PLAIN, **variables}
    )
    return [int(kib) / 1024 for kib in output.split()]


def compare(name: str) -> None:
    with tempfile.TemporaryDirectory() as traces:
        recorded = resident_mib(name, LD_PRELOAD=str(SHIM), WHYHANG_DIR=traces, WHYHANG_VERDICT="0")
        trace_bytes = sum(path.stat().st_size for path in Path(traces).iterdir())
    if trace_bytes == 0:
        sys.exit("the library recorded nothing; run scripts/build all first")
    print(f"{name}: the trace is {trace_bytes / 2**20:.1f} MiB")
    for count, plain, mine in zip(WORKLOADS[name].measured_after, resident_mib(name), recorded):
        print(f"  after {count:9,}: {plain:7.1f} MiB plain, and whyhang adds {mine - plain:4.1f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_as_rank(WORKLOADS[sys.argv[1]])
    else:
        for name in WORKLOADS:
            compare(name)
