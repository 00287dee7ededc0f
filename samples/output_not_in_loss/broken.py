"""Hangs: one batch has no surface normals, so its rank leaves that output out of the loss.

torchrun --nproc-per-node 3 broken.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class SceneNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Linear(12, 16)
        self.depth_head = nn.Linear(16, 1)
        self.surface_head = nn.Linear(16, 3)

    def forward(self, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
        features = F.relu(self.encoder(pixels))
        return {"depth": self.depth_head(features), "normals": self.surface_head(features)}


def load_targets(step: int, device: str) -> dict[str, torch.Tensor]:
    targets = {"depth": torch.randn(8, 1, device=device)}
    if (step, dist.get_rank()) != (2, 1):
        targets["normals"] = torch.randn(8, 3, device=device)
    return targets


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    backend = parser.parse_args().backend
    device = f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu"
    if backend == "nccl":
        torch.cuda.set_device(device)
    dist.init_process_group(backend)

    model = DistributedDataParallel(SceneNet().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(5):
        targets = load_targets(step, device)
        outputs = model(torch.randn(8, 12, device=device))
        loss = torch.stack([F.l1_loss(outputs[task], targets[task]) for task in targets]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
