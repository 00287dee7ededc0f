"""Trains under each data-parallel wrapper, and compares with one CPU model that sees every rank's batches."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
STEPS = 3


class Model(nn.Module):
    def __init__(self, branches: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.branches = branches
        self.conv, self.word, self.bag = nn.Conv2d(1, 2, 3), nn.Embedding(10, 8), nn.EmbeddingBag(10, 8)
        self.classes, self.boxes = nn.Linear(8, 2), nn.Linear(8, 1)

    def forward(self, images: torch.Tensor, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features = self.conv(images).flatten(1).relu() + self.word(tokens[:, 0]) + self.bag(tokens)
        loss = F.cross_entropy(checkpoint(self.classes, features, use_reentrant=False), labels)
        positive = labels > 0 if self.branches else labels >= 0
        return loss + self.boxes(features[positive]).square().mean() if positive.any() else loss


def batch(owner: int, step: int, target: torch.device | str) -> list[torch.Tensor]:
    torch.manual_seed(10 * step + owner)
    parts = torch.randn(4, 1, 4, 4), torch.randint(10, (4, 3)), (torch.arange(4) < owner + step).long()
    return [part.to(target) for part in parts]


def reference(branches: bool = False, takes_part: Callable[[int, int], bool] = lambda *_: True) -> list[torch.Tensor]:
    model = Model(branches)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        optimizer.zero_grad()
        for owner in range(world):
            if takes_part(owner, step):
                (model(*batch(owner, step, "cpu")) / world).backward()
        optimizer.step()
    return list(model.parameters())


def train(model: nn.Module, steps: int = STEPS, accumulate: bool = False) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    shares = (0.25, 0.75) if accumulate else (1,)
    for step in range(steps):
        optimizer.zero_grad()
        for share in shares:
            with contextlib.nullcontext() if share == shares[-1] else model.no_sync():
                (share * model(*batch(rank, step, device))).backward()
        optimizer.step()


def ddp(branches: bool = False, **options: bool) -> nn.Module:
    return DistributedDataParallel(Model(branches).to(device), device_ids=[device], **options)


def expect(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
    torch.testing.assert_close([parameter.cpu() for parameter in actual], expected)


def main() -> None:
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    expected = reference()

    for model, accumulate in ((ddp(), False), (ddp(), True), (ddp(static_graph=True), False)):
        train(model, accumulate=accumulate)
        expect(model.parameters(), expected)

    train(model := ddp(branches=True, find_unused_parameters=True))
    expect(model.parameters(), reference(branches=True))

    with Join([model := ddp()]):
        train(model, steps=STEPS - rank)
    expect(model.parameters(), reference(takes_part=lambda owner, step: step < STEPS - owner))

    train(model := FullyShardedDataParallel(Model(False), device_id=device))
    with FullyShardedDataParallel.summon_full_params(model):
        expect(model.parameters(), expected)

    model = Model(False).to(device)
    for module in (model.conv, model.boxes, model):
        fully_shard(module)
    train(model)
    expect([parameter.full_tensor() for parameter in model.parameters()], expected)
    dist.destroy_process_group()


main()
