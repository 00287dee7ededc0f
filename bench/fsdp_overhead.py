"""What recording adds to an FSDP2 step that is nearly all framework overhead: 12 small units, 2 ranks, Gloo."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from live_jobs import Workload, main

UNITS = 12
LAYERS_IN_A_UNIT = 4
STEPS_IN_A_BLOCK = 3


def prepare(device: str) -> Callable[[], float]:
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    torch.manual_seed(0)
    mesh = init_device_mesh(device, (torch.distributed.get_world_size(),))
    units = [torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(LAYERS_IN_A_UNIT))) for _ in range(UNITS)]
    model = torch.nn.Sequential(*units).to(device)
    for module in (*units, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.randn(8, 16, device=device)

    def time_a_step() -> float:
        started = time.perf_counter()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    return lambda: statistics.median(time_a_step() for _ in range(STEPS_IN_A_BLOCK))


if __name__ == "__main__":
    on_the_cpu = Workload("step", STEPS_IN_A_BLOCK, 2, lambda: prepare("cpu"))
    main(on_the_cpu, Workload("step", STEPS_IN_A_BLOCK, 1, lambda: prepare("cuda")), __doc__)
