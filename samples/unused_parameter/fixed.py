"""The fix: DDP is told that a step may leave parameters unused.

torchrun --nproc-per-node 3 fixed.py [--backend nccl]
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Linear(12, 16)
        self.class_head = nn.Linear(16, 2)
        self.box_head = nn.Linear(16, 4)

    def forward(self, regions: torch.Tensor, objects: int) -> torch.Tensor:
        features = F.relu(self.backbone(regions))
        loss = self.class_head(features).square().mean()
        if objects > 0:
            loss = loss + self.box_head(features[:objects]).abs().mean()
        return loss


def count_objects(step: int) -> int:
    return 0 if (step, dist.get_rank()) == (2, 1) else 3


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    backend = parser.parse_args().backend
    device = f"cuda:{os.environ['LOCAL_RANK']}" if backend == "nccl" else "cpu"
    if backend == "nccl":
        torch.cuda.set_device(device)
    dist.init_process_group(backend)

    model = DistributedDataParallel(Detector().to(device), find_unused_parameters=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(5):
        loss = model(torch.randn(8, 12, device=device), count_objects(step))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
