"""Healthy jobs. Each tells a digest of its parameters before and after the steps that count."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from rank_context import Rank
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH = 32
STEPS = 4
CYCLES_OF_A_WHILE = 2**30  # half a second at 2 GHz


def make_model(rank: Rank) -> nn.Module:
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU()) for _ in range(2))
    return nn.Sequential(*blocks).to(rank.device)


def digest_of(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in model.parameters():
        values = getattr(parameter, "_local_tensor", parameter).detach().cpu()
        if not values.isfinite().all():
            raise ArithmeticError("a parameter is not finite")
        digest.update(bytes(values.flatten().view(torch.uint8).tolist()))
    return digest.hexdigest()


class Trainer:
    def __init__(self, rank: Rank, model: nn.Module, reduces_by_hand: bool = False) -> None:
        self.rank = rank
        self.model = model
        self.reduces_by_hand = reduces_by_hand
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        self.data = torch.Generator().manual_seed(rank.number)
        self.batch = torch.ones(16, WIDTH, device=rank.device)

    def step(self) -> None:
        self.optimizer.zero_grad(set_to_none=True)
        self.model(self.batch).square().mean().backward()
        for parameter in self.model.parameters() if self.reduces_by_hand else ():
            dist.all_reduce(parameter.grad)
        self.optimizer.step()

    def train(self, step: Callable[[], None]) -> None:
        before = digest_of(self.model)
        for _ in range(STEPS):
            self.batch.copy_(torch.randn(self.batch.shape, generator=self.data))
            step()
        self.rank.tell(before=before, after=digest_of(self.model))


def make_ddp_trainer(rank: Rank) -> Trainer:
    rank.join()
    return Trainer(rank, DistributedDataParallel(make_model(rank), bucket_cap_mb=0.004))


def ddp(rank: Rank) -> None:
    trainer = make_ddp_trainer(rank)
    trainer.train(trainer.step)
    rank.leave()


def fsdp2(rank: Rank) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    rank.join()
    model, mesh = make_model(rank), init_device_mesh(rank.device.type, (rank.count,))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    trainer = Trainer(rank, model)
    trainer.train(trainer.step)
    rank.leave()


def capture_beside_a_collective(rank: Rank) -> None:
    """The library asks about an unfinished collective from another thread, which must not spoil a capture."""
    reduced, captured = torch.ones(4, device=rank.device), torch.ones(4, device=rank.device)
    captured.fill_(2)
    torch.cuda._sleep(1)
    rank.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES_OF_A_WHILE)
        dist.all_reduce(reduced)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        captured.fill_(2)
        time.sleep(0.1)
        graph.capture_end()
    rank.synchronize()


def graphs(rank: Rank) -> None:
    rank.join()
    if torch.__version__ >= (2, 2):  # before, PyTorch's own watchdog spoils it
        capture_beside_a_collective(rank)
    trainer = Trainer(rank, make_model(rank), reduces_by_hand=True)
    rank.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # whatever is made at its first use cannot be captured
        for _ in range(3):
            trainer.step()
    with rank.capture() as graph:
        trainer.step()
    trainer.train(graph.replay)
    graph.reset()  # NCCL's teardown waits for it
    rank.leave()


def profiled(rank: Rank) -> None:
    trainer = make_ddp_trainer(rank)
    trainer.step()
    torch.cuda._sleep(1)
    rank.synchronize()
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        trainer.train(trainer.step)
    # PyTorch's kernels and NCCL's. The rest of what the device shows may differ from run to run.
    on_device = {event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA}
    kernels = sorted(name for name in on_device if name.startswith(("void ", "ncclDevKernel", "ncclKernel")))
    rank.tell(profiled_kernels=kernels)
    rank.leave()
