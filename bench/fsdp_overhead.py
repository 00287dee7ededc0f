"""What recording adds to an FSDP2 step that is nearly all framework overhead: 12 small units, 2 ranks, Gloo."""

from __future__ import annotations

from typing import Any

from step_overhead import compare_steps

UNITS = 12
LAYERS_IN_A_UNIT = 4


def build_fsdp(device: str) -> Any:
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device, (torch.distributed.get_world_size(),))
    units = [torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(LAYERS_IN_A_UNIT))) for _ in range(UNITS)]
    model = torch.nn.Sequential(*units).to(device)
    for module in (*units, model):
        fully_shard(module, mesh=mesh)
    return model


if __name__ == "__main__":
    compare_steps(build_fsdp, __doc__)
